"""Operators on the conceptual-expansion genome that change its shape."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from ..space import Crossover, Mutation
from .expansion import Added, Filters, Genome, Skeleton
from .recipe import RecipeGenes, sampled_genes, stepped_gene

MAX_ADDED = 8
WIDTH_STEP = 8
"""Widths that are multiples of this run fastest, on tensor cores and in ONNX Runtime."""


@dataclass(frozen=True)
class ExpansionOperators:
    """Those that the paper's search and the default one share."""

    skeletons: Mapping[str, Skeleton]

    def _with_layer(self, genome: Genome, layer: Added, rng: Random) -> Genome:
        if len(genome.added) >= MAX_ADDED:
            return genome
        added = list(genome.added)
        added.insert(rng.randint(0, len(added)), layer)
        return replace(genome, added=tuple(sorted(added, key=lambda other: other.after)))

    def _sites(self, genome: Genome) -> list[int]:
        sites = self.skeletons[genome.source].sites
        return [
            at for at, group in sites.items() if at <= genome.end and genome.groups[group].width
        ]

    def _convolutions(self, genome: Genome) -> list[int]:
        skipped = {*self.skeletons[genome.source].dense, len(genome.parts) - 1}
        return [part for part in genome.live_parts() if part not in skipped]

    def delete_layer(self, genome: Genome, rng: Random) -> Genome:
        """Leave out a convolution other than the first, a residual branch or a gate."""
        removable = self.skeletons[genome.source].removable
        options = [
            replace(genome, removed=tuple(sorted((*genome.removed, at))))
            for at in removable
            if at <= genome.end and at not in genome.removed
        ]
        options += [
            replace(genome, added=_without(genome.added, i)) for i in range(len(genome.added))
        ]
        return rng.choice(options or [genome])

    def single_point(self, a: Genome, b: Genome, rng: Random) -> Genome:
        """`a` up to a random convolution of its own, and `b` after one of its own."""
        if a.source != b.source:
            return a
        skeleton = self.skeletons[a.source]
        cut_a, cut_b = (rng.choice(self._convolutions(g) or [0]) for g in (a, b))
        last, resume = self._rank(a, cut_a), self._rank(b, cut_b)
        groups = tuple(
            ours if (place, -1) <= last else theirs
            for ours, theirs, place in zip(a.groups, b.groups, skeleton.places, strict=True)
        )
        removed = {at for at in a.removed if at <= last[0]}
        removed |= {at for at in b.removed if at > last[0]}
        removed |= {at for at in skeleton.removable if last[0] < at <= resume[0]}
        added = [layer for i, layer in enumerate(a.added) if (layer.after, i) <= last]
        added += [
            layer
            for i, layer in enumerate(b.added)
            if (layer.after, i) > resume and layer.after >= last[0]
        ]
        kept = tuple(added[:MAX_ADDED])
        left_out = tuple(sorted(removed))
        return replace(a, groups=groups, end=b.end, removed=left_out, added=kept, head=b.head)

    def _rank(self, genome: Genome, part: int) -> tuple[int, int]:
        """Sorts parts in the order in which they run."""
        place = self.skeletons[genome.source].place(genome, part)
        return place, max(-1, part - len(genome.groups))


