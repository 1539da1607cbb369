"""What a genome costs, and scaling its widths to fit a budget."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from torch import Tensor

from evolution.genomes.expansion import Filters, Genome
from evolution.genomes.expansion_operators import WIDTH_STEP, stepped

from ....models.graph import Graph
from .anatomy import Anatomy

COSTS = ("params", "macs")
SCALES = np.geomspace(1 / 64, 8, 145)


@dataclass(frozen=True)
class _Form:
    """Costs are quadratic in the widths of a genome's parts, followed by 1 and the colours."""

    forms: np.ndarray
    live: np.ndarray
    colours: int

    def __call__(self, widths: np.ndarray) -> np.ndarray:
        """[..., parts] to [..., costs]."""
        fixed = np.broadcast_to([1.0, self.colours], (*widths.shape[:-1], 2))
        full = np.concatenate([widths, fixed], -1)
        return np.stack([(full @ form * full).sum(-1) for form in self.forms], -1)


@lru_cache(maxsize=2048)
def _form(anatomy: Anatomy, shape: Genome, classes: int) -> _Form:
    graph, part_of = anatomy.plan(shape, classes)
    count = len(shape.parts)
    index: dict[str | None, int] = {None: -2}
    index.update(part_of.items())
    forms = np.zeros((len(COSTS), count + 2, count + 2), dtype=np.float64)
    for params, macs, first, second in graph.cost_terms():
        forms[0, index[first], index[second]] += params
        forms[1, index[first], index[second]] += macs
    return _Form(forms, np.isin(np.arange(count), list(part_of.values())), graph.input.colours)


_NONE = Filters(0)


@dataclass(frozen=True)
class Costs:
    """For the genomes of one source."""

    anatomy: Anatomy
    classes: int

    def form(self, genome: Genome) -> _Form:
        added = tuple(replace(layer, filters=_NONE) for layer in genome.added)
        shape = replace(genome, groups=(_NONE,) * len(genome.groups), added=added, head=_NONE)
        return _form(self.anatomy, replace(shape, recipe=None), self.classes)

    def of(self, genome: Genome) -> dict[str, float]:
        return dict(zip(COSTS, self.form(genome)(_widths(genome)).tolist(), strict=True))

    def graph(self, genome: Genome) -> Graph:
        return self.anatomy.plan(genome, self.classes)[0]

    def tidy(self, genome: Genome) -> Genome:
        """One spelling for each network: no genes for what it does not use, and no gaps."""
        skeleton = self.anatomy.skeleton
        removed = tuple(at for at in genome.removed if at <= genome.end)
        added = tuple(layer for layer in genome.added if layer.after <= genome.end)
        genome = self.anatomy.simplified(replace(genome, removed=removed, added=added))
        live, groups = self.form(genome).live, list(genome.groups)
        shares = [g.width / w for g, w in zip(groups, skeleton.widths, strict=True) if g.width]
        for index, group in enumerate(groups):
            if not live[index]:
                groups[index] = _NONE
            elif not group.width:
                width = skeleton.widths[index]
                groups[index] = Filters(min(width, int(stepped(width * sum(shares) / len(shares)))))
        return replace(genome, groups=tuple(groups))

    def fit(self, genome: Genome, limits: Mapping[str, float]) -> Genome | None:
        """The widest scaling of a tidy genome that is within the limits, if there is one."""
        form, widths, bound = self.form(genome), _widths(genome), _bound(limits)
        parts = range(len(widths))
        most = np.maximum(widths, [self.anatomy.skeleton.available(genome, p) for p in parts])
        options = np.minimum(stepped(SCALES[:, None] * widths), most)
        options = np.where(form.live, options, widths)
        fitting = np.flatnonzero((form(options) <= bound).all(1))
        if not len(fitting):
            return None
        # Rounding leaves slack, which goes to the groups that it cut most.
        chosen, wanted = options[fitting[-1]], SCALES[fitting[-1]] * widths
        for part in np.argsort(chosen - wanted, kind="stable"):
            if form.live[part] and chosen[part] < min(wanted[part], most[part]):
                wider = chosen.copy()
                wider[part] = min(chosen[part] + WIDTH_STEP, most[part])
                chosen = wider if (form(wider) <= bound).all() else chosen
        return _with_widths(genome, chosen)

    def trim(self, genome: Genome, limits: Mapping[str, float], losses: Sequence[Tensor]) -> Genome:
        """Narrow whichever group loses least for what it saves, until the limits are met."""
        form, widths, bound = self.form(genome), _widths(genome), _bound(limits)
        count, curves = len(genome.groups), [loss.numpy() for loss in losses]
        while (over := (cost := form(widths)) > bound).any():
            narrower = np.minimum(widths, stepped(widths - np.maximum(WIDTH_STEP, widths / 16)))
            options = np.where(np.eye(count, len(widths), dtype=bool), narrower, widths)
            saved = ((cost - form(options)) / bound)[:, over].sum(1)
            if not saved.any():
                break
            lost = [
                c[int(n)] - c[int(w)] for c, n, w in zip(curves, narrower, widths, strict=False)
            ]
            widths = options[np.where(saved > 0, lost / np.maximum(saved, 1e-12), np.inf).argmin()]
        return _with_widths(genome, widths)


def _widths(genome: Genome) -> np.ndarray:
    return np.array([part.width for part in genome.parts], dtype=np.float64)


def _with_widths(genome: Genome, widths: np.ndarray) -> Genome:
    pairs = enumerate(zip(genome.parts, widths.tolist(), strict=True))
    return genome.with_parts({index: part.resized(int(width)) for index, (part, width) in pairs})


def _bound(limits: Mapping[str, float]) -> np.ndarray:
    return np.array([limits.get(name, np.inf) for name in COSTS])
