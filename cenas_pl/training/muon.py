"""Muon (Jordan et al., 2024) for convolutions. PyTorch's takes only matrices, in bfloat16."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer

MOMENTUM = 0.9
ITERATIONS = 5
QUINTIC = 3.4445, -4.775, 2.0315
"""The published coefficients, under which singular values soon lie between about 0.7 and 1.2."""
UPDATE_RMS = 0.33
"""Of an update at a rate of 1, so that the rates that suit AdamW suit Muon too."""
FEWEST_INPUTS = 4
"""Kernels that read fewer channels are depthwise or read the image."""


class Muon(Optimizer):
    """Full convolutions move along their orthogonalised momentum, and `adamw` moves the rest."""

    def __init__(self, adamw: AdamW) -> None:
        super().__init__(adamw.param_groups, {})
        self.adamw, self.state = adamw, adamw.state

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for kernels in group["params"]:
                full = kernels.ndim == 4 and kernels.shape[1] >= FEWEST_INPUTS
                if full and kernels.grad is not None:
                    self._move(kernels, kernels.grad, group["lr"], group["weight_decay"])
                    kernels.grad = None
        self.adamw.step()
        return loss

    def _move(self, kernels: Tensor, gradient: Tensor, rate: float | Tensor, decay: float) -> None:
        if not (state := self.state[kernels]):
            state["momentum"] = torch.zeros_like(kernels)
        ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
        ahead, last = ahead.permute(0, 2, 3, 1), kernels.permute(0, 2, 3, 1)
        update = orthogonalised(ahead.flatten(1))
        size = UPDATE_RMS * max(update.shape) ** 0.5
        last.sub_(rate * (size * update.reshape(last.shape)).add_(last, alpha=decay))


def orthogonalised(matrix: Tensor) -> Tensor:
    """With its singular values taken to about 1, by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = QUINTIC
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
