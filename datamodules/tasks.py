"""Several sets of examples, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from .examples import Examples


@dataclass(frozen=True, eq=False)
class SideBySide(Examples):
    """One example of each set, stacked as [batch, set, ...]. Shorter sets are drawn at random."""

    sets: Sequence[Examples]

    def __len__(self) -> int:
        return max(map(len, self.sets))

    def take(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        taken = [
            each.take(
                indices if len(each) == len(self) else torch.randint(len(each), indices.shape)
            )
            for each in self.sets
        ]
        inputs, targets = zip(*taken, strict=True)
        return torch.stack(inputs, 1), torch.stack(targets, 1)

    def to(self, device: torch.device) -> Self:
        return type(self)([each.to(device) for each in self.sets])
