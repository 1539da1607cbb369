"""Keeps every genome within the budget."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from evolution.genomes.expansion import Filters, Genome
from evolution.genomes.expansion_operators import WIDTH_STEP, stepped
from evolution.space import Metrics

from ....config import Budget
from ....deploy.latency import latency_ms
from ....deploy.micro.footprint import Footprint, footprint
from ....errors import UserError
from ....files import write_json
from ....models.graph import Graph, GraphNetwork
from ...budget import Cost, within
from .anatomy import FIXED, Anatomy
from .costs import Costs

LATENCY_MARGIN = 0.9
"""A candidate must be this far under a latency limit, since measurements vary."""
LATENCY_STEPS = 4
FULL = 0.9
"""A genome that uses this share of some limit fills the budget."""
BYTES_PER_PARAMETER = 1.5
"""What narrowing saves in a .tflite file, at most about: each channel also has its scales."""

Narrow = Callable[[Genome, Cost], Genome | None]


class BudgetConstraint:
    """Measures genomes and scales them to the budget. It refuses one that no genome meets."""

    def __init__(self, anatomies: Mapping[str, Anatomy], classes: int, budget: Budget) -> None:
        self.costs = {name: Costs(anatomy, classes) for name, anatomy in anatomies.items()}
        self.budget = budget
        self.timed_macs: dict[str, float] = {}
        """For each source and size, about the MACs that run within the latency limit."""
        cheapest = [_cheapest(each, budget.for_microcontroller) for each in self.costs.values()]
        least = {genome: self.measure(genome) for genome in cheapest}
        fitting = [genome for genome, cost in least.items() if self.allows(cost)]
        if not fitting:
            name, cost = min(
                (cost[name] / max(limit, 1e-9), (name, cost[name]))
                for cost in least.values()
                for name, limit in budget.limits.items()
                if not self.allows({name: cost[name]})
            )[1]
            raise UserError(f"budget.{name} is too low: the smallest network needs {cost:,.6g}")
        self.fallback = fitting[0]

    def count(self, genome: Genome) -> dict[str, float]:
        """The costs that follow from its shape."""
        costs = self.costs[genome.source]
        if not self.budget.for_microcontroller:
            return costs.of(genome)
        needs = footprint(costs.graph(genome))
        return costs.of(genome) | {"ram": needs.ram, "flash": needs.flash}

    def measure(self, genome: Genome) -> dict[str, float]:
        """With its latency too, if that is limited."""
        if self.budget.latency_ms is None:
            return self.count(genome)
        network = GraphNetwork(self.costs[genome.source].graph(genome)).eval()
        return self.count(genome) | {"latency_ms": latency_ms(network)}

    def allows(self, cost: Mapping[str, float]) -> bool:
        return all(
            cost.get(name, 0) <= limit * (LATENCY_MARGIN if name == "latency_ms" else 1)
            for name, limit in self.budget.limits.items()
        )

    def with_costs(self, genome: Genome, metrics: Metrics) -> Metrics:
        """The metrics with the genome's costs. If it is too slow, fitness is minus the latency."""
        cost = self.measure(genome)
        return metrics | cost | ({} if self.allows(cost) else {"fitness": -cost["latency_ms"]})

    def limits(self, genome: Genome) -> dict[str, float]:
        limits = self.budget.limits
        if limits.pop("latency_ms", None) is not None:
            timed = self.timed_macs[f"{genome.source} {genome.size}"]
            limits["macs"] = min(timed, limits.get("macs", timed))
        return limits

    def fits(self, genome: Genome) -> bool:
        return within(self.limits(genome), self.count(genome))

    def uncut(self) -> list[Genome]:
        """Each source at each size, the fewest MACs first."""
        skeletons = [costs.anatomy.skeleton for costs in self.costs.values()]
        genomes = [skeleton.whole(size) for skeleton in skeletons for size in skeleton.sizes]
        return sorted(genomes, key=lambda genome: self.costs[genome.source].of(genome)["macs"])

    def time_sources(self, memo: Path) -> None:
        """Turn the latency limit into MACs by timing a few scalings, once for a run."""
        if self.budget.latency_ms is None:
            return
        if memo.exists():
            self.timed_macs = msgspec.json.decode(memo.read_bytes(), type=dict[str, float])
            return
        for name, costs in self.costs.items():
            for size in costs.anatomy.skeleton.sizes:
                whole = costs.anatomy.skeleton.whole(size)
                macs = costs.of(whole)["macs"]
                for _ in range(LATENCY_STEPS):
                    if (scaled := costs.fit(whole, {"macs": macs})) is None:
                        break
                    cost = self.measure(scaled)
                    room = 0.95 * LATENCY_MARGIN * self.budget.latency_ms / cost["latency_ms"]
                    macs = cost["macs"] * min(room, room**1.5)
                    if room >= 1:
                        break
                self.timed_macs[f"{name} {size}"] = macs
        write_json(memo, self.timed_macs)

    def fit(self, genome: Genome) -> Genome:
        """Scale widths to fill the budget. Where that is not enough, shrink the input."""
        costs = self.costs[genome.source]
        genome = costs.tidy(genome)
        if not self.budget.limits:
            return genome
        limits, cost = self.limits(genome), self.count(genome)
        if genome.recipe and FULL <= max(cost[name] / limits[name] for name in limits) <= 1:
            return genome  # Its widths stay, and so do the weights that it inherits.
        for size in reversed([s for s in costs.anatomy.skeleton.sizes if s <= genome.size]):
            smaller = costs.tidy(replace(genome, size=size))
            if fitted := self.narrowed(smaller, self.limits(smaller), costs.fit):
                return fitted
        return replace(self.fallback, recipe=genome.recipe)

    def narrowed(self, genome: Genome, limits: Cost, narrow: Narrow) -> Genome | None:
        """The genome within the limits, if `narrow`, which only counts, can get it there."""
        costs = self.costs[genome.source]
        if not self.budget.for_microcontroller:
            fitted = narrow(genome, limits)
            return fitted if fitted and within(limits, costs.of(fitted)) else None
        ram, flash = (limits.get(name, math.inf) for name in ("ram", "flash"))

        def params_for_flash(genome: Genome, size: int) -> float:
            return costs.of(genome)["params"] + (flash - size) / BYTES_PER_PARAMETER

        most = min(limits.get("params", math.inf), flash)
        fitted = narrow(genome, {**limits, "params": most})
        while fitted:
            graph, part_of = costs.anatomy.plan(fitted, costs.classes)
            needs, before = footprint(graph), fitted
            if needs.ram > ram and needs.flash <= 1.2 * flash:
                fitted = _narrowed_at_peak(fitted, graph, part_of, needs)
            elif needs.flash > flash:
                fitted = narrow(fitted, {**limits, "params": params_for_flash(fitted, needs.flash)})
            else:
                return fitted if within(limits, self.count(fitted)) else None
            if fitted == before:
                break
        return None


