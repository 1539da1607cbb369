"""Evolution in which a Gaussian process picks the children that are worth evaluating."""

from functools import cache
from typing import Annotated

import moocore
import numpy as np
from msgspec import Meta
from threadpoolctl import ThreadpoolController

from ..forecasts import Forecast, Forecaster
from ..gaussian_process import GaussianProcess
from ..individual import Individual
from ..toolbox import Toolbox
from .baselines import seeds_among
from .options import Count, NonNegative

PARENTS = 4
"""Children come from this many of the best, or from the whole front."""
ROUNDS = 3
"""After the first, a round mutates the most promising children further, unscored."""
DEPTH = 6
"""The most operators that may lie between a child and its scored parents."""
MARGIN_EVERY = 3
"""With two objectives, one step in so many goes by the margin, and the others by hypervolume."""
NODES = np.arange(-1.0, 4)[:, None]
WEIGHTS = np.exp(-(NODES[:, 0] ** 2) / 2)
"""An expectation over a normal forecast is a weighted sum at these standard deviations."""


def surrogate(
    population: list[Individual],
    toolbox: Toolbox,
    mu: int,
    lambda_: int,
    batch: int,
    cxpb: float,
    warmup: Count = 3,
    proposals: Count = 48,
    memory: Annotated[int, Meta(ge=4)] = 160,
    optimism: NonNegative = 2.0,
) -> None:
    """Of many children, evaluate those whose optimistic forecast beats the best by most.

    It starts with the seeds, and samples up to `warmup` or a batch. Each step breeds `proposals`
    children. The model learns from `memory` genomes: the best half and the latest. A forecast is
    its mean plus `optimism` standard deviations.
    """
    first = population[: max(warmup, batch, len(seeds_among(population)))]
    first += [toolbox.sample() for _ in range(max(warmup, batch) - len(first))]
    guide = Guide(toolbox, first[0].fitness.weights, memory, optimism)
    population[:] = guide.learn(toolbox.score(first))[:mu]
    for size in toolbox.batches(lambda_, batch):
        with _threads().limit(limits=1):  # On matrices this small, threads only get in the way.
            children = guide.propose(size, max(proposals, ROUNDS * size), cxpb)
        population[:] = guide.learn(toolbox.score(children))[:mu]