@dataclass(frozen=True)
class ShapeOperators(ExpansionOperators):
    """Where alphas are solved, evolution picks the source, input, depth, widths and recipe."""

    recipe: RecipeGenes | None = None
    searched: tuple[str, ...] = ()
    """The genes of the recipe that may differ from it."""

    def mutations(self) -> dict[str, Mutation[Genome]]:
        return by_name(
            self.resize_group,
            self.resize_stage,
            self.delete_layer,
            self.restore_layer,
            self.grow_layer,
            self.move_end,
            self.change_size,
            self.change_source,
            self.shrink,
            self.toggle_grey,
            self.toggle_kernels,
            self.change_activations,
            self.change_stride,
            self.toggle_separable,
            self.add_bottleneck,
            self.change_recipe,
        )

    def crossovers(self) -> dict[str, Crossover[Genome]]:
        return by_name(self.blend, self.single_point)

    def sample(self, rng: Random) -> Genome:
        skeleton = rng.choice(list(self.skeletons.values()))
        share = rng.uniform(0.3, 1)
        widths = (min(w, int(stepped(w * share * rng.uniform(0.5, 1.5)))) for w in skeleton.widths)
        return Genome(
            skeleton.name,
            rng.choice(skeleton.sizes),
            tuple(map(Filters, widths)),
            rng.choice(skeleton.ends),
            tuple(at for at in skeleton.removable if rng.random() < 0.15),
            recipe=self.recipe and sampled_genes(self.recipe, self.searched, rng),
        )

    def change_recipe(self, genome: Genome, rng: Random) -> Genome:
        """Move one or two genes of the recipe by a level."""
        if (recipe := genome.recipe) is None:
            return genome
        for name in rng.sample(self.searched, min(len(self.searched), rng.randint(1, 2))):
            recipe = stepped_gene(recipe, name, rng)
        return replace(genome, recipe=recipe)

    def shrink(self, genome: Genome, rng: Random) -> Genome:
        """Narrow every group, the later ones most."""
        parts, factor = list(genome.live_parts()), rng.uniform(0.4, 0.7)
        shares = np.linspace(factor**0.5, factor, len(parts))
        widths = {p: genome.parts[p].width * s for p, s in zip(parts, shares, strict=True)}
        return self._resized(genome, widths)

    def toggle_grey(self, genome: Genome, rng: Random) -> Genome:
        return replace(genome, grey=not genome.grey)

    def toggle_kernels(self, genome: Genome, rng: Random) -> Genome:
        return replace(genome, small_kernels=not genome.small_kernels)

    def change_activations(self, genome: Genome, rng: Random) -> Genome:
        """ReLU nowhere, in the first layer, in the first half or throughout."""
        depth = self.skeletons[genome.source].ends[-1] + 1
        return replace(genome, relu_until=rng.choice((0, 1, depth // 2, depth)))

    def change_stride(self, genome: Genome, rng: Random) -> Genome:
        """Toggle one layer's stride or two neighbours', which can move a stride by a layer."""
        layers = _present(self.skeletons[genome.source].restridable, genome)
        start = rng.randrange(len(layers) or 1)
        toggled = layers[start : start + rng.choice((1, 2, 2))]
        return replace(genome, restrided=_toggled(genome.restrided, toggled))

    def toggle_separable(self, genome: Genome, rng: Random) -> Genome:
        layers = _present(self.skeletons[genome.source].splittable, genome)
        toggled = rng.sample(layers, min(1, len(layers)))
        return replace(genome, separable=_toggled(genome.separable, toggled))

    def add_bottleneck(self, genome: Genome, rng: Random) -> Genome:
        """Halve the channels that a plain convolution reads, by a 1x1 layer before it."""
        skeleton = self.skeletons[genome.source]
        readers = _present(skeleton.splittable, genome)
        if not (sites := [at for at in self._sites(genome) if at + 1 in readers]):
            return genome
        at = rng.choice(sites)
        width = int(stepped(genome.groups[skeleton.sites[at]].width / 2))
        return self._with_layer(genome, Added(at, 1, Filters(width)), rng)

    def resize_group(self, genome: Genome, rng: Random) -> Genome:
        part = rng.choice(list(genome.live_parts()))
        filters = genome.parts[part]
        change = rng.choice((-1, 1)) * int(stepped(filters.width * rng.uniform(0.1, 0.5)))
        return self._resized(genome, {part: filters.width + change})

    def resize_stage(self, genome: Genome, rng: Random) -> Genome:
        """Scale a run of neighbouring groups together."""
        parts = list(genome.live_parts())
        first, last = sorted(rng.randrange(len(parts)) for _ in range(2))
        factor = math.exp(rng.choice((-1, 1)) * rng.uniform(0.1, 0.5))
        widths = [part.width for part in genome.parts]
        return self._resized(genome, {p: widths[p] * factor for p in parts[first : last + 1]})

    def restore_layer(self, genome: Genome, rng: Random) -> Genome:
        if not genome.removed:
            return genome
        return replace(genome, removed=_without(genome.removed, rng.randrange(len(genome.removed))))

    def grow_layer(self, genome: Genome, rng: Random) -> Genome:
        """Add a layer that leaves the function as it is."""
        if not (sites := self._sites(genome)):
            return genome
        at = rng.choice(sites)
        width = genome.groups[self.skeletons[genome.source].sites[at]].width
        width = max([width, *(layer.filters.width for layer in genome.added if layer.after == at)])
        return self._with_layer(genome, Added(at, rng.choice((1, 3)), Filters(width)), rng)

    def move_end(self, genome: Genome, rng: Random) -> Genome:
        return replace(genome, end=_near(self.skeletons[genome.source].ends, genome.end, 2, rng))

    def change_size(self, genome: Genome, rng: Random) -> Genome:
        return replace(genome, size=_near(self.skeletons[genome.source].sizes, genome.size, 2, rng))

    def change_source(self, genome: Genome, rng: Random) -> Genome:
        """The nearest shape in another source: the same size, and like widths at like depths."""
        old = self.skeletons[genome.source]
        new = rng.choice([other for other in self.skeletons.values() if other is not old] or [old])
        if new is old:
            return genome
        stretch = old.ends[-1] / max(1, new.ends[-1])
        shares = {
            place: group.width / width
            for place, group, width in zip(old.places, genome.groups, old.widths, strict=True)
            if group.width
        }
        widths = (
            min(width, int(stepped(width * shares[_nearest(list(shares), place * stretch)])))
            for place, width in zip(new.places, new.widths, strict=True)
        )
        size, end = _nearest(new.sizes, genome.size), _nearest(new.ends, genome.end / stretch)
        return Genome(new.name, size, tuple(map(Filters, widths)), end, recipe=genome.recipe)

    def blend(self, a: Genome, b: Genome, rng: Random) -> Genome:
        """`a`, with each width somewhere between the parents'."""
        if a.source != b.source:
            return a
        pairs = enumerate(zip(a.groups, b.groups, strict=True))
        widths = {i: rng.uniform(x.width, y.width) for i, (x, y) in pairs if x.width and y.width}
        return self._resized(a, widths)

    def _resized(self, genome: Genome, widths: Mapping[int, float]) -> Genome:
        skeleton, parts = self.skeletons[genome.source], genome.parts
        return genome.with_parts(
            {
                part: parts[part].resized(
                    min(int(stepped(width)), 2 * skeleton.available(genome, part))
                )
                for part, width in widths.items()
            }
        )


def by_name(*operators: Callable) -> dict[str, Callable]:
    return {operator.__name__: operator for operator in operators}


def stepped(widths: np.ndarray | float) -> np.ndarray:
    """The nearest multiples of `WIDTH_STEP`, but never zero."""
    return WIDTH_STEP * np.maximum(1, np.round(widths / WIDTH_STEP))


def _present(layers: Sequence[int], genome: Genome) -> list[int]:
    return [at for at in layers if at <= genome.end and at not in genome.removed]


def _toggled(layers: Sequence[int], changed: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted({*layers} ^ {*changed}))


def _without(items: tuple, index: int) -> tuple:
    return items[:index] + items[index + 1 :]


def _nearest(values: Sequence[int], wanted: float) -> int:
    return min(values, key=lambda value: abs(value - wanted))


def _near(values: Sequence[int], value: int, reach: int, rng: Random) -> int:
    at = values.index(value)
    return rng.choice(
        [*values[max(0, at - reach) : at], *values[at + 1 : at + 1 + reach]] or [value]
    )