def _narrowed_at_peak(
    genome: Genome, graph: Graph, part_of: Mapping[str, int], needs: Footprint
) -> Genome:
    """RAM is a maximum over layers, so only the largest map at the peak is worth narrowing."""
    peak = max(graph.layers, key=lambda layer: needs.layers.get(layer.name, 0))
    areas, widths = graph.areas(), graph.widths()
    maps = [n for n in (peak.name, *peak.inputs) if part_of[n] != FIXED and widths[n] > WIDTH_STEP]
    if not maps:
        return genome
    name = max(maps, key=lambda name: areas[name] * widths[name])
    width = int(stepped(min(widths[name] - WIDTH_STEP, 0.9 * widths[name])))
    return genome.with_parts({part_of[name]: genome.parts[part_of[name]].resized(width)})


def _cheapest(costs: Costs, lean: bool) -> Genome:
    """A `lean` one also has the genes that save memory."""
    skeleton = costs.anatomy.skeleton
    groups = tuple(Filters(min(width, WIDTH_STEP)) for width in skeleton.widths)
    end = skeleton.ends[0]
    genome = Genome(skeleton.name, skeleton.sizes[0], groups, end, skeleton.removable)
    return costs.tidy(replace(genome, grey=lean, small_kernels=lean, relu_until=lean * (end + 1)))
