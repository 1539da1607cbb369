"""A blueprint with its modules in place. Each use of a module has weights of its own."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.images.input import Input
from evolution.genomes.codeepneat import Assembly, LayerGene, flatten
from evolution.genomes.neat import OUTPUT, NeatGraph

from ...models.base import Box, ImageNetwork
from ...models.inheritance import Parts, with_parts

ACTIVATIONS = {"relu": nn.ReLU, "leaky_relu": nn.LeakyReLU, "elu": nn.ELU, "silu": nn.SiLU}
SMALLEST_MAP = 2


@dataclass(frozen=True)
class Assembled:
    assembly: Assembly
    width: int
    """The channels in one of a layer's units."""
    input: Input
    classes: int


class CoDeepNet(ImageNetwork):
    architecture_type = Assembled

    def __init__(self, architecture: Assembled) -> None:
        super().__init__(architecture)
        layers, self.last = flatten(architecture.assembly)
        self.reads = {name: reads for name, (_, reads) in layers.items()}
        self.halvings = {"image": 0}
        self.layers = nn.ModuleDict()
        channels: dict[str, int] = {"image": self.input.colours}
        shorter = min(self.input.height, self.input.width)
        for name, (layer, reads) in layers.items():
            halvings = max(self.halvings[source] for source in reads)
            pool = layer.pool and shorter >> (halvings + 1) >= SMALLEST_MAP
            self.halvings[name] = halvings + pool
            channels[name] = layer.units * architecture.width
            self.layers[name] = _layer(layer, {s: channels[s] for s in reads}, channels[name], pool)
        parts = {source: channels[source] for source in self.last}
        self.head = with_parts(parts, nn.Linear(sum(parts.values()), architecture.classes))

    def features(self, images: Tensor) -> Tensor:
        maps = {"image": images - 0.5}
        for name, layer in self.layers.items():
            maps[name] = layer(self._merged(maps, self.reads[name]))
        return self._merged(maps, self.last).mean((2, 3))

    def _merged(self, maps: dict[str, Tensor], names: list[str]) -> Tensor:
        """Pooled to the smallest and concatenated."""
        most = max(self.halvings[name] for name in names)
        steps = {name: 1 << (most - self.halvings[name]) for name in names}
        pooled = [F.max_pool2d(maps[n], step) if step > 1 else maps[n] for n, step in steps.items()]
        return torch.cat(pooled, 1) if len(pooled) > 1 else pooled[0]

    def drawings(self) -> dict[str, list[Box]]:
        assembly = self.architecture.assembly
        blueprint = assembly.blueprint.graph
        drawings = {
            "Blueprint": _boxes(blueprint, [f"module {n.payload}" for n in blueprint.nodes])
        }
        for species, module in assembly.by_species.items():
            labels = [_label(node.payload, self.architecture.width) for node in module.nodes]
            drawings[f"Module {species}"] = _boxes(module, labels)
        return drawings


def _layer(layer: LayerGene, parts: Parts, channels: int, pool: bool) -> nn.Module:
    conv = nn.Conv2d(
        sum(parts.values()), channels, layer.kernel, padding=layer.kernel // 2, bias=not layer.norm
    )
    return nn.Sequential(
        with_parts(parts, conv),
        nn.BatchNorm2d(channels) if layer.norm else nn.Identity(),
        nn.MaxPool2d(2) if pool else nn.Identity(),
        ACTIVATIONS[layer.activation](),
        nn.Dropout(layer.dropout),
    )


def _label(layer: LayerGene, width: int) -> str:
    words = [f"conv {layer.kernel}x{layer.kernel}x{layer.units * width}"]
    words += ["norm"] * layer.norm + ["pool"] * layer.pool + [layer.activation]
    return ", ".join(words + [f"dropout {layer.dropout:g}"] * (layer.dropout > 0))


def _boxes(graph: NeatGraph, labels: list[str]) -> list[Box]:
    ids = [*graph.input_ids, *(node.id for node in graph.nodes), OUTPUT]
    return [
        Box(str(node), label, tuple(map(str, graph.sources(node))))
        for node, label in zip(ids, ["input", *labels, "output"], strict=True)
    ]
