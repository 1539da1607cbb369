"""Shifts and flips for whole batches, on the device."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from datamodules.examples import Examples

from ..config import Recipe


def draw_moves(count: int, recipe: Recipe, device: torch.device | None = None) -> Tensor:
    """For each image: a shift down and right as shares of the side, and 1 to mirror it."""
    moves = torch.rand(count, 3, device=device)
    moves[:, :2] = (2 * moves[:, :2] - 1) * recipe.shift
    moves[:, 2] = moves[:, 2].round() * recipe.flip
    return moves


def move(images: Tensor, moves: Tensor) -> Tensor:
    """Shift by whole pixels, repeating the edge, and mirror. The result is channels-last."""
    count, channels, size, _ = images.shape
    pixels = torch.arange(size, device=images.device)
    shifted = (pixels - (moves[:, :2, None] * size).round().long()).clamp_(0, size - 1)
    rows, columns = shifted.unbind(1)
    columns = torch.where(moves[:, 2:] > 0, size - 1 - columns, columns)
    sources = (rows[:, :, None] * size + columns[:, None, :]).view(count, size * size, 1)
    moved = images.permute(0, 2, 3, 1).flatten(1, 2).gather(1, sources.expand(-1, -1, channels))
    return moved.view(count, size, size, channels).permute(0, 3, 1, 2)


@dataclass(frozen=True, eq=False)
class Augmented(Examples):
    """Images moved anew at every take."""

    images: Examples
    recipe: Recipe

    def __len__(self) -> int:
        return len(self.images)

    def take(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        x, y = self.images.take(indices)
        if self.recipe.shift or self.recipe.flip:
            x = move(x, draw_moves(len(x), self.recipe, x.device))
        return x, y

    def to(self, device: torch.device) -> Self:
        return replace(self, images=self.images.to(device))
