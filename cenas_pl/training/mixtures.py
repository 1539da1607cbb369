"""Batches made of several kinds of example, with soft targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.examples import Examples

from .distill import blended_images, draw_blends

GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class Mixup(Examples):
    """Labelled images with smoothed probabilities as targets, `mix` of them blended in pairs."""

    images: Examples
    classes: int
    smoothing: float
    mix: float

    def __len__(self) -> int:
        return len(self.images)

    def take(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        x, labels = self.images.take(indices)
        y = F.one_hot(labels, self.classes) * (1 - self.smoothing) + self.smoothing / self.classes
        if self.mix:
            shares = draw_blends(len(x), self.mix, x.device)
            chosen = shares.nonzero()[:, 0]
            x[chosen] = blended_images(x[chosen], x[chosen - 1], shares[chosen])
            y = y.lerp(y.roll(1, 0), shares[:, None])
        return x, y

    def to(self, device: torch.device) -> Self:
        return replace(self, images=self.images.to(device))


@dataclass(frozen=True, eq=False)
class Mixture(Examples):
    """Every stretch of a take holds each part in proportion to its share.

    The first part goes by the indices, and the others are sampled. Targets end in zeros where
    they are shorter than another part's.
    """

    parts: Sequence[Examples]
    shares: Sequence[float]

    def __len__(self) -> int:
        return len(self.parts[0])

    def take(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        bounds = torch.tensor(self.shares).cumsum(0)[:-1] / sum(self.shares)
        owners = torch.bucketize((torch.arange(len(indices)) * GOLDEN + torch.rand(())) % 1, bounds)
        places = [(owners == number).nonzero()[:, 0] for number in range(len(self.parts))]
        taken = [
            part.take(torch.randint(len(part), own.shape) if number else indices[own])
            for number, (part, own) in enumerate(zip(self.parts, places, strict=True))
        ]
        order, width = torch.cat(places).argsort(), max(y.shape[1] for _, y in taken)
        pixels = torch.cat([x.permute(0, 2, 3, 1) for x, _ in taken])[order]
        targets = torch.cat([F.pad(y, (0, width - y.shape[1])) for _, y in taken])[order]
        return pixels.permute(0, 3, 1, 2), targets

    def to(self, device: torch.device) -> Self:
        return replace(self, parts=[part.to(device) for part in self.parts])
