"""Triton kernels that run a different tree in each block of a GPU.

A line of a program is a function's place in `ARITIES`, two argument rows and the result's row.
Tree i has the lines from `starts[i]` to `starts[i + 1]`.
"""

# mypy: allow-untyped-defs

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 256


@triton.jit
def _line(program, line, size, lanes):
    at = program + 4 * line
    left, right, result = tl.load(at + 1), tl.load(at + 2), tl.load(at + 3)
    return tl.load(at), left * size + lanes, right * size + lanes, result * size + lanes


@triton.jit
def _forward(values, program, starts, size, block: tl.constexpr):
    tree, lanes = tl.program_id(0), tl.program_id(1) * block + tl.arange(0, block)
    inside = lanes < size
    for line in range(tl.load(starts + tree), tl.load(starts + tree + 1)):
        function, left, right, result = _line(program, line, size, lanes)
        a, b = tl.load(values + left, inside), tl.load(values + right, inside)
        if function == 0:
            y = a + b
        elif function == 1:
            y = a * b
        elif function == 2:
            y = 2 / (1 + tl.exp(-2 * a)) - 1
        elif function == 3:
            y = 1 / (1 + tl.exp(-a))
        elif function == 4:
            y = tl.where(a < 0, 0.0, a)
        elif function == 5:
            y = tl.sin(a)
        else:
            y = 1 - a
        tl.store(values + result, y, inside)
        tl.debug_barrier()  # The next line may read this one's result.


@triton.jit
def _accumulate(places, amounts, inside):
    tl.store(places, tl.load(places, inside) + amounts, inside)
    tl.debug_barrier()


@triton.jit
def _backward(values, gradients, program, starts, size, block: tl.constexpr):
    tree, lanes = tl.program_id(0), tl.program_id(1) * block + tl.arange(0, block)
    inside, end = lanes < size, tl.load(starts + tree + 1)
    for back in range(end - tl.load(starts + tree)):
        function, left, right, result = _line(program, end - 1 - back, size, lanes)
        a, y = tl.load(values + left, inside), tl.load(values + result, inside)
        g = tl.load(gradients + result, inside)
        if function == 0:
            _accumulate(gradients + right, g, inside)
        elif function == 1:
            _accumulate(gradients + right, g * a, inside)
            g *= tl.load(values + right, inside)
        elif function == 2:
            g *= 1 - y * y
        elif function == 3:
            g *= y * (1 - y)
        elif function == 4:
            g = tl.where(a > 0, g, 0.0)
        elif function == 5:
            g *= tl.cos(a)
        else:
            g = -g
        _accumulate(gradients + left, g, inside)


def _launch(kernel: Any, *arguments: Tensor) -> None:
    size, trees = arguments[0][0].numel(), len(arguments[-1]) - 1
    kernel[trees, triton.cdiv(size, BLOCK)](*arguments, size, BLOCK, num_warps=2, num_stages=1)


class Interpret(torch.autograd.Function):
    """The `wanted` rows of the leaves and the results that follow them."""

    @staticmethod
    def forward(
        ctx: Any, leaves: Tensor, program: Tensor, starts: Tensor, wanted: Tensor
    ) -> Tensor:
        values = leaves.new_empty(len(leaves) + len(program), *leaves.shape[1:])
        values[: len(leaves)] = leaves
        _launch(_forward, values, program, starts)
        ctx.save_for_backward(values, program, starts, wanted)
        return values.index_select(0, wanted)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, program, starts, wanted = ctx.saved_tensors
        gradients = torch.zeros_like(values).index_add_(0, wanted, gradient)
        _launch(_backward, values, gradients, program, starts)
        return gradients[: len(values) - len(program)], None, None, None
