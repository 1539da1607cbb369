"""The output row of a new class."""

import torch
from torch import Tensor

from .statistics import Statistics


def solve_row(
    features: Tensor, old: Statistics, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    mean, centre = features.mean(0), old.means.mean(0)
    total = old.covariance + old.means.T.cov(correction=0)
    row = torch.linalg.solve(
        total + 0.1 * total.diag().mean() * torch.eye(len(mean)), mean - centre
    )
    return row, -row @ (mean + centre) / 2
