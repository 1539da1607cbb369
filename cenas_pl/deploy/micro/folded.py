"""A float network as the ops of its file, with norms and normalisation folded into weights."""

from collections.abc import Callable, Iterator
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.graph import GraphNetwork, Unit
from ...models.grown import output_rows
from .ops import GELU_GAIN, Op, lower

CEILINGS = {"relu": torch.inf, "relu6": 6.0, "hardsigmoid": 1.0}
"""Each fused activation clamps its values between 0 and this."""

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "HARD_SWISH": F.hardswish,
    "LEAKY_RELU": F.leaky_relu,
    "LOGISTIC": torch.sigmoid,
    "TANH": torch.tanh,
    "MEAN": lambda x: x.mean((2, 3), keepdim=True),
    "RESHAPE": lambda x: x,
}


class Folded:
    """Tensors are all [count, channels, height, width], and weights are those of `F.conv2d`."""

    @torch.no_grad()
    def __init__(self, network: GraphNetwork, pixels: Tensor) -> None:
        self.graph, self.ops = network.architecture, lower(network.architecture)
        self.grey = round(255 * float(network.mean.mean()))
        """The pixel that stands for zero. TFLite pads all colours with the same one."""
        self.weights: dict[int, Tensor] = {}
        self.biases: dict[int, Tensor] = {}
        mean, std = network.mean.cpu(), network.std.cpu()
        image = {0, *(n + 1 for n in self.readers(0) if self.ops[n].kind == "PAD")}
        for number, op in enumerate(self.ops):
            if not op.weights:
                continue
            weight, bias = (part.cpu().float().clone() for part in _weights(network, op))
            if op.inputs[0] in image:
                shape = reading_shape(op)
                weight = weight / std.view(shape)
                bias = bias + (weight * (self.grey / 255 - mean).view(shape)).sum((1, 2, 3))
            if op.fused == "hardsigmoid":
                weight, bias = weight / 6, bias / 6 + 0.5
            self.weights[number], self.biases[number] = weight, bias
        tensors = [centred(pixels, self.grey), *self.walk(pixels)]
        self.means = {
            number: compute(self.ops[number], tensors, weight, self.biases[number]).mean((0, 2, 3))
            for number, weight in self.weights.items()
        }
        """Of each weighted op's channels on `pixels`, before its activation."""

    def readers(self, tensor: int) -> list[int]:
        return [number for number, op in enumerate(self.ops) if tensor in op.inputs]

    def walk(self, pixels: Tensor, track: bool = False) -> Iterator[Tensor]:
        """Each op's output in turn, from uint8 images. With `track`, they have gradients."""
        tensors = [centred(pixels, self.grey).requires_grad_(track)]
        for number, op in enumerate(self.ops):
            x = compute(op, tensors, self.weights.get(number), self.biases.get(number))
            tensors.append(x.clamp(0, CEILINGS[op.fused]) if op.fused else x)
            yield tensors[-1]


def centred(pixels: Tensor, grey: int) -> Tensor:
    return (pixels.to(torch.float32, memory_format=torch.channels_last) - grey) / 255


def reading_shape(op: Op) -> tuple[int, ...]:
    """Lines up a value for each input channel with the op's weights."""
    return (-1, 1, 1, 1) if op.kind == "DEPTHWISE_CONV_2D" else (1, -1, 1, 1)


def compute(op: Op, tensors: list[Tensor], weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """The op, without its fused activation."""
    x, (rows, columns) = tensors[op.inputs[0]], op.pads
    if weight is not None:
        if op.kind == "FULLY_CONNECTED":
            return F.linear(x.flatten(1), weight.flatten(1), bias)[:, :, None, None]
        padding = rows[0], columns[0]
        if padding != (rows[1], columns[1]):
            x, padding = F.pad(x, columns + rows), (0, 0)
        groups = x.shape[1] // weight.shape[1]
        return F.conv2d(x, weight, bias, op.stride, padding, op.dilation, groups)
    match op.kind:
        case "ADD":
            return x + tensors[op.inputs[1]]
        case "MUL":
            return x * tensors[op.inputs[1]]
        case "PAD":
            return F.pad(x, columns + rows)
        case "PADV2":  # For max pooling, to which an edge pixel is as harmless as the least value.
            return F.pad(x, columns + rows, mode="replicate")
        case "MAX_POOL_2D":
            x = F.pad(x, columns + rows, mode="replicate") if op.same else x
            return F.max_pool2d(x, op.window, op.stride)
        case "AVERAGE_POOL_2D":
            sums, counts = (
                F.avg_pool2d(F.pad(each, columns + rows), op.window, op.stride)
                for each in (x, torch.ones_like(x[:1, :1]))
            )
            return sums / counts
    return _UNARY[op.kind](x)


def _weights(network: GraphNetwork, op: Op) -> tuple[Tensor, Tensor]:
    zeros = torch.zeros(op.shape[-1])
    if op.source == "head":
        return network.head.weight[:, :, None, None], network.head.bias
    if op.source == "tap":
        return _tap_weights(network, op.layer)[:, :, None, None], zeros
    if op.source in ("ones", "gelu"):
        return (zeros + (GELU_GAIN if op.source == "gelu" else 1)).view(-1, 1, 1, 1), zeros
    unit = cast(Unit, network.units[op.layer])
    scale, shift = unit.affine()
    return scale.view(-1, 1, 1, 1) * (unit.conv.weight if unit.conv else 1), shift


def _tap_weights(network: GraphNetwork, name: str) -> Tensor:
    layers = [network.architecture.layers[tap] for tap in network.architecture.taps]  # type: ignore[attr-defined]
    widths = [network.head.in_features, *(layer.width for layer in layers)]
    _, *parts = output_rows(network, sum(widths)).split(widths, 1)
    return parts[[layer.name for layer in layers].index(name)]
