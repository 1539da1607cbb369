"""A network that rounds as its int8 file will, and whose weights and ranges can be trained."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from .compensation import compensated
from .folded import CEILINGS, Folded, centred, compute, reading_shape
from .ops import COPYING, FIXED_GRIDS, Op
from .quantised import Kernel, Quantised

Grid = tuple[float, int]
"""A scale and a zero point."""


class Rounded(nn.Module):
    """Maps uint8 images to logits."""

    ranges: Tensor

    def __init__(self, folded: Folded, ranges: Tensor) -> None:
        super().__init__()
        self.graph, self.ops, self.grey = folded.graph, folded.ops, folded.grey
        self.register_buffer("ranges", ranges)
        self.stretch = nn.Parameter(torch.zeros(ranges.numel()))
        grids = self.grids(self.ends())
        self.kernels = nn.ModuleDict()
        for number, weight in folded.weights.items():
            op = self.ops[number]
            scales = grids[op.inputs[0]][0], grids[number + 1][0]
            self.kernels[str(number)] = _Kernel(op, weight, folded.biases[number], *scales)

    def ends(self) -> Tensor:
        return self.ranges * self.stretch.view(-1, 2).exp()

    def grids(self, ends: Tensor) -> list[Grid]:
        grids = [(1 / 255, self.grey - 128)]
        for op, (low, high) in zip(self.ops, ends.tolist()[1:], strict=True):
            source = grids[op.inputs[0]]
            high = min(high, CEILINGS[op.fused]) if op.fused else high
            # TFLite's hard-swish cannot make its steps more than 128 times finer.
            scale = max((high - low) / 255, source[0] / 64 * (op.kind == "HARD_SWISH"))
            grid = float(np.float32(scale)), round(-low / scale) - 128
            grids.append(source if op.kind in COPYING else FIXED_GRIDS.get(op.kind, grid))
        return grids

    def forward(self, pixels: Tensor) -> Tensor:
        return self.tensors(pixels)[-1].flatten(1)

    def tensors(self, pixels: Tensor, means: dict[int, Tensor] | None = None) -> list[Tensor]:
        """Given the `means` of the weighted ops' channels in float, it first settles each."""
        ends, tensors = self.ends(), [centred(pixels, self.grey)]
        grids = self.grids(ends)
        for number, (op, pair) in enumerate(zip(self.ops, ends[1:], strict=True)):
            weight = bias = None
            if op.weights:
                kernel, reads = cast(_Kernel, self.kernels[str(number)]), grids[op.inputs[0]][0]
                if means:
                    kernel.settle(tensors, means[number], reads, grids[number + 1][0])
                weight, bias = kernel(reads)
            x = compute(op, tensors, weight, bias)
            if op.kind not in COPYING or op.kind == "AVERAGE_POOL_2D":
                x = _Round.apply(x, pair, *grids[number + 1])
            tensors.append(x)
        return tensors

    @torch.no_grad()
    def quantised(self) -> Quantised:
        grids, kernels = self.grids(self.ends()), {}
        for name, kernel in self.kernels.items():
            reads, _ = grids[self.ops[int(name)].inputs[0]]
            kernels[int(name)] = kernel.quantised(reads)  # type: ignore[operator]
        scales, zero_points = zip(*grids, strict=True)
        arrays = np.array(scales, np.float32), np.array(zero_points, np.int8)
        return Quantised(self.graph, *arrays, kernels)


