"""Examples that are fetched a whole batch at a time, on the device that trains on them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils.data import DataLoader


class Examples(ABC):
    """Inputs and targets by index."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """The inputs and targets at `indices`, a vector on any device, on this set's device."""

    @abstractmethod
    def to(self, device: torch.device) -> Self:
        """The same examples, delivered on `device`."""

    def batches(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Every example once, in order."""
        return map(self.take, torch.arange(len(self)).split(size))

    def loader(self, size: int, **options: Any) -> DataLoader:
        """For use with any Lightning Trainer."""
        indices: Any = range(len(self))
        return DataLoader(indices, size, collate_fn=self._collate, **options)

    def _collate(self, indices: list[int]) -> tuple[Tensor, Tensor]:
        return self.take(torch.tensor(indices))


@dataclass(frozen=True, eq=False)
class Tensors(Examples):
    """Examples held in memory."""

    x: Tensor
    y: Tensor

    def __len__(self) -> int:
        return len(self.x)

    def take(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        indices = indices.to(self.x.device)
        return self.x[indices], self.y[indices]

    def to(self, device: torch.device) -> Self:
        return type(self)(self.x.to(device), self.y.to(device))
