"""The first genomes of the default search: a few shapes and recipes that lie far apart."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from evolution.genomes.expansion import Genome, Skeleton
from evolution.genomes.recipe import RecipeGenes

from ..budget import Cost
from .surgery.budget import BudgetConstraint
from .surgery.express import Source

EARLY_WEIGHT = 2.0
"""Under a MAC limit, a loss in the first layer counts e to this power times one in the last."""
DEEPEST_CUT = 2.6
"""A seed has the largest input at which its uncut source has at most this many times its MACs."""
FILLING = 1.5
"""A seed for a device ends where its uncut source needs at most this many times the flash."""
CRAMPED, FINE_INPUT = 2.0, 0.7
"""With a stride less, its uncut source needs at most so many times the RAM, and its input has at
most this share of the side that it would have had, which bounds the time of training."""

ANY_WAY_UP = {"flip_vertical": True, "zoom": 0.2, "frozen": 0.0, "taught": 0.6, "mix": 0.5}
UNMIRRORED = {
    **{"flip": False, "shift": 0.1, "turn": 10.0, "zoom": 0.2, "colour": 0.4},
    **{"mix": 0.0, "frozen": 0.0, "taught": 0.0},
}


class Form(NamedTuple):
    """Of a network from scratch, which has no weights to lose by it."""

    plain_layers: int = 3
    """The later ones are separable."""
    strides_at_once: bool = False
    """Whether the first layer has the second one's stride."""

    def of(self, genome: Genome, skeleton: Skeleton) -> Genome:
        separable = tuple(at for at in skeleton.splittable if at >= self.plain_layers)
        restrided = skeleton.restridable[: 2 * self.strides_at_once]
        return replace(genome, separable=separable, restrided=restrided)


LATE_SEPARABLE = Form()
OTHER_FORMS = Form(3, strides_at_once=True), Form(2), Form(plain_layers=100)


