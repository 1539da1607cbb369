"""Rounding weights so that their errors cancel, as in Optimal Brain Quantization."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .ops import Op

PATCH_VALUES = 1 << 22
MOST_TAPS = 2048
DAMPING = 0.01


def compensated(op: Op, steps: Tensor, x: Tensor, noise: float) -> Tensor:
    """Whole numbers near `steps`, the op's weights, for inputs like `x` that vary by at least
    `noise`. Each is rounded in turn, and those after it make up for that as their inputs allow."""
    taps, groups = steps[0].numel(), x.shape[1] // steps.shape[1]
    if op.kind == "FULLY_CONNECTED" or taps > MOST_TAPS:  # One row from each image is too few.
        return steps.round()
    x = x[: max(1, PATCH_VALUES // (groups * taps * op.shape[0] * op.shape[1]))]
    patches = F.unfold(F.pad(x, op.pads[1] + op.pads[0]), op.window, op.dilation, 0, op.stride)
    patches = patches.transpose(0, 1).reshape(groups, taps, -1)
    patches = patches - patches.mean(2, keepdim=True)
    covariance = (patches @ patches.mT / patches.shape[2]).double()
    diagonal = covariance.diagonal(dim1=1, dim2=2)
    diagonal += DAMPING * diagonal.mean(1, keepdim=True) + noise**2
    factor = torch.linalg.cholesky(covariance.inverse(), upper=True).float()

    rows = steps.reshape(groups, -1, taps).clone()
    for tap in range(taps):
        error = rows[..., tap, None] - rows[..., tap, None].round().clamp(-127, 127)
        rows[..., tap:] -= error * (factor[:, None, tap, tap:] / factor[:, None, tap, tap, None])
    return rows.round().view(steps.shape)
