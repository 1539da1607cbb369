"""Keeps every genome within the budget."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from evolution.genomes.expansion import Filters, Genome
from evolution.genomes.expansion_operators import WIDTH_STEP
from evolution.space import Metrics

from ....config import Budget
from ....deploy.latency import latency_ms
from ....errors import UserError
from ....files import write_json
from ....models.graph import GraphNetwork
from ...budget import within
from .anatomy import Anatomy
from .costs import Costs

LATENCY_MARGIN = 0.9
"""A candidate must be this far under a latency limit, since measurements vary."""
LATENCY_STEPS = 4


class BudgetConstraint:
    """Measures genomes and scales them to the budget. It refuses one that no genome meets."""

    def __init__(self, anatomies: Mapping[str, Anatomy], classes: int, budget: Budget) -> None:
        self.costs = {name: Costs(anatomy, classes) for name, anatomy in anatomies.items()}
        self.budget = budget
        self.timed_macs: dict[str, float] = {}
        """For each source and size, about the MACs that run within the latency limit."""
        least = {genome: self.measure(genome) for genome in map(_cheapest, self.costs.values())}
        fitting = [genome for genome, cost in least.items() if self.allows(cost)]
        if not fitting:
            name, cost = min(
                (cost[name] / max(limit, 1e-9), (name, cost[name]))
                for cost in least.values()
                for name, limit in budget.limits.items()
                if not self.allows({name: cost[name]})
            )[1]
            raise UserError(f"budget.{name} is too low: the smallest network needs {cost:.3g}")
        self.fallback = fitting[0]

    def measure(self, genome: Genome) -> dict[str, float]:
        costs = self.costs[genome.source]
        if self.budget.latency_ms is None:
            return costs.of(genome)
        network = GraphNetwork(costs.anatomy.plan(genome, costs.classes)[0]).eval()
        return costs.of(genome) | {"latency_ms": latency_ms(network)}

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
        cost = self.costs[genome.source].of(genome)
        return within(self.limits(genome), cost)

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
        for size in reversed([s for s in costs.anatomy.skeleton.sizes if s <= genome.size]):
            smaller = replace(genome, size=size)
            if fitted := costs.fit(smaller, self.limits(smaller)):
                return fitted
        return self.fallback


def _cheapest(costs: Costs) -> Genome:
    skeleton = costs.anatomy.skeleton
    groups = tuple(Filters(min(width, WIDTH_STEP)) for width in skeleton.widths)
    return costs.tidy(
        Genome(skeleton.name, skeleton.sizes[0], groups, skeleton.ends[0], skeleton.removable)
    )
