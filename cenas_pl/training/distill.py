"""Distillation: a teacher labels augmented views once, and each student sees them at its size."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.examples import Examples, Tensors
from datamodules.images.images import Images
from datamodules.images.input import Input

from ..config import Recipe
from .augment import MIRROR, draw_moves, movable, move
from .devices import TrainerOptions, autocast
from .scoring import Inference, batch_size

UNLABELLED = -1
DRAWN_BYTES = 640 * 2**20
LIKELIEST = 16
"""A view keeps the shares of so many classes, and the others split what is left evenly."""


class ViewSettings(Protocol):
    """The settings that distillation needs, as in the config's `distill` section."""

    views: int
    mix: float
    replay: float
    weight: float


@dataclass(frozen=True, eq=False)
class Views(Examples):
    """Each view blends two moved images. It is kept as that recipe, and drawn when it is taken."""

    images: Images
    input: Input
    classes: int
    pairs: Tensor
    moves: Tensor
    blend: Tensor
    """The second image's share."""
    likeliest: Tensor
    shares: Tensor
    rest: Tensor
    """What every class gets on top of `shares`."""

    def __len__(self) -> int:
        return len(self.pairs)

    def take(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        indices = indices.to(self.pairs.device)
        pairs, moves, blend = self.pairs[indices], self.moves[indices], self.blend[indices]
        x = move(self.images.take(pairs[:, 0])[0], moves[:, 0], self.input)
        # On a GPU, finding the blended views would cost more than blending them all.
        blended = blend.nonzero()[:, 0] if x.is_cpu else slice(None)
        second = move(self.images.take(pairs[blended, 1])[0], moves[blended, 1], self.input)
        mixed = x[blended].float().lerp_(second.float(), blend[blended].view(-1, 1, 1, 1))
        x[blended] = mixed.round_().byte()
        targets = self.rest[indices].repeat(1, self.classes)
        return x, targets.scatter_add_(1, self.likeliest[indices], self.shares[indices])

    def to(self, device: torch.device) -> Self:
        return replace(self._each(lambda tensor: tensor.to(device)), images=self.images.to(device))

    def drawn(self) -> Examples:
        """The same examples, drawn once and for all if they are small enough."""
        first = self.take(torch.zeros(1, dtype=torch.long))
        if len(self) * sum(part.nbytes for part in first) > DRAWN_BYTES:
            return self
        x = first[0].new_empty(len(self), *self.input.shape).permute(0, 3, 1, 2)
        targets, step = first[1].new_empty(len(self), self.classes), batch_size(self, x.device)
        for number, batch in enumerate(self.batches(step)):
            rows = slice(number * step, (number + 1) * step)
            x[rows], targets[rows] = batch
        return Tensors(x, targets)

    def resized(self, input: Input) -> Self:
        distorted = self.moves.shape[2] > MIRROR.stop
        return replace(self, images=movable(self.images, input, distorted), input=input)

    def where(self, chosen: Tensor | slice) -> Self:
        return self._each(lambda tensor: tensor[chosen])

    def without(self, hidden: Tensor) -> Self:
        """The views that show none of the images in this mask."""
        return self.where(~hidden[self.pairs].any(1))

    def _each(self, change: Callable[[Tensor], Tensor]) -> Self:
        tensors: Any = {k: change(v) for k, v in vars(self).items() if isinstance(v, Tensor)}
        return replace(self, **tensors)


def draw_views(images: Images, classes: int, settings: ViewSettings, recipe: Recipe) -> Views:
    """With true labels as targets: none for an `UNLABELLED` image, and a blend's in proportion."""
    known, unknown = ((images.labels != UNLABELLED) == flag for flag in (True, False))
    count = max(settings.views, 2 * int(known.sum()))
    replayed = round(count * settings.replay) if unknown.any() else 0
    first = torch.cat([_evenly(known, count - replayed), _evenly(unknown, replayed)])
    first = first[torch.randperm(count)]
    blend = 0.5 * torch.rand(count) * (torch.rand(count) < settings.mix)
    pairs = torch.stack([first, torch.where(blend > 0, first[torch.randperm(count)], first)], 1)
    labels = images.labels[pairs]
    shares = torch.stack([1 - blend, blend], 1) * (labels != UNLABELLED)
    moves, rest = draw_moves(2 * count, recipe).view(count, 2, -1), torch.zeros(count, 1)
    return Views(
        images, images.input, classes, pairs, moves, blend, labels.clamp_min(0), shares, rest
    )


def _evenly(mask: Tensor, count: int) -> Tensor:
    indices = mask.nonzero()[:, 0]
    return indices[torch.randperm(len(indices))][torch.arange(count) % max(1, len(indices))]


def teach(
    views: Views,
    teacher: nn.Module,
    settings: ViewSettings,
    trainer: TrainerOptions,
    seconds: float | None = None,
) -> Views:
    """The views with the teacher's soft labels mixed in; fewer of them if time runs out."""
    deadline = None if seconds is None else time.monotonic() + seconds

    def batches(device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        for batch in views.to(device).batches(batch_size(views, device)):
            yield batch
            if deadline is not None and time.monotonic() > deadline:
                return

    def label(batch: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        x, truth = batch
        with autocast(x.device, small=None):
            soft = F.softmax(teacher(x).float(), 1)
        truth = (1 - settings.weight) * truth
        targets = truth + (1 - truth.sum(1, keepdim=True)) * soft
        return targets.topk(min(LIKELIEST, views.classes))

    labelled = zip(*Inference(teacher, label, batches).run(trainer), strict=True)
    shares, likeliest = (torch.cat(parts).cpu() for parts in labelled)
    rest = (1 - shares.sum(1, keepdim=True)).clamp_min(0) / max(1, views.classes - LIKELIEST)
    views = views.where(slice(len(shares)))
    return replace(views, likeliest=likeliest, shares=shares - rest, rest=rest)
