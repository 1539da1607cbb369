"""Predicting the loss at the end of a learning curve from its start."""

from dataclasses import dataclass
from typing import Self

import numpy as np

FEWEST_CURVES = 6
KEPT = 0.8
"""The share of curves, those that start best, that it learns from. The others only mislead."""
RIDGE = 1.0


@dataclass(frozen=True)
class CurvePredictor:
    """Ridge regression of how much further the loss will fall.

    A start is a row of the validation loss halfway, that at the stop, and the node's projections.
    """

    lowest: np.ndarray
    highest: np.ndarray
    """It does not extrapolate past these features."""
    slopes: np.ndarray
    offset: float

    @classmethod
    def fit(cls, starts: np.ndarray, ends: np.ndarray) -> Self | None:
        """None if too few of the curves are finite."""
        finite = np.isfinite(starts).all(1) & np.isfinite(ends)
        if finite.sum() < FEWEST_CURVES:
            return None
        kept = finite & (starts[:, 1] <= np.quantile(starts[finite, 1], KEPT))
        features, falls = _features(starts[kept]), starts[kept, 1] - ends[kept]
        spreads = features.std(0) + 1e-9
        x = (features - features.mean(0)) / spreads
        slopes = np.linalg.solve(x.T @ x + RIDGE * np.eye(x.shape[1]), x.T @ falls) / spreads
        offset = float(falls.mean() - features.mean(0) @ slopes)
        return cls(features.min(0), features.max(0), slopes, offset)

    def __call__(self, starts: np.ndarray) -> np.ndarray:
        features = _features(starts).clip(self.lowest, self.highest)
        return starts[:, 1] - features @ self.slopes - self.offset


def _features(starts: np.ndarray) -> np.ndarray:
    halfway, last, projections = starts.T
    return np.stack([last, halfway - last, projections], 1)
