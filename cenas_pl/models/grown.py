"""A graph network with added classes, whose outputs also read earlier layers.

Training squeezes out of the last layer whatever does not tell the old classes apart.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .base import ImageNetwork, as_floats
from .graph import Graph, GraphNetwork

TAPPED_WIDTH, MOST_TAPS = 600, 12
"""The most channels of earlier layers that an added class reads, and the most such layers."""

T = TypeVar("T")


@dataclass(frozen=True)
class GrownGraph(Graph):
    taps: tuple[int, ...] = ()
    """The positions of the layers whose means are read."""
    added: int = 1
    """How many of the last classes read them."""


class GrownNetwork(GraphNetwork):
    architecture_type = GrownGraph
    architecture: GrownGraph

    def __init__(self, architecture: GrownGraph) -> None:
        super().__init__(architecture)
        width = sum(architecture.layers[tap].width for tap in architecture.taps)
        self.side = nn.Linear(width, architecture.added, bias=False)

    def forward(self, images: Tensor) -> Tensor:
        graph = self.architecture
        features = tapped(self, graph.taps, images)
        last, earlier = features.split([self.head.in_features, self.side.in_features], 1)
        return self.head(last) + F.pad(self.side(earlier), (graph.classes - graph.added, 0))

    def cost(self) -> dict[str, int]:
        return counted(self.architecture)


def tapped(network: ImageNetwork, taps: tuple[int, ...], images: Tensor) -> Tensor:
    """What the head reads, and then the mean of each tapped layer's channels."""
    if not taps:
        return network.embed(images)
    assert isinstance(network, GraphNetwork)
    means = []
    for position, (_, output) in enumerate(network.walk(as_floats(images))):
        if position in taps:
            means.append(output.mean((2, 3)))
    return torch.cat([output.flatten(1), *means], 1)


def taps_of(network: ImageNetwork) -> tuple[int, ...]:
    """Convolutions over more than one pixel, from all depths."""
    graph = network.architecture
    if not isinstance(graph, Graph):
        return ()
    if isinstance(graph, GrownGraph):
        return graph.taps
    areas, block = graph.areas(), last_block(graph)
    widths = {
        position: layer.width
        for position, layer in enumerate(graph.layers)
        if layer.op == "conv" and areas[layer.name] > 1 and position not in block
    }
    return tuple(spread_within(widths, TAPPED_WIDTH, MOST_TAPS))


def spread(layers: Sequence[T], count: int) -> list[T]:
    """So many of them, evenly from the first to the last. A single one is the last."""
    return [layers[round(at)] for at in np.linspace(len(layers) - 1, 0, count).tolist()][::-1]


def spread_within(widths: Mapping[T, int], total: int, most: int) -> list[T]:
    """As many evenly spread layers as have no more than `total` channels between them."""
    choices = (spread([*widths], count) for count in range(min(most, len(widths)), -1, -1))
    return next(layers for layers in choices if sum(map(widths.__getitem__, layers)) <= total)


def last_block(graph: Graph) -> range:
    """The positions of the last convolution and its pools, if only they lead to the head."""
    start = len(graph.layers) - 1
    while start and graph.layers[start].op in ("max", "avg", "mean", "identity"):
        if graph.layers[start].inputs != (graph.layers[start - 1].name,):
            return range(0)
        start -= 1
    return range(start, len(graph.layers)) if graph.layers[start].op == "conv" else range(0)


def narrowed(graph: Graph, width: int) -> Graph:
    """With so many channels in its last block."""
    block = last_block(graph)
    layers = (replace(x, width=width) if at in block else x for at, x in enumerate(graph.layers))
    return replace(graph, layers=tuple(layers))


def grown(architecture: Any, taps: tuple[int, ...]) -> Any:
    """With one more class, which reads these taps."""
    more = replace(architecture, classes=architecture.classes + 1)
    if not taps:
        return more
    return GrownGraph(**vars(more) | {"taps": taps, "added": getattr(more, "added", 0) + 1})


def counted(graph: Graph) -> dict[str, int]:
    """Its cost by arithmetic: PyTorch's counter takes longer to import than adding a class."""
    widths, side = {None: 1} | graph.widths(), 0
    if isinstance(graph, GrownGraph):
        side = graph.added * sum(graph.layers[tap].width for tap in graph.taps)
    terms = [(params, macs, widths[a] * widths[b]) for params, macs, a, b in graph.cost_terms()]
    return {
        "params": side + sum(params * times for params, _, times in terms),
        "macs": side + sum(macs * times for _, macs, times in terms),
    }


@torch.no_grad()
def output_rows(network: ImageNetwork, width: int) -> Tensor:
    """Each class's weights on the `width` features that `tapped` gives."""
    rows = F.pad(network.head.weight.detach(), (0, width - network.head.in_features)).clone()
    if isinstance(network, GrownNetwork):
        rows[-network.architecture.added :, network.head.in_features :] = network.side.weight
    return rows


@torch.no_grad()
def with_row(
    network: ImageNetwork, taps: tuple[int, ...], row: Tensor, bias: Tensor
) -> ImageNetwork:
    """A copy of the network, on the CPU, with one more output."""
    rows = torch.cat([output_rows(network, len(row)).cpu(), row[None]])
    weights, graph = network.state_dict(), grown(network.architecture, taps)
    weights["head.weight"], side = rows.tensor_split([network.head.in_features], 1)
    weights["head.bias"] = torch.cat([network.head.bias.cpu(), bias[None]])
    if taps:
        weights["side.weight"] = side[-graph.added :]
    with torch.random.fork_rng(devices=[]):
        larger = (GrownNetwork if taps else type(network))(graph)
    larger.load_state_dict(weights)
    return larger.eval()
