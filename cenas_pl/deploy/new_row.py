"""The output row of a new class, from its features and Gaussian stand-ins for the old classes."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from torch import Tensor

from .statistics import Statistics

STAND_INS = 4000
STEPS = 30
SHRINKAGE = 0.2
DECAY = 0.05
LEAN = 2.0
"""Added to the fitted bias, since unseen images of the class score below the fitted ones."""
SPREAD = 1.5
"""Unseen images of the old classes scatter about this much wider than their Gaussians."""
TAKEN = 0.017
"""The share of them that a class of 20 examples may take: more with more, less among many."""


def solve_row(
    features: Tensor, old: Statistics, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """The row and bias of an output that beats the old ones, `weight` and `bias`, on `features`."""
    generator = torch.Generator().manual_seed(0)
    means = old.means[torch.linspace(0, len(old.means) - 1e-2, STAND_INS).long()]
    noise = torch.randn(2, *means.shape, generator=generator) @ _root(old.covariance, 1e-3).T

    # The fit is in coordinates where the old classes are round, so that one decay suits all.
    points, centre = torch.cat([means + noise[0], features]), old.means.mean(0)
    root = _root(old.covariance, SHRINKAGE)
    whitened = torch.linalg.solve_triangular(root.T, points - centre, upper=True, left=False)
    row, shift = _logistic(whitened, F.linear(points, weight, bias).logsumexp(1))
    row = torch.linalg.solve_triangular(root.T, row[:, None], upper=True)[:, 0]

    unseen = means + SPREAD * noise[1]
    taken = TAKEN * min(len(features) / 20, 10) ** 0.25 * min(1, 10 / len(old.means))
    most = (F.linear(unseen, weight, bias).amax(1) - unseen @ row).quantile(taken)
    return row, torch.minimum(shift - centre @ row + LEAN, most)


def _logistic(points: Tensor, rivals: Tensor) -> tuple[Tensor, Tensor]:
    """A row and bias that lose to `rivals` on the stand-ins, which come first, and win after."""

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        row, shift = torch.from_numpy(values).float().tensor_split([-1])
        old, new = (points @ row + shift - rivals).tensor_split([STAND_INS])
        value = F.softplus(old).mean() + F.softplus(-new).mean() + DECAY * row @ row
        slopes = torch.cat([old.sigmoid() / len(old), -(-new).sigmoid() / len(new)])
        gradient = torch.cat([slopes @ points + 2 * DECAY * row, slopes.sum()[None]])
        return float(value), gradient.double().numpy()

    # PyTorch's optimisers take seconds to import on first use.
    start = np.zeros(points.shape[1] + 1)
    found = minimize(loss, start, method="L-BFGS-B", jac=True, options={"maxiter": STEPS})
    values = torch.from_numpy(found.x).float()
    return values[:-1], values[-1]


def _root(covariance: Tensor, shrinkage: float) -> Tensor:
    variances = covariance.diag().double()
    ridge = shrinkage * (variances + 0.01 * variances.mean() + 1e-8)
    return torch.linalg.cholesky(covariance.double() + ridge.diag()).float()
