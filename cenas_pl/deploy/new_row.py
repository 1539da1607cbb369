"""The output row of a new class, from its features and Gaussian stand-ins for the old classes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .statistics import Statistics

STAND_INS = 4000
SHRINKAGE = 0.05
SPREAD = 1.0
DECAY = 1e-2
TAKEN = 0.02
STEPS = 30


def solve_row(
    features: Tensor, old: Statistics, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """The row and bias of an output that beats the old ones, `weight` and `bias`, on `features`.

    It is a logistic regression, and so convex, in coordinates where the old classes are round.
    """
    generator = torch.Generator().manual_seed(0)
    width = old.means.shape[1]
    centre, root = old.means.mean(0), _root(old, SHRINKAGE)

    def whitened(points: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(root.T, points - centre, upper=True, left=False)

    def around(centres: Tensor, count: int, spread: float) -> Tensor:
        chosen = torch.linspace(0, len(centres), count + 1)[:-1].long()
        return centres[chosen] + spread * torch.randn(count, width, generator=generator) @ true.T

    def rivals(points: Tensor) -> Tensor:
        return F.linear(points, weight, bias)

    true = _root(old, 1e-3)
    negatives = around(old.means, STAND_INS, 1.0)
    positives = around(features, max(len(features), STAND_INS // 4), SPREAD)
    points = torch.cat([negatives, positives])
    x, to_beat = whitened(points), rivals(points).logsumexp(1)
    row, shift = torch.zeros(width, requires_grad=True), torch.zeros((), requires_grad=True)
    optimizer = torch.optim.LBFGS([row, shift], max_iter=STEPS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        margins = x @ row + shift - to_beat
        value = F.softplus(margins[:STAND_INS]).mean() + F.softplus(-margins[STAND_INS:]).mean()
        value = value + DECAY * row.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    row = torch.linalg.solve_triangular(root.T, row.detach()[:, None], upper=True)[:, 0]
    fresh = around(old.means, STAND_INS, 1.0)
    cautious = (rivals(fresh).amax(1) - fresh @ row).quantile(TAKEN)
    return row, torch.minimum(shift.detach() - centre @ row, cautious)


def _root(old: Statistics, shrinkage: float) -> Tensor:
    variances = old.covariance.diag().double()
    ridge = shrinkage * (variances + 0.01 * variances.mean() + 1e-8)
    return torch.linalg.cholesky(old.covariance.double() + ridge.diag()).float()
