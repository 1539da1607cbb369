"""Class-balanced sampling."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from .scoring import balanced


@dataclass(frozen=True, eq=False)
class Rebalancing:
    """Swaps some examples of common classes for ones of rare classes, until all are as likely.

    An epoch keeps its length, and a set that is balanced already keeps its order.
    """

    weights: Tensor
    shortfall: Tensor
    """Cumulative: how much more often than once in an epoch each example is due."""

    @classmethod
    def of(cls, labels: Tensor) -> Self | None:
        """None if the classes are of one size."""
        if len(labels.unique(return_counts=True)[1].unique()) < 2:
            return None
        weights = balanced(labels).double()
        return cls(weights, (weights - 1).clamp_min(0).cumsum(0))

    def __call__(self, indices: Tensor) -> Tensor:
        indices = indices.cpu()
        luck, lots = torch.rand(2, len(indices), dtype=torch.double)
        rare = torch.searchsorted(self.shortfall, lots * self.shortfall[-1], right=True)
        return torch.where(luck < self.weights[indices], indices, rare)
