"""The output row of a new class, from its features and stand-ins for the old classes' images."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from torch import Tensor

from ..models.base import ImageNetwork
from .stand_ins import StandIns, logits_of

STEPS = 25
SHRINKAGE = 0.5
DECAY = 0.03
LEAN = 1.0
"""Added to the fitted bias, since unseen images of the class score below the fitted ones."""
MOST_LOST, MOST_LOST_HELD_OUT = 0.018, 0.028
"""The class-mean accuracy that the two kinds of stand-in may lose to the new class."""
SHARES = (1, 1 / 2, 1 / 3)
"""Of that, for the first added class, the second, and each later one."""
DOUBT, LEAST_TRUST = 70, 0.6
"""An estimate from n held-out stand-ins earns n / (n + DOUBT) of that, or at least this share."""
SHIFTS = torch.linspace(0, 8, 400) ** 2
"""What may be taken off the bias to keep to that."""


@dataclass(frozen=True)
class Row:
    weights: Tensor
    bias: Tensor
    lost: float
    """An estimate of the class-mean accuracy that the old classes lose."""


def solve_row(network: ImageNetwork, features: Tensor, old: StandIns) -> Row:
    """An output that beats the network's own on `features`, and seldom on `old`.

    It is the mean of a fit without each fold, so that each stand-in also tests a fit that has not
    seen it. Those tests cap the bias.
    """
    logits, new_logits = old.logits(network), logits_of(network, features)
    margins, fits = torch.empty(len(logits)), []
    for fold in old.folds.unique():
        tested = old.folds == fold
        others = ~tested & ~old.held_out
        fitted = old.where(others if others.any() else ~old.held_out)
        rivals = torch.cat([fitted.logits(network), new_logits]).logsumexp(1)
        weights, bias = _fit(fitted, features, rivals)
        margins[tested] = old.features[tested] @ weights + bias - logits[tested].amax(1)
        fits.append((weights, bias))

    right, shifts = logits.argmax(1) == old.labels, LEAN - SHIFTS
    share = SHARES[min(getattr(network.architecture, "added", 0), len(SHARES) - 1)]
    unseen = int(old.held_out.sum())
    share *= max(LEAST_TRUST, unseen / (unseen + DOUBT))
    kinds = {share * MOST_LOST: ~old.held_out, share * MOST_LOST_HELD_OUT: old.held_out}
    losses = {
        most: _losses(margins[rows], old.where(rows).weights * right[rows], shifts)
        for most, rows in kinds.items()
        if rows.any()
    }
    chosen = min(len(shifts) - 1, max(int((lost > most).sum()) for most, lost in losses.items()))
    weights, bias = (torch.stack(parts).mean(0) for parts in zip(*fits, strict=True))
    lost = sum(float(each[chosen]) for each in losses.values()) / len(losses)
    return Row(weights, bias + shifts[chosen], lost)


def _losses(margins: Tensor, stakes: Tensor, shifts: Tensor) -> Tensor:
    """For each shift of the margins, the stakes of those that turn positive.

    The margins are smoothed by Silverman's rule, since the tail of a few dozen is mostly luck.
    """
    width = margins.std(correction=0) * len(margins) ** -0.2 + 1e-6
    return torch.special.ndtr((margins + shifts[:, None]) / width) @ stakes


def _fit(old: StandIns, new: Tensor, rivals: Tensor) -> tuple[Tensor, Tensor]:
    """Logistic regression, in coordinates where `old` is round so that one decay suits all."""
    centre = old.features.mean(0)
    points = torch.cat([old.features, new]) - centre
    covariance = (points[: -len(new)].T @ points[: -len(new)] / len(old.labels)).double()
    variances = covariance.diag()
    ridge = SHRINKAGE * (variances + 0.01 * variances.mean() + 1e-8)
    root = torch.linalg.cholesky(covariance + ridge.diag()).float()
    whitened = torch.linalg.solve_triangular(root.T, points, upper=True, left=False)
    signs = torch.cat([torch.ones(len(old.labels)), -torch.ones(len(new))])
    shares = torch.cat([old.weights, torch.full([len(new)], 1 / len(new))])

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        row, bias = torch.from_numpy(values).float().tensor_split([-1])
        errors = signs * (whitened @ row + bias - rivals)
        slopes = shares * signs * errors.sigmoid()
        gradient = torch.cat([slopes @ whitened + 2 * DECAY * row, slopes.sum()[None]])
        return float(shares @ F.softplus(errors) + DECAY * row @ row), gradient.double().numpy()

    # PyTorch's optimisers take seconds to import on first use.
    start = np.zeros(points.shape[1] + 1)
    found = minimize(loss, start, method="L-BFGS-B", jac=True, options={"maxiter": STEPS})
    values = torch.from_numpy(found.x).float()
    row = torch.linalg.solve_triangular(root.T, values[:-1, None], upper=True)[:, 0]
    return row, values[-1] - centre @ row
