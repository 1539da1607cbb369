"""Distillation: a teacher labels augmented views once, and each student sees them at its size."""

import time
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.examples import Examples
from datamodules.images import Images

from ..config.schema import Distill, Recipe
from .augment import draw_moves, move
from .devices import TrainerOptions, autocast
from .scoring import Scorer, batch_size

UNLABELLED = -1


@dataclass(frozen=True, eq=False)
class Views(Examples):
    """Each view blends two moved images. It is kept as that recipe, and drawn when it is taken."""

    images: Images
    pairs: Tensor
    moves: Tensor
    blend: Tensor
    """The second image's share."""
    targets: Tensor

    def __len__(self) -> int:
        return len(self.pairs)

    def take(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        indices = indices.to(self.pairs.device)
        pairs, moves, blend = self.pairs[indices], self.moves[indices], self.blend[indices]
        x = move(self.images.take(pairs[:, 0])[0], moves[:, 0])
        # On a GPU, finding the blended views would cost more than blending them all.
        blended = blend.nonzero()[:, 0] if x.is_cpu else slice(None)
        second = move(self.images.take(pairs[blended, 1])[0], moves[blended, 1])
        mixed = x[blended].float().lerp_(second.float(), blend[blended].view(-1, 1, 1, 1))
        x[blended] = mixed.round_().byte()
        return x, self.targets[indices].float()

    def to(self, device: torch.device) -> Self:
        tensors = (self.pairs, self.moves, self.blend, self.targets)
        return type(self)(self.images.to(device), *(tensor.to(device) for tensor in tensors))

    def resized(self, size: int) -> Self:
        return replace(self, images=self.images.resized(size))

    def where(self, chosen: Tensor | slice) -> Self:
        tensors = (self.pairs, self.moves, self.blend, self.targets)
        return type(self)(self.images, *(tensor[chosen] for tensor in tensors))

    def without(self, hidden: Tensor) -> Self:
        """The views that show none of the images in this mask."""
        return self.where(~hidden[self.pairs].any(1))


def draw_views(images: Images, classes: int, settings: Distill, recipe: Recipe) -> Views:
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
    targets = torch.zeros(count, classes, dtype=torch.half)
    targets.scatter_add_(1, labels.clamp_min(0), shares.half())
    return Views(images, pairs, draw_moves(2 * count, recipe).view(count, 2, 3), blend, targets)


def _evenly(mask: Tensor, count: int) -> Tensor:
    indices = mask.nonzero()[:, 0]
    return indices[torch.randperm(len(indices))][torch.arange(count) % max(1, len(indices))]


def teach(
    views: Views,
    teacher: nn.Module,
    settings: Distill,
    trainer: TrainerOptions,
    seconds: float | None = None,
) -> Views:
    """The views with the teacher's soft labels mixed in; fewer of them if time runs out."""
    deadline = None if seconds is None else time.monotonic() + seconds

    def batches(device: torch.device):  # type: ignore[no-untyped-def]
        for batch in views.to(device).batches(batch_size(views, device)):
            yield batch
            if deadline is not None and time.monotonic() > deadline:
                return

    def label(batch: tuple[Tensor, Tensor]) -> Tensor:
        x, truth = batch
        with autocast(x.device, teacher):
            soft = F.softmax(teacher(x).float(), 1)
        truth = (1 - settings.weight) * truth
        return (truth + (1 - truth.sum(1, keepdim=True)) * soft).half()

    targets = torch.cat(Scorer(teacher, label, batches).run(trainer)).cpu()
    return replace(views.where(slice(len(targets))), targets=targets)
