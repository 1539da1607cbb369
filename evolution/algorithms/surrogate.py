"""Evolution in which a Gaussian process picks the children that are worth evaluating."""

from functools import cache
from typing import Annotated

import moocore
import numpy as np
from msgspec import Meta
from threadpoolctl import ThreadpoolController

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
    guide = Guide(toolbox, memory, optimism)
    population[:] = guide.learn(toolbox.score(first))[:mu]
    for size in toolbox.batches(lambda_, batch):
        with _threads().limit(limits=1):  # On matrices this small, threads only get in the way.
            children = guide.propose(size, max(proposals, ROUNDS * size), cxpb)
        population[:] = guide.learn(toolbox.score(children))[:mu]


class Guide:
    """What the search has learnt, and the unscored children that it thinks best."""

    def __init__(self, toolbox: Toolbox, memory: int, optimism: float) -> None:
        self.toolbox, self.memory, self.optimism = toolbox, memory, optimism
        self.known: dict[Individual, np.ndarray] = {}  # With their features, the oldest first.
        self.waiting: dict[Individual, np.ndarray] = {}  # The most promising first.
        self.model = GaussianProcess(self._features([toolbox.sample() for _ in range(32)]))

    def learn(self, scored: list[Individual]) -> list[Individual]:
        """Take in results, and return all that is remembered, best first."""
        self.known.update(zip(scored, self._features(scored), strict=True))
        known = list(self.known)
        targets = _targets(known)
        order, leading = _order(targets)
        self.parents = [known[index] for index in order[: max(PARENTS, leading)]]
        self.front = targets[order[:leading]]
        self.data = np.array(list(self.known.values())), targets
        for index in np.sort(order[self.memory // 2 :])[: max(len(known) - self.memory, 0)]:
            del self.known[known[index]]
        return [known[index] for index in order]

    def propose(self, size: int, proposals: int, cxpb: float) -> list[Individual]:
        """Breed children, and take the `size` that are most worth evaluating."""
        toolbox, rng = self.toolbox, self.toolbox.rng
        self.model.fit(*self.data)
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
            forecast = self.model.predict(np.array(list(self.waiting.values())))
            order = np.argsort(-self._promise(*forecast, self.front), kind="stable")
            self.waiting = dict(rows[index] for index in order[:length])

    def _choose(self, size: int) -> list[Individual]:
        """Each choice is taken to come out as forecast, which steers the next one elsewhere."""
        pool, front = list(self.waiting), self.front
        picks: list[int] = []
        if pool:
            mean, covariance = self.model.predict(np.array(list(self.waiting.values())))
            for _ in pool[:size]:
                promise = self._promise(mean, covariance, front)
                promise[picks] = -np.inf
                picks.append(pick := int(promise.argmax()))
                shared = covariance[pick]
                covariance = covariance - np.outer(shared, shared) / (shared[pick] + 1e-2)
                front = np.vstack([front, mean[pick]])
        for pick in picks:
            del self.waiting[pool[pick]]
        return [pool[pick] for pick in picks]

    def _promise(self, mean: np.ndarray, covariance: np.ndarray, front: np.ndarray) -> np.ndarray:
        """By how much each forecast clears the front, which for one objective is the best."""
        spread = np.sqrt(covariance.diagonal().clip(0))[:, None] * self.model.amplitude
        margins = (mean + self.optimism * spread)[:, None] - front
        # Rounded, so that another machine's arithmetic breaks ties the same way on a replay.
        return margins.max(axis=2).min(axis=1).round(6)

    def _features(self, individuals: list[Individual]) -> np.ndarray:
        features = self.toolbox.space.features
        assert features is not None
        return np.array([features(each.genome) for each in individuals], dtype=float)


def _targets(individuals: list[Individual]) -> np.ndarray:
    """What the model learns: values on a scale that spends its detail near the best."""
    values = np.array([each.fitness.wvalues for each in individuals])
    sound = np.array([not each.failed for each in individuals])
    if values.shape[1] == 1 or not sound.any():
        beaten_by = (values > values[:, None]).mean(axis=1)
        tied_with = (values == values[:, None]).mean(axis=1)
        return -np.sqrt(beaten_by + tied_with / 2)
    # Ranks would hide the gaps in a front. Costs span decades, so take their logarithms.
    costs = (values[sound] < 0).all(axis=0) & (np.array(individuals[0].fitness.weights) < 0)
    values[:, costs] = -np.log(-values[:, costs])
    front = values[moocore.is_nondominated(values, maximise=True)]
    span = np.maximum(np.ptp(front, axis=0), values[sound].std(axis=0)) + 1e-12
    return np.where(sound[:, None], (values - front.max(axis=0)) / span, -2).clip(-2)


def _order(targets: np.ndarray) -> tuple[np.ndarray, int]:
    """Rows by front and then by the volume that each adds, and the size of the first front."""
    if targets.shape[1] == 1:
        return np.argsort(-targets[:, 0], kind="stable"), 1
    depth = moocore.pareto_rank(-targets)
    volume = moocore.hv_contributions(-targets, ref=np.full(targets.shape[1], 3.0))
    return np.lexsort((-volume.round(9), depth)), int((depth == depth.min()).sum())


_threads = cache(ThreadpoolController)