class _Kernel(nn.Module):
    """The weights and bias of one op. What trains is a change to each, in units that move every
    output channel alike, so that one learning rate suits all, however far folding has moved them
    apart."""

    scales: Tensor
    weight: Tensor
    bias: Tensor
    weight_units: Tensor
    bias_units: Tensor
    input_means: Tensor

    def __init__(self, op: Op, weight: Tensor, bias: Tensor, reads: float, writes: float) -> None:
        super().__init__()
        self.op = op
        # The floors keep an empty channel's bias within int32, and its multiplier in range.
        scales = (weight.abs().amax((1, 2, 3)) / 127).maximum(bias.abs() / reads / 2**28)
        scales = scales.clamp(min=writes / reads / 2**18)
        self.register_buffer("scales", scales.max()[None] if op.scales == 1 else scales)
        self.register_buffer("weight", weight.clone(memory_format=torch.channels_last))
        self.register_buffer("bias", bias)
        for name in ("weight_units", "bias_units", "input_means"):
            self.register_buffer(name, torch.zeros(()))
        self.weight_change = nn.Parameter(torch.zeros_like(self.weight))
        self.bias_change = nn.Parameter(torch.zeros_like(bias))

    def settle(self, tensors: list[Tensor], means: Tensor, reads: float, writes: float) -> None:
        """Round the weights and set the units for a batch, whose outputs get these `means`."""
        x, shape = tensors[self.op.inputs[0]], reading_shape(self.op)
        scales = self.scales.view(-1, 1, 1, 1)
        self.weight.copy_(scales * compensated(self.op, self.weight / scales, x, reads / 3))
        self.input_means = x.mean((0, 2, 3)).view(shape)
        y = compute(self.op, tensors, *self(reads))
        self.bias = self.bias + means - y.mean((0, 2, 3))
        self.bias_units = y.std((0, 2, 3), correction=0) + writes
        spreads = x.std((0, 2, 3), correction=0) + 4 * reads
        units = self.bias_units.view(-1, 1, 1, 1) / spreads.view(shape)
        self.weight_units = units / self.weight[0].numel() ** 0.5

    def steps(self, reads: float) -> tuple[Tensor, Tensor]:
        """The weights and the bias as whole numbers. No change to the weights, their rounding
        included, moves the mean of an output."""
        scales = self.scales.view(-1, 1, 1, 1)
        weight = _whole(self.weight.addcmul(self.weight_units, self.weight_change) / scales, 127)
        moved = ((weight * scales - self.weight) * self.input_means).sum((1, 2, 3))
        bias = self.bias.addcmul(self.bias_units, self.bias_change) - moved
        return weight, _whole(bias / (reads * self.scales), 2**30)

    def forward(self, reads: float) -> tuple[Tensor, Tensor]:
        weight, bias = self.steps(reads)
        return weight * self.scales.view(-1, 1, 1, 1), bias * (reads * self.scales)

    def quantised(self, reads: float) -> Kernel:
        op, (weight, bias) = self.op, (each.round().cpu() for each in self.steps(reads))
        order = (1, 2, 3, 0) if op.kind == "DEPTHWISE_CONV_2D" else (0, 2, 3, 1)
        weights = weight.permute(order).reshape(op.weights).to(torch.int8).contiguous()
        return Kernel(weights.numpy(), self.scales.cpu().numpy(), bias.int().numpy())


def _whole(x: Tensor, limit: int) -> Tensor:
    """Rounded, with a gradient that passes straight through."""
    return x + (x.detach().round().clamp_(-limit, limit) - x.detach())


class _Round(torch.autograd.Function):
    """Clips and rounds to a grid. The `ends` of its range get the gradient of what they clip,
    and of the rounding errors, which grow with the range."""

    @staticmethod
    def forward(context: Any, x: Tensor, ends: Tensor, scale: float, zero_point: int) -> Tensor:
        context.limits = (-128 - zero_point) * scale, (127 - zero_point) * scale
        y = x.clamp(*context.limits).mul_(1 / scale).round_().mul_(scale)
        context.save_for_backward(x, y)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (x, y), (low, high) = context.saved_tensors, context.limits
        inside = torch.ops.aten.hardtanh_backward(gradient, x, low, high)
        above = torch.ops.aten.threshold_backward(gradient, x, high).sum()
        below = gradient.sum() - inside.sum() - above if low else 0
        errors = (y - x).mul_(inside).sum() / (high - low)
        return inside, torch.stack([below - errors, above + errors]), None, None
