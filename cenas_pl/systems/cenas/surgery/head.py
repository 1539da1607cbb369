"""Heads that need no training: the paper's mapping, and class-balanced ridge regression."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ....training.scoring import balancing_weights

RIDGE = 0.5
PRIOR_WEIGHT = 0.3


def class_mapping(source_logits: Tensor, labels: Tensor, classes: int) -> Tensor:
    """[target, source]: the mean softmax of the source's outputs over each target class."""
    members = F.one_hot(labels, classes).T.float()
    return members @ source_logits.softmax(1) / members.sum(1, keepdim=True).clamp_min(1)


def solve_positive(matrix: Tensor, wanted: Tensor) -> Tensor:
    """For a positive definite matrix, without the checks that would make a GPU wait."""
    lower = torch.linalg.cholesky_ex(matrix).L
    half = torch.linalg.solve_triangular(lower, wanted, upper=False)
    return torch.linalg.solve_triangular(lower.T, half, upper=True)


@dataclass(frozen=True)
class Ridge:
    weight: Tensor
    bias: Tensor
    held_out: Tensor
    """Each example's logits from a fit without it."""


def solve_head(
    features: Tensor, labels: Tensor, classes: int, prior: Tensor | None = None
) -> Ridge:
    """Logits at the temperature that suits the held-out predictions.

    `prior` is the weight of a head that may already be good. Its directions are shrunk less.
    """
    count, width = features.shape
    weights = balancing_weights(labels)[:, None]
    mean = (weights * features).mean(0)
    spread = features.std(0).nan_to_num()
    basis = torch.diag(1 / ((spread + 0.5 * spread.mean() + 1e-8) * width**0.5))
    centred = features - mean
    x = centred * basis.diagonal()
    if prior is not None:
        directions = (prior - prior.mean(0)).T
        directions = (
            PRIOR_WEIGHT
            * directions
            / ((centred @ directions).square().sum(1).mean().sqrt() + 1e-8)
        )
        basis, x = torch.cat([basis, directions], 1), torch.cat([x, centred @ directions], 1)
    targets = F.one_hot(labels, classes).float()
    base = (weights * targets).mean(0)

    gram = x.T @ (weights * x)
    gram.diagonal().add_(RIDGE * min(1.0, width / count))
    solved = solve_positive(gram, x.T)
    coefficients = solved @ (weights * (targets - base))
    leverage = weights * ((x * solved.T).sum(1, keepdim=True) + 1 / count)
    held_out = targets - (targets - base - x @ coefficients) / (1 - leverage).clamp_min(1e-4)

    scales = torch.logspace(0, 2, 21).to(features.device)  # MPS has no logspace.
    losses = torch.stack([F.cross_entropy(s * held_out, labels, reduction="none") for s in scales])
    scale = scales[(losses @ weights).argmin()]
    weight = scale * (basis @ coefficients).T
    return Ridge(weight, scale * base - weight @ mean, scale * held_out)
