"""Class-balanced sampling, and wider margins for rare classes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from .scoring import balancing_weights

MARGIN_SCALE, LEAST_MARGIN = 4.0, 0.2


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
        weights = balancing_weights(labels).double()
        return cls(weights, (weights - 1).clamp_min(0).cumsum(0))

    def __call__(self, indices: Tensor) -> Tensor:
        indices = indices.cpu()
        luck, lots = torch.rand(2, len(indices), dtype=torch.double)
        rare = torch.searchsorted(self.shortfall, lots * self.shortfall[-1], right=True)
        return torch.where(luck < self.weights[indices], indices, rare)


@dataclass(frozen=True, eq=False)
class WithMargins:
    """A loss under which rare classes must win by more.

    Repeating a few images only has them memorised, and new images of their class fall short. The
    margins go with the count to the power of -1/4, as in LDAM (Cao et al., 2019).
    """

    loss: Callable[[Tensor, Tensor, Any], Tensor]
    margins: Tensor
    _uploaded: dict[torch.device, Tensor] = field(default_factory=dict, init=False)

    @classmethod
    def around(cls, loss: Any, labels: Tensor, classes: int) -> Any:
        """`loss` itself where the classes are of about one size."""
        margins = MARGIN_SCALE * labels.bincount(minlength=classes).clamp_min(1) ** -0.25
        margins -= margins.min()
        return cls(loss, margins) if margins.max() > LEAST_MARGIN else loss

    def __call__(self, outputs: Tensor, targets: Tensor, recipe: Any) -> Tensor:
        if outputs.device not in self._uploaded:  # Before a CUDA graph is captured.
            padded = F.pad(self.margins, (0, outputs.shape[1] - len(self.margins)))
            self._uploaded[outputs.device] = padded.to(outputs.device)
        return self.loss(outputs - self._uploaded[outputs.device], targets, recipe)
