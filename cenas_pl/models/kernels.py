"""A faster gradient for wide depthwise kernels on the CPU."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


class WideDepthwise(torch.autograd.Function):
    """A depthwise convolution whose weight gradient is itself one depthwise convolution.

    For kernels wider than 3, oneDNN's own loops over the channels and is several times slower.
    """

    @staticmethod
    def suits(x: Tensor, weight: Tensor, dilation: int) -> bool:
        wide = weight.shape[3] > 3 and dilation == 1
        return wide and x.is_cpu and x.requires_grad and x.dtype == weight.dtype

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int, padding: list[int]) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride, ctx.padding = stride, padding
        return F.conv2d(x, weight, None, stride, padding, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        (x, weight), stride, padding = ctx.saved_tensors, ctx.stride, ctx.padding
        count, channels, height, width = x.shape
        geometry = [stride] * 2, padding, [1, 1], False, [0, 0], channels
        for_x, *_ = torch.ops.aten.convolution_backward(
            gradient, x, weight, None, *geometry, [True, False, False]
        )
        if not ctx.needs_input_grad[1]:
            return for_x, None, None, None
        # Each image's channel is a group, and its output gradient is that group's kernel.
        maps = x.permute(2, 3, 0, 1).reshape(1, height, width, -1).permute(0, 3, 1, 2)
        kernels = gradient.reshape(count * channels, 1, *gradient.shape[2:])
        each = F.conv2d(maps, kernels, None, 1, padding, stride, count * channels)
        each = each[0, :, : weight.shape[2], : weight.shape[3]]
        return for_x, each.reshape(count, *weight.shape).sum(0), None, None
