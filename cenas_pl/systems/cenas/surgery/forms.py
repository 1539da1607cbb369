"""Other strides for a network's layers, and the separable form of a plain convolution."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ....models.graph import Graph, GraphNetwork, Layer

SPATIAL = "-spatial"
"""The end of the name of a separable layer's depthwise half. The 1x1 half keeps the name."""


def reformed(graph: Graph, strides: Mapping[str, int], separable: Collection[str]) -> Graph:
    """With these strides, and with exactly these layers separable."""
    widths, layers = graph.widths(), []
    for layer in _joined(graph.layers):
        if (stride := strides.get(layer.name, layer.stride)) != layer.stride:
            layer = replace(layer, stride=stride, padding="same")
        if layer.name in separable:
            name, width = layer.name + SPATIAL, widths[layer.inputs[0]]
            bare = replace(layer, bias=False, norm=None, activation=None)
            layers.append(replace(bare, name=name, op="depthwise", width=width))
            layer = replace(layer, inputs=(name,), kernel=1, stride=1, padding=0, dilation=1)
        layers.append(layer)
    return replace(graph, layers=tuple(layers))


@torch.no_grad()
def in_form(
    network: GraphNetwork, strides: Mapping[str, int], separable: Collection[str]
) -> GraphNetwork:
    """The network `reformed`, with the nearest weights that the new form can hold."""
    graph = reformed(network.architecture, strides, separable)
    if graph == network.architecture:
        return network
    weights = network.state_dict()
    for layer in graph.layers:
        whole, half = (f"units.{layer.name}{end}.conv.weight" for end in ("", SPATIAL))
        if layer.name in separable and half not in weights:
            weights[half], weights[whole] = _factors(weights[whole])
        elif layer.name not in separable and half in weights:
            weights[whole] = weights[whole] * weights.pop(half).transpose(0, 1)
    with network.device:
        changed = GraphNetwork(graph).eval()
    changed.load_state_dict(weights)
    return changed


def _joined(layers: Sequence[Layer]) -> list[Layer]:
    """With each separable layer as a plain one."""
    halves = {layer.name: layer for layer in layers if layer.name.endswith(SPATIAL)}

    def plain(layer: Layer) -> Layer:
        half = halves.get(layer.name + SPATIAL, layer)
        geometry = "inputs", "kernel", "stride", "padding", "dilation"
        return replace(layer, **{name: getattr(half, name) for name in geometry})

    return [plain(layer) for layer in layers if layer.name not in halves]


def _factors(kernels: Tensor) -> tuple[Tensor, Tensor]:
    """Depthwise and 1x1 kernels: for each input channel, the best fit of rank one."""
    mixes, lengths, patterns = torch.linalg.svd(kernels.transpose(0, 1).flatten(2), False)
    depthwise = patterns[:, :1].unflatten(2, kernels.shape[2:])
    return depthwise, (mixes[..., 0] * lengths[:, :1]).T[..., None, None]