class Guide:
    """What the search has learnt, and the unscored children that it thinks best."""

    def __init__(
        self, toolbox: Toolbox, signs: tuple[float, ...], memory: int, optimism: float
    ) -> None:
        self.toolbox, self.memory, self.optimism = toolbox, memory, optimism
        self.known: dict[Individual, np.ndarray] = {}  # With their features, the oldest first.
        self.waiting: dict[Individual, np.ndarray] = {}  # The most promising first.
        typical = self._features([toolbox.sample() for _ in range(32)])
        self.models = [Forecaster(typical, len(signs) == 1, sign < 0) for sign in signs]
        self.soundness = GaussianProcess(typical, noise=0.3)
        self.steps = 0

    def learn(self, scored: list[Individual]) -> list[Individual]:
        """Take in results, and return all that is remembered, best first."""
        self.known.update(zip(scored, self._features(scored), strict=True))
        known = list(self.known)
        sound = np.array([not each.failed for each in known])
        values = _values(known, sound)
        width = np.where(np.ptp(values, axis=0) > 0, np.ptp(values, axis=0), 1)
        self.corner = values.min(axis=0) - 0.1 * width
        order, leading = _order(values, self.corner, width)
        self.parents = [known[index] for index in order[: max(PARENTS, leading)]]
        self.front = values[order[:leading]]
        self.span = np.maximum(np.ptp(self.front, axis=0), values.std(axis=0)) + 1e-6 * width
        # Failures have a rank, but as values they would drown the gaps in a front.
        learnt = sound | (len(self.models) == 1 or not sound.any())
        self.data = np.array(list(self.known.values())), values, learnt
        for index in np.sort(order[self.memory // 2 :])[: max(len(known) - self.memory, 0)]:
            del self.known[known[index]]
        return [known[index] for index in order]

    def propose(self, size: int, proposals: int, cxpb: float) -> list[Individual]:
        """Breed children, and take the `size` that are most worth evaluating."""
        toolbox, rng = self.toolbox, self.toolbox.rng
        features, values, sound = self.data
        self.steps += 1
        for model, column in zip(self.models, values.T, strict=True):
            model.fit(features[sound], column[sound])
        if not sound.all():
            self.soundness.fit(features, sound[:, None].astype(float))
        brood = range(-(-proposals // ROUNDS))
        for again in range(ROUNDS):
            stems = [each for each in self.waiting if each.operator.count("+") + 1 < DEPTH]
            if again and stems:
                children = [toolbox.mutant(rng.choice(stems[:PARENTS]), 1) for _ in brood]
            else:
                children = [toolbox.child(lambda: rng.choice(self.parents), cxpb, 0) for _ in brood]
            self._shortlist(children, max(proposals // 2, 2 * size))
        chosen = self._choose(size)
        return chosen + [toolbox.sample() for _ in range(size - len(chosen))]

    def _shortlist(self, children: list[Individual], length: int) -> None:
        new = [
            each
            for each in children
            if not (each in self.waiting or each in self.known or self.toolbox.is_scored(each))
        ]
        self.waiting.update(zip(new, self._features(new), strict=True))
        if rows := list(self.waiting.items()):
            order = np.argsort(-self._promise(self._forecasts(), self.front), kind="stable")
            self.waiting = dict(rows[index] for index in order[:length])

    def _choose(self, size: int) -> list[Individual]:
        """Each choice is taken to come out as forecast, which steers the next one elsewhere."""
        pool, front = list(self.waiting), self.front
        picks: list[int] = []
        if pool:
            forecasts = self._forecasts()
            for _ in pool[:size]:
                promise = self._promise(forecasts, front)
                promise[picks] = -np.inf
                picks.append(pick := int(promise.argmax()))
                front = np.vstack([front, [each.values()[pick] for each in forecasts]])
                forecasts = [each.given(pick) for each in forecasts]
        for pick in picks:
            del self.waiting[pool[pick]]
        return [pool[pick] for pick in picks]

    def _forecasts(self) -> list[Forecast]:
        features = np.array(list(self.waiting.values()))
        return [model.predict(features) for model in self.models]

    def _chance_of_a_score(self) -> np.ndarray | float:
        """That each waiting child does not fail, where the other models leave failures out."""
        if self.data[2].all():
            return 1.0
        return self.soundness.predict(np.array(list(self.waiting.values())))[0][:, 0].clip(0.01, 1)

    def _promise(self, forecasts: list[Forecast], front: np.ndarray) -> np.ndarray:
        """By how much each forecast clears the front, which for one objective is the best.

        With two objectives, most steps go by the hypervolume that a child is expected to add.
        That fills the front's gaps, while the margin pushes out its ends.
        """
        chance = self._chance_of_a_score()
        hopes = np.column_stack([each.values(self.optimism) for each in forecasts])
        promise = ((hopes[:, None] - front) / self.span).max(axis=2).min(axis=1)
        promise -= (1 - chance) * np.abs(promise)
        if len(forecasts) == 2 and self.steps % MARGIN_EVERY:
            first, second = forecasts[0].values(0.75 * self.optimism * NODES), forecasts[1].values()
            added = WEIGHTS @ _added_areas(first, second, front, self.corner) / self.span.prod()
            promise = np.where(
                added > 1e-9, np.log(chance * added.clip(1e-9)), np.tanh(promise) - 30
            )
        # Rounded, so that another machine's arithmetic breaks ties the same way on a replay.
        return promise.round(6)

    def _features(self, individuals: list[Individual]) -> np.ndarray:
        features = self.toolbox.space.features
        assert features is not None
        return np.array([features(each.genome) for each in individuals], dtype=float)


def _values(individuals: list[Individual], sound: np.ndarray) -> np.ndarray:
    """What the models learn. One objective becomes ranks, with most detail near the best."""
    values = np.array([each.fitness.wvalues for each in individuals])
    if values.shape[1] == 1 or not sound.any():
        beaten_by = (values > values[:, None]).mean(axis=1)
        tied_with = (values == values[:, None]).mean(axis=1)
        return -np.sqrt(beaten_by + tied_with / 2)
    # Ranks would hide the gaps in a front.
    return np.where(sound[:, None], values, np.nextafter(values[sound].min(axis=0), -np.inf))


def _order(values: np.ndarray, corner: np.ndarray, span: np.ndarray) -> tuple[np.ndarray, int]:
    """Rows by front and then by the volume that each adds, and the size of the first front."""
    if values.shape[1] == 1:
        return np.argsort(-values[:, 0], kind="stable"), 1
    depth = moocore.pareto_rank(-values)
    volume = moocore.hv_contributions(-values / span, ref=1 - corner / span)
    return np.lexsort((-volume.round(9), depth)), int((depth == depth.min()).sum())


def _added_areas(x: np.ndarray, y: np.ndarray, front: np.ndarray, corner: np.ndarray) -> np.ndarray:
    """For each point, the area above `corner` that it dominates and the front does not."""
    front = front[np.argsort(front[:, 1])].clip(corner)
    edges = np.array([corner[1], *front[:, 1], np.inf])
    reached = np.maximum.accumulate([corner[0], *front[::-1, 0]])[::-1]
    heights = y[..., None].clip(edges[:-1], edges[1:]) - edges[:-1]
    return (heights * (x[..., None] - reached).clip(0)).sum(axis=-1)


_threads = cache(ThreadpoolController)
