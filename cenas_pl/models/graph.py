"""One plain form for every convolutional network: a list of layers that name their inputs."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .base import Box, ImageNetwork

INPUT = "input"

ACTIVATIONS = {
    "relu": F.relu,
    "relu6": F.relu6,
    "leaky_relu": F.leaky_relu,
    "hardswish": F.hardswish,
    "hardsigmoid": F.hardsigmoid,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "silu": F.silu,
    "gelu": F.gelu,
}

Op = Literal["conv", "depthwise", "add", "mul", "max", "avg", "mean", "identity"]


@dataclass(frozen=True)
class Layer:
    """An operation, then an optional batch norm, then an optional activation.

    A dense layer is a `conv` whose kernel covers its whole input. `mean` pools globally.
    """

    name: str
    op: Op
    inputs: tuple[str, ...]
    width: int
    kernel: int = 1
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    bias: bool = False
    norm: float | None = None
    """The batch norm's epsilon."""
    activation: str | None = None

    @property
    def weighted(self) -> bool:
        return self.op in ("conv", "depthwise")

    def side(self, side: int) -> int:
        """The side of the output, given that of the input."""
        if self.op == "mean":
            return 1
        return (side + 2 * self.padding - self.dilation * (self.kernel - 1) - 1) // self.stride + 1

    def apply(self, inputs: list[Tensor], weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """The operation alone."""
        x = inputs[0]
        if weight is not None:
            if self.op == "conv" and not self.padding and x.shape[2:] == weight.shape[2:]:
                rows, kernels = (t.permute(0, 2, 3, 1).flatten(1) for t in (x, weight))
                return F.linear(rows, kernels, bias)[:, :, None, None]
            # cuDNN plans for a long time at each new shape, and a search is all new shapes.
            if x.is_cuda and self.op == "depthwise":
                x, weight = x.contiguous(), weight.flatten(1).view(weight.shape)
            elif x.is_cuda and (self.kernel, self.stride, self.padding) == (1, 1, 0):
                return F.linear(x.permute(0, 2, 3, 1), weight.flatten(1), bias).permute(0, 3, 1, 2)
            elif x.is_cuda and x.shape[1] == 3:  # tensor cores want channels in eights
                x, weight = (
                    F.pad(t.permute(0, 2, 3, 1), (0, 5)).permute(0, 3, 1, 2) for t in (x, weight)
                )
            groups = self.width if self.op == "depthwise" else 1
            return F.conv2d(x, weight, bias, self.stride, self.padding, self.dilation, groups)
        match self.op:
            case "add":
                return x + inputs[1]
            case "mul":
                return x * inputs[1]
            case "max":
                return F.max_pool2d(x, self.kernel, self.stride, self.padding)
            case "avg":
                # CUDA's gradients are wrong for padded pools of channels-last input.
                x = x if x.is_cpu else x.contiguous()
                return F.avg_pool2d(x, self.kernel, self.stride, self.padding)
            case "mean":
                return x.mean((2, 3), keepdim=True)
        return x

    def activate(self, x: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation](x) if self.activation else x  # type: ignore[operator]


@dataclass(frozen=True)
class Graph:
    """The last layer gives one vector for each image, which a linear head classifies."""

    layers: tuple[Layer, ...]
    classes: int
    size: int
    mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    std: tuple[float, float, float] = (0.25, 0.25, 0.25)

    def widths(self) -> dict[str, int]:
        return {INPUT: 3} | {layer.name: layer.width for layer in self.layers}

    def sides(self) -> dict[str, int]:
        sides = {INPUT: self.size}
        for layer in self.layers:
            sides[layer.name] = layer.side(max(sides[name] for name in layer.inputs))
        return sides

    def last_reads(self) -> dict[str, list[str]]:
        """For each layer, the outputs that nothing needs after it."""
        readers = {name: layer.name for layer in self.layers for name in layer.inputs}
        return {
            layer.name: [name for name in set(layer.inputs) if readers[name] == layer.name]
            for layer in self.layers
        }

    def charges(self) -> Iterator[tuple[int, int, str | None, str | None]]:
        """Parameters and MACs, each to be multiplied by the widths of the layers named."""
        sides = self.sides()
        for layer in self.layers:
            yield layer.bias + 2 * (layer.norm is not None), 0, layer.name, None
            if layer.weighted:
                taps, reads = layer.kernel**2, layer.inputs[0] if layer.op == "conv" else None
                yield taps, taps * sides[layer.name] ** 2, layer.name, reads
        yield self.classes, self.classes, self.layers[-1].name, None
        yield self.classes, 0, None, None


class Unit(nn.Module):
    """The weights of one layer."""

    def __init__(self, layer: Layer, reads: int) -> None:
        super().__init__()
        self.layer = layer
        self.conv, self.norm = None, None
        if layer.weighted:
            groups = reads if layer.op == "depthwise" else 1
            self.conv = nn.Conv2d(reads, layer.width, layer.kernel, groups=groups, bias=layer.bias)
        if layer.norm is not None:
            self.norm = nn.BatchNorm2d(layer.width, layer.norm)

    def forward(self, inputs: list[Tensor]) -> Tensor:
        weight, bias = (self.conv.weight, self.conv.bias) if self.conv else (None, None)
        x = self.layer.apply(inputs, weight, bias)
        return self.layer.activate(self.norm(x) if self.norm else x)


class GraphNetwork(ImageNetwork):
    architecture_type = Graph
    architecture: Graph
    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Graph) -> None:
        super().__init__(architecture)
        widths = architecture.widths()
        self.units = nn.ModuleDict(
            {layer.name: Unit(layer, widths[layer.inputs[0]]) for layer in architecture.layers}
        )
        self.head = nn.Linear(architecture.layers[-1].width, architecture.classes)
        self.last_reads = architecture.last_reads()
        for name in ("mean", "std"):
            values = torch.tensor(getattr(architecture, name)).view(3, 1, 1)
            self.register_buffer(name, values, persistent=False)

    def normalise(self, images: Tensor) -> Tensor:
        # As whole rows of pixels: broadcasting over three channels alone is several times slower.
        mean, std = (
            values.expand(1, 3, 1, images.shape[3]).contiguous(memory_format=torch.channels_last)
            for values in (self.mean, self.std)
        )
        return (images - mean) / std

    def walk(self, images: Tensor) -> Iterator[tuple[str, Tensor]]:
        """Each layer's output in turn."""
        outputs = {INPUT: self.normalise(images)}
        for layer in self.architecture.layers:
            outputs[layer.name] = x = self.units[layer.name]([outputs[n] for n in layer.inputs])
            for name in self.last_reads[layer.name]:
                del outputs[name]
            yield layer.name, x

    def features(self, images: Tensor) -> Tensor:
        [(_, last)] = deque(self.walk(images), maxlen=1)
        return last.flatten(1)

    def freeze(self, share: float) -> None:
        """Training will leave this share of the layers, from the first on, as they are."""
        for unit in list(self.units.values())[: round(share * len(self.units))]:
            unit.requires_grad_(False)

    def clear_head(self) -> None:
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def drawings(self) -> dict[str, list[Box]]:
        sides = self.architecture.sides()
        boxes = [Box(INPUT, f"image {self.size} px")]
        for layer in self.architecture.layers:
            label: str = layer.op
            if layer.weighted:
                label += f" {layer.kernel}x{layer.kernel}, {layer.width} at {sides[layer.name]} px"
            boxes.append(Box(layer.name, label, layer.inputs))
        head = Box("head", f"{self.architecture.classes} classes", (boxes[-1].name,))
        return {"Network": [*boxes, head]}