@dataclass(frozen=True)
class Seeds:
    sources: Mapping[str, Source]
    constraint: BudgetConstraint
    recipe: RecipeGenes
    searched: Sequence[str]
    has_unlabelled: bool

    def all(self) -> list[Genome]:
        """The safest first: the first source, cut to the budget, under the config's recipe."""
        first, *others = self.sources
        untaught = {} if self.has_unlabelled else {"taught": 0.0}
        budgeted = bool(self.constraint.budget.limits)
        limits = None if budgeted else {"macs": self._macs(self._middle(first)) / 2}
        cut, small = self.cut(first, limits), self.for_device(first)
        seeds = [(small or cut, recipe) for recipe in self.recipes(brisk=bool(small))]
        if small:
            seeds.append((cut, self.recipe))
        elif self.sources[first].trained:
            shallow = self.cut(first, limits, self._halfway(first))
            seeds.append((shallow, self._recipe(3, ANY_WAY_UP | untaught)))
        else:
            seeds += [(self.cut(first, limits, form=form), self.recipe) for form in OTHER_FORMS]
        for name in others:
            gentle = self.sources[name].trained
            recipe = self._recipe(1) if gentle else self._recipe(6, {"frozen": 0.0} | untaught)
            shape = self.uncut(name, limits) or self.for_device(name) or self.cut(name, limits)
            seeds.append((shape, recipe))
        if limits:
            tiny = self.cut(first, {"macs": limits["macs"] / 4}, self._halfway(first))
            seeds = [(self._middle(first), self.recipe), *seeds, (tiny, self.recipe)]
        found = [replace(shape, recipe=recipe) for shape, recipe in seeds if shape]
        return found or [replace(self.constraint.fallback, recipe=self.recipe)]

    def recipes(self, brisk: bool = False) -> list[RecipeGenes]:
        """From taught to fast, untaught and unmirrored. `brisk` is for changed first layers."""
        first = self._recipe(3, {"frozen": 0.0}) if brisk else self.recipe
        return [first, self._recipe(3 if brisk else 2, ANY_WAY_UP), self._recipe(4, UNMIRRORED)]

    def uncut(self, name: str, limits: Cost | None = None) -> Genome | None:
        """A trained source as it is, at the largest input that fits."""
        skeleton = self.sources[name].anatomy.skeleton
        for whole in map(skeleton.whole, reversed(skeleton.sizes)):
            fits = self._macs(whole) <= limits["macs"] if limits else self.constraint.fits(whole)
            if fits and self.sources[name].trained:
                return whole
        return None

    def cut(
        self,
        name: str,
        limits: Cost | None = None,
        end: int | None = None,
        form: Form = LATE_SEPARABLE,
    ) -> Genome | None:
        """A source narrowed to the limits, by default the budget's, at a suitable input."""
        source = self.sources[name]
        wholes = [self._whole(name, size, end) for size in self._sizes(name, limits)]
        if not source.trained:
            wholes = [form.of(wholes[0], source.anatomy.skeleton)]
        return self._largest(name, wholes, limits)

    def for_device(self, name: str) -> Genome | None:
        """A trained source's first layers, which keep more of their filters than all layers would.

        Where RAM is too small for a large input, a smaller one with a stride less gives the later
        layers the same maps. None where the budget calls for neither.
        """
        budget, source = self.constraint.budget, self.sources[name]
        if not (source.trained and budget.for_microcontroller):
            return None
        skeleton, sizes = source.anatomy.skeleton, self._sizes(name)

        def needs(genome: Genome, cost: str) -> float:
            return self.constraint.count(genome)[cost] / budget.limits.get(cost, math.inf)

        end = None
        if needs(self._whole(name, sizes[0]), "flash") > FILLING:
            ends = (self._whole(name, sizes[0], end) for end in skeleton.ends)
            filling = [each.end for each in ends if needs(each, "flash") <= FILLING]
            end = max(filling, default=skeleton.ends[0])
        wholes = [self._whole(name, size, end) for size in sizes]
        wanted = [wholes[0], *(each for each in wholes if needs(each, "macs") <= DEEPEST_CUT)][-1]
        strided = [at for at in skeleton.restridable if source.anatomy.graph.layers[at].stride > 1]
        if strided[1:] and needs(wanted, "ram") > 1:
            tidy = self.constraint.costs[name].tidy
            smaller = (each for each in wholes if each.size <= FINE_INPUT * wanted.size)
            fine = (tidy(replace(each, restrided=(strided[1],), relu_until=0)) for each in smaller)
            if found := self._largest(name, (x for x in fine if needs(x, "ram") <= CRAMPED)):
                return found
        return None if end is None else self._largest(name, wholes)

    def _sizes(self, name: str, limits: Cost | None = None) -> Sequence[int]:
        sizes = self.sources[name].anatomy.skeleton.sizes
        if limits or self.constraint.budget.limits.keys() & {"macs", "latency_ms"}:
            return sizes
        return sizes[: len(sizes) // 2 + 1]  # Nothing else bounds the time of training.

    def _largest(
        self, name: str, wholes: Iterable[Genome], limits: Cost | None = None
    ) -> Genome | None:
        """The last of these that need not be narrowed too much, narrowed."""
        source, costs = self.sources[name], self.constraint.costs[name]
        narrow = partial(costs.trim, losses=self._losses(source)) if source.losses else costs.fit
        options = []
        for whole in wholes:
            bounds = limits or self.constraint.limits(whole)
            if fitted := self.constraint.narrowed(whole, bounds, narrow):
                options.append((self._macs(whole) / self._macs(fitted), fitted))
        deepest = max(DEEPEST_CUT, 1.25 * min((ratio for ratio, _ in options), default=0))
        return next((genome for ratio, genome in reversed(options) if ratio <= deepest), None)

    def _halfway(self, name: str) -> int:
        """The first end in the source's second half."""
        ends = self.sources[name].anatomy.skeleton.ends
        return next(end for end in ends if 2 * end > ends[-1] or end == ends[-1])

    def _whole(self, name: str, size: int, end: int | None = None) -> Genome:
        """Without a dense layer before the head, which costs more than a few images can train."""
        anatomy = self.sources[name].anatomy
        genome = anatomy.skeleton.whole(size)
        if end is not None:
            genome = replace(genome, end=end)
        elif anatomy.ends_dense(genome):
            genome = replace(genome, end=anatomy.skeleton.ends[-2:][0])
        if self.constraint.budget.for_microcontroller:
            genome = replace(genome, relu_until=1)  # The first map is the largest.
        return self.constraint.costs[name].tidy(genome)

    def _middle(self, name: str) -> Genome:
        sizes = self.sources[name].anatomy.skeleton.sizes
        return self._whole(name, sizes[len(sizes) // 2])

    def _macs(self, genome: Genome) -> float:
        return self.constraint.costs[genome.source].of(genome)["macs"]

    def _losses(self, source: Source) -> list[Any]:
        """What each cut is expected to lose. Training mends late layers better than early ones."""
        slope = 0.0 if list(self.constraint.budget.limits) == ["params"] else EARLY_WEIGHT
        skeleton = source.anatomy.skeleton
        return [
            loss * math.exp(-slope * place / (skeleton.ends[-1] + 1))
            for loss, place in zip(source.losses, skeleton.places, strict=True)
        ]

    def _recipe(self, haste: float, changes: Mapping[str, Any] = {}) -> RecipeGenes:
        """The config's recipe at a multiple of its rate, changed where that is allowed."""
        changes = {**changes, "learning_rate": haste * self.recipe.learning_rate}
        return replace(self.recipe, **{k: v for k, v in changes.items() if k in self.searched})
