"""One plain form for every convolutional network: a list of layers that name their inputs."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.images.input import Input

from .base import Box, ImageNetwork
from .kernels import WideDepthwise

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
Shape = tuple[int, int]
"""Height and width."""


@dataclass(frozen=True)
class Layer:
    """An operation, then an optional batch norm, then an optional activation.

    A dense layer is a `conv` whose kernel covers its whole input. `mean` pools globally.
    """

    name: str
    op: Op
    inputs: tuple[str, ...]
    width: int
    kernel: int | Shape = 1
    """Square, unless it is that of a dense layer over a map that is not."""
    stride: int = 1
    padding: int | Literal["same"] = 0
    """`same` is TFLite's: just enough to cover the input, and an odd pixel goes after."""
    dilation: int = 1
    bias: bool = False
    norm: float | None = None
    """The batch norm's epsilon."""
    activation: str | None = None

    @property
    def weighted(self) -> bool:
        return self.op in ("conv", "depthwise")

    @property
    def window(self) -> Shape:
        """The kernel's height and width."""
        return (self.kernel, self.kernel) if isinstance(self.kernel, int) else self.kernel

    def pads(self, shape: Shape) -> tuple[Shape, Shape]:
        """For an input of this shape: the pixels added above and below, and left and right."""
        if self.padding != "same":
            return (self.padding, self.padding), (self.padding, self.padding)

        def pair(length: int, kernel: int) -> Shape:
            last_start = (length - 1) // self.stride * self.stride
            total = max(0, last_start + self.dilation * (kernel - 1) + 1 - length)
            return total // 2, total - total // 2

        return pair(shape[0], self.window[0]), pair(shape[1], self.window[1])

    def output_shape(self, shape: Shape) -> Shape:
        if self.op == "mean":
            return 1, 1
        height, width = (
            (length + sum(pads) - self.dilation * (kernel - 1) - 1) // self.stride + 1
            for length, kernel, pads in zip(shape, self.window, self.pads(shape), strict=True)
        )
        return height, width

    def apply(self, inputs: list[Tensor], weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """The operation alone."""
        x = inputs[0]
        if weight is not None:
            return self._convolve(x, weight, bias)
        match self.op:
            case "add":
                return x + inputs[1]
            case "mul":
                return x * inputs[1]
            case "max":
                x, padding = self._padded(x, -torch.inf)
                return F.max_pool2d(x, self.window, self.stride, padding)
            case "avg" if self.padding == "same":  # TFLite leaves the padding out of the mean.
                return self._average(x) / self._average(torch.ones_like(x[:1, :1]))
            case "avg":
                return self._average(x)
            case "mean":
                # As a sum, whose gradient keeps the channels-last layout.
                return x.sum((2, 3), keepdim=True) / (x.shape[2] * x.shape[3])
        return x

    def _padded(self, x: Tensor, value: float = 0.0) -> tuple[Tensor, Shape]:
        """The input, and the padding that is left to PyTorch, which pads both ends alike."""
        (top, bottom), (left, right) = self.pads((x.shape[2], x.shape[3]))
        if top == bottom and left == right:
            return x, (top, left)
        return F.pad(x, (left, right, top, bottom), value=value), (0, 0)

    def _convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        x, padding = self._padded(x)
        if self.op == "conv" and padding == (0, 0) and x.shape[2:] == weight.shape[2:]:
            rows, kernels = (t.permute(0, 2, 3, 1).flatten(1) for t in (x, weight))
            return F.linear(rows, kernels, bias)[:, :, None, None]
        if self.op == "conv" and (self.window, self.stride, padding) == ((1, 1), 1, (0, 0)):
            return F.linear(x.permute(0, 2, 3, 1), weight.flatten(1), bias).permute(0, 3, 1, 2)
        if (
            self.op == "depthwise"
            and bias is None
            and WideDepthwise.suits(x, weight, self.dilation)
        ):
            return WideDepthwise.apply(x, weight, self.stride, list(padding))
        # cuDNN plans for a long time at each new shape, and a search is all new shapes.
        if x.is_cuda and self.op == "depthwise":
            x, weight = x.contiguous(), weight.flatten(1).view(weight.shape)
        elif x.is_cuda and x.shape[1] == 3:  # tensor cores want channels in eights
            x, weight = (
                F.pad(t.permute(0, 2, 3, 1), (0, 5)).permute(0, 3, 1, 2) for t in (x, weight)
            )
        groups = self.width if self.op == "depthwise" else 1
        return F.conv2d(x, weight, bias, self.stride, padding, self.dilation, groups)

    def _average(self, x: Tensor) -> Tensor:
        x, padding = self._padded(x)
        # CUDA's gradients are wrong for padded pools of channels-last input.
        return F.avg_pool2d(x if x.is_cpu else x.contiguous(), self.window, self.stride, padding)

    def activate(self, x: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation](x) if self.activation else x  # type: ignore[operator]


@dataclass(frozen=True)
class Graph:
    """The last layer gives one vector for each image, which a linear head classifies."""

    layers: tuple[Layer, ...]
    classes: int
    input: Input
    mean: tuple[float, ...] = (0.5,)
    std: tuple[float, ...] = (0.25,)
    """These two normalise the input. Each is one value for all colours, or one for each."""

    def widths(self) -> dict[str, int]:
        """The channels of each layer's output."""
        return {INPUT: self.input.colours} | {layer.name: layer.width for layer in self.layers}

    def shapes(self) -> dict[str, Shape]:
        """The height and width of each layer's output."""
        shapes = {INPUT: (self.input.height, self.input.width)}
        for layer in self.layers:
            shapes[layer.name] = layer.output_shape(max(shapes[name] for name in layer.inputs))
        return shapes

    def areas(self) -> dict[str, int]:
        """The pixels of each layer's output: 1 for a vector, and 0 if the input is too small."""
        return {name: max(0, h) * max(0, w) for name, (h, w) in self.shapes().items()}

    def last_reads(self) -> dict[str, list[str]]:
        """For each layer, the outputs that nothing needs after it."""
        readers = {name: layer.name for layer in self.layers for name in layer.inputs}
        return {
            layer.name: [name for name in set(layer.inputs) if readers[name] == layer.name]
            for layer in self.layers
        }

    def cost_terms(self) -> Iterator[tuple[int, int, str | None, str | None]]:
        """Parameters and MACs, each to be multiplied by the widths of the layers named."""
        areas = self.areas()
        for layer in self.layers:
            yield layer.bias + 2 * (layer.norm is not None), 0, layer.name, None
            if layer.weighted:
                taps = math.prod(layer.window)
                reads = layer.inputs[0] if layer.op == "conv" else None
                yield taps, taps * areas[layer.name], layer.name, reads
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
            self.conv = nn.Conv2d(reads, layer.width, layer.window, groups=groups, bias=layer.bias)
        if layer.norm is not None:
            self.norm = nn.BatchNorm2d(layer.width, layer.norm)

    def forward(self, inputs: list[Tensor]) -> Tensor:
        weight, bias = (self.conv.weight, self.conv.bias) if self.conv else (None, None)
        if self.conv and self.norm and self.training and not self.norm.training:
            scale, shift = self.affine()  # A frozen norm costs nothing once it is folded in.
            weight = self.conv.weight * scale.view(-1, 1, 1, 1)
            return self.layer.activate(self.layer.apply(inputs, weight, shift))
        x = self.layer.apply(inputs, weight, bias)
        return self.layer.activate(self.norm(x) if self.norm else x)

    def affine(self) -> tuple[Tensor, Tensor]:
        """Its bias and its batch norm in eval mode, folded into a scale and shift per channel."""
        scale = next(self.parameters()).new_ones(self.layer.width)
        shift = self.conv.bias if self.conv and self.conv.bias is not None else 0 * scale
        if self.norm:
            scale, offset = folded(self.norm)
            shift = shift * scale + offset
        return scale, shift


def folded(norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """A batch norm in eval mode, as a scale and shift for each channel."""
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    return scale, norm.bias - norm.running_mean * scale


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
            values = torch.tensor(getattr(architecture, name)).expand(widths[INPUT])
            self.register_buffer(name, values.clone().view(-1, 1, 1), persistent=False)

    def normalise(self, images: Tensor) -> Tensor:
        # As whole rows of pixels: broadcasting over three channels alone is several times slower.
        mean, std = (
            values.expand(1, -1, 1, images.shape[3]).contiguous(memory_format=torch.channels_last)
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
        shapes = self.architecture.shapes()
        boxes = [Box(INPUT, f"{'grey ' * (self.input.colours == 1)}image {self.input}")]
        for layer in self.architecture.layers:
            label: str = layer.op
            if layer.weighted:
                (rows, columns), (height, width) = layer.window, shapes[layer.name]
                size = width if width == height else f"{width}x{height}"
                label += f" {columns}x{rows}, {layer.width} at {size} px"
            boxes.append(Box(layer.name, label, layer.inputs))
        head = Box("head", f"{self.architecture.classes} classes", (boxes[-1].name,))
        return {"Network": [*boxes, head]}
