"""Room for one more class within a run's budget."""

import math
from collections.abc import Mapping
from dataclasses import replace

import torch

from ..errors import UserError
from ..models.base import ImageNetwork
from ..models.graph import Graph, GraphNetwork
from ..models.grown import GrownGraph, counted, grown, last_block, narrowed, spread
from .micro.footprint import footprint
from .stand_ins import StandIns

MOST_NARROWING = 0.1
"""The share of the last layer's channels that one added class may cost."""


def with_room(
    network: ImageNetwork, old: StandIns, budget: Mapping[str, float]
) -> tuple[ImageNetwork, StandIns]:
    """The network and stand-ins from which the new class can grow within the budget.

    The last layer gives up a few channels. If that is not enough, the class reads fewer taps.
    """
    graph = network.architecture
    if not isinstance(network, GraphNetwork):
        if budget:
            row = {"macs": network.head.in_features, "params": network.head.in_features + 1}
            _require({name: cost + row[name] for name, cost in network.cost().items()}, budget)
        return network, old

    width, block, widths = network.head.in_features, last_block(graph), _tap_widths(graph, old)
    fewer = [tuple(spread(old.taps, count)) for count in range(len(old.taps), -1, -1)]
    for taps in fewer[:1] if isinstance(graph, GrownGraph) else fewer:
        most = (
            min(math.ceil(MOST_NARROWING * width), width - 1)
            if block and {*block}.isdisjoint(taps)
            else 0
        )
        for dropped in range(most + 1):
            costs = costs_of(grown(narrowed(graph, width - dropped), taps), budget)
            if all(cost <= budget.get(name, cost) for name, cost in costs.items()):
                last, *parts = old.features.split([width, *widths.values()], 1)
                kept = [part for tap, part in zip(widths, parts, strict=True) if tap in taps]
                old = replace(old, features=torch.cat([last, *kept], 1), taps=taps)
                return _without_channels(network, old, dropped) if dropped else (network, old)
    raise _over_budget(costs, budget)


def costs_of(graph: Graph, budget: Mapping[str, float]) -> dict[str, int]:
    """Parameters and MACs, and under a budget for a microcontroller also RAM and flash."""
    if not {"ram", "flash"} & budget.keys():
        return counted(graph)
    needs = footprint(graph)
    return counted(graph) | {"ram": needs.ram, "flash": needs.flash}


def _tap_widths(graph: Graph, old: StandIns) -> dict[int, int]:
    return {tap: graph.layers[tap].width for tap in old.taps}


def _require(costs: Mapping[str, int], budget: Mapping[str, float]) -> None:
    if any(cost > budget.get(name, cost) for name, cost in costs.items()):
        raise _over_budget(costs, budget)


def _over_budget(costs: Mapping[str, int], budget: Mapping[str, float]) -> UserError:
    name = next(name for name, cost in costs.items() if cost > budget.get(name, cost))
    return UserError(
        f"one more class needs budget.{name} {costs[name]:,}, and the run's is "
        f"{budget[name]:,.0f}; train again with the new class among the others"
    )


@torch.no_grad()
def _without_channels(
    network: GraphNetwork, old: StandIns, count: int
) -> tuple[GraphNetwork, StandIns]:
    """Those channels go that the others can best make up for, and the head is refitted."""
    graph, width = network.architecture, network.head.in_features
    last, head = old.features[:, :width].double(), network.head.weight.cpu().double()
    centre, covariance = last.mean(0), last.T.cov(correction=0)
    covariance += (1e-4 * covariance.diag().mean() + 1e-12) * torch.eye(width)
    missed = head.var(0, correction=0) / covariance.inverse().diag()
    kept = missed.argsort()[count:].sort().values
    rows = torch.linalg.solve(covariance[kept][:, kept], covariance[kept] @ head.T).T

    prefixes = tuple(f"units.{graph.layers[place].name}." for place in last_block(graph))
    weights = {
        name: values.cpu()[kept] if name.startswith(prefixes) and values.ndim else values
        for name, values in network.state_dict().items()
    }
    weights["head.weight"] = rows
    weights["head.bias"] = network.head.bias.cpu() + head @ centre - rows @ centre[kept]
    with torch.random.fork_rng(devices=[]):
        slimmer = type(network)(narrowed(graph, len(kept)))
    slimmer.load_state_dict(weights)
    features = torch.cat([old.features[:, kept], old.features[:, width:]], 1)
    return slimmer.eval(), replace(old, features=features)
