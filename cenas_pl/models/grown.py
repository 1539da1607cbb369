"""A graph network with added classes, whose outputs also read earlier layers.

Training squeezes out of the last layer whatever does not tell the old classes apart.
"""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .base import ImageNetwork, as_floats
from .graph import Graph, GraphNetwork

TAPPED_WIDTH = 600
"""The most channels of earlier layers that an added class reads."""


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
        """By arithmetic, since PyTorch's counter takes longer to import than adding a class."""
        widths = {None: 1} | self.architecture.widths()
        terms = self.architecture.cost_terms()
        macs = sum(each * widths[a] * widths[b] for _, each, a, b in terms)
        params = sum(parameter.numel() for parameter in self.parameters())
        return {"params": params, "macs": macs + self.side.weight.numel()}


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
    """The convolutions over more than one pixel that come last, up to a total width."""
    graph = network.architecture
    if not isinstance(graph, Graph):
        return ()
    if isinstance(graph, GrownGraph):
        return graph.taps
    areas, taps, width = graph.areas(), list[int](), 0
    for position, layer in reversed(list(enumerate(graph.layers))):
        if layer.op == "conv" and areas[layer.name] > 1 and width + layer.width <= TAPPED_WIDTH:
            taps.insert(0, position)
            width += layer.width
    return tuple(taps)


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
    weights, graph = network.state_dict(), replace(network.architecture, classes=len(rows))
    weights["head.weight"], side = rows.tensor_split([network.head.in_features], 1)
    weights["head.bias"] = torch.cat([network.head.bias.cpu(), bias[None]])
    if taps:
        added = getattr(graph, "added", 0) + 1
        graph = GrownGraph(**vars(graph) | {"taps": taps, "added": added})
        weights["side.weight"] = side[-added:]
    with torch.random.fork_rng(devices=[]):
        grown = (GrownNetwork if taps else type(network))(graph)
    grown.load_state_dict(weights)
    return grown.eval()
