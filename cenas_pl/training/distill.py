"""Distillation: a teacher labels augmented views once, and each student sees them at its size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.examples import Examples, Tensors
from datamodules.images.images import Images
from datamodules.images.input import Input

from ..config import Recipe
from ..models.base import ImageNetwork
from .augment import draw_moves, move, oversampled
from .balance import Rebalancing
from .scoring import batch_size

UNLABELLED = -1
DRAWN_BYTES = 640 * 2**20
LIKELIEST = 16
"""A view keeps the shares of so many classes, and the others split what is left evenly."""
EMBEDDING_WEIGHT = 2.0
"""Of the squared error in the teacher's embeddings, whose mean square length is 1."""


@dataclass(frozen=True, eq=False)
class Views(Examples):
    """Each view blends two moved images. It is kept as those numbers, and drawn when it is taken.

    Its target is a probability for each class, followed by the teacher's embedding, if any.
    """

    images: Images
    input: Input
    recipe: Recipe
    """What the moves were drawn from."""
    classes: int
    pairs: Tensor
    moves: Tensor
    blend: Tensor
    """The second image's share."""
    likeliest: Tensor
    shares: Tensor
    rest: Tensor
    """What every class gets on top of `shares`."""
    embeddings: Tensor

    def __len__(self) -> int:
        return len(self.pairs)

    def take(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        indices = indices.to(self.pairs.device)
        pairs, moves, blend = self.pairs[indices], self.moves[indices], self.blend[indices]
        x = move(self.images.take(pairs[:, 0])[0], moves[:, 0], self.input)
        # On a GPU, finding the blended views would cost more than blending them all.
        blended = blend.nonzero()[:, 0] if x.is_cpu else slice(None)
        if len(others := pairs[blended, 1]):
            second = move(self.images.take(others)[0], moves[blended, 1], self.input)
            x[blended] = blended_images(x[blended], second, blend[blended])
        return x, torch.cat([self.probabilities(indices), self.embeddings[indices]], 1)

    def probabilities(self, indices: Tensor | slice = slice(None)) -> Tensor:
        even = self.rest[indices].repeat(1, self.classes)
        return even.scatter_add_(1, self.likeliest[indices], self.shares[indices])

    def to(self, device: torch.device) -> Self:
        return replace(self._each(lambda tensor: tensor.to(device)), images=self.images.to(device))

    def drawn(self) -> Examples:
        """The same examples, drawn once and for all if they are small enough."""
        first = self.take(torch.zeros(1, dtype=torch.long))
        if len(self) * sum(part.nbytes for part in first) > DRAWN_BYTES:
            return self
        x = first[0].new_empty(len(self), *self.input.shape).permute(0, 3, 1, 2)
        targets = first[1].new_empty(len(self), first[1].shape[1])
        step = batch_size(self, x.device)
        for number, batch in enumerate(self.batches(step)):
            rows = slice(number * step, (number + 1) * step)
            x[rows], targets[rows] = batch
        return Tensors(x, targets)

    def resized(self, input: Input) -> Self:
        """The same views for a network of another input."""
        return replace(
            self, images=self.images.resized(oversampled(input, self.recipe)), input=input
        )

    def where(self, chosen: Tensor | slice) -> Self:
        return self._each(lambda tensor: tensor[chosen])

    def joined(self, others: Self) -> Self:
        """Both must be views of the same images, labelled alike."""
        names = [name for name, value in vars(self).items() if isinstance(value, Tensor)]
        both: Any = {n: torch.cat([getattr(self, n), getattr(others, n)]) for n in names}
        return replace(self, **both)

    def labelled(self, parts: Sequence[tuple[Tensor, Tensor]]) -> Self:
        """The first views, with the `soft_labels` of their batches as targets."""
        shares, likeliest = (torch.cat(each).cpu() for each in zip(*parts, strict=True))
        rest = (1 - shares.sum(1, keepdim=True)).clamp_min(0) / max(1, self.classes - LIKELIEST)
        views = self.where(slice(len(shares)))
        return replace(views, likeliest=likeliest, shares=shares - rest, rest=rest)

    def _each(self, change: Callable[[Tensor], Tensor]) -> Self:
        tensors: Any = {k: change(v) for k, v in vars(self).items() if isinstance(v, Tensor)}
        return replace(self, **tensors)


def blended_images(first: Tensor, second: Tensor, shares: Tensor) -> Tensor:
    """Mixup of uint8 images, with these shares of the second."""
    return first.float().lerp_(second.float(), shares.view(-1, 1, 1, 1)).round_().byte()


def draw_blends(count: int, mix: float, device: torch.device | None = None) -> Tensor:
    """The second image's share of each view. `mix` of them have one."""
    sizes, lots = torch.rand(2, count, device=device)
    return 0.5 * sizes * (lots < mix)


def spread(images: Images, among: Tensor, count: int) -> Tensor:
    """`count` indices within a mask, as evenly over its classes and their images as can be."""
    indices = among.nonzero()[:, 0]
    if not len(indices):
        return indices
    picks = torch.randperm(len(indices))[torch.arange(count) % len(indices)]
    rebalancing = Rebalancing.of(images.labels[indices] - UNLABELLED)
    return indices[rebalancing(picks) if rebalancing else picks]


def draw_views(images: Images, shown: Tensor, classes: int, recipe: Recipe, mix: float) -> Views:
    """A view for each index in `shown`, some blended with another of them.

    The targets are the true labels: none for an `UNLABELLED` image, and a blend's in proportion.
    """
    count = len(shown)
    blend = draw_blends(count, mix)
    pairs = torch.stack([shown, torch.where(blend > 0, shown[torch.randperm(count)], shown)], 1)
    labels = images.labels[pairs]
    shares = torch.stack([1 - blend, blend], 1) * (labels != UNLABELLED)
    moves = torch.stack([draw_moves(count, recipe) for _ in range(2)], 1)
    targets = labels.clamp_min(0), shares, torch.zeros(count, 1), torch.zeros(count, 0)
    return Views(images, images.input, recipe, classes, pairs, moves, blend, *targets)


def soft_labels(truth: Tensor, logits: Tensor, weight: float) -> tuple[Tensor, Tensor]:
    """The likeliest classes' shares and numbers. The teacher has `weight` of each label, and all
    that the truth leaves open."""
    truth = (1 - weight) * truth
    targets = truth + (1 - truth.sum(1, keepdim=True)) * logits.float().softmax(1)
    return targets.topk(min(LIKELIEST, targets.shape[1]))


class Student(nn.Module):
    """A classifier that, in training only, also predicts the teacher's embedding."""

    def __init__(self, network: ImageNetwork, dimensions: int) -> None:
        super().__init__()
        self.network, self.architecture = network, network.architecture
        self.projection = nn.Linear(network.head.in_features, dimensions)

    def forward(self, images: Tensor) -> Tensor:
        features = self.network.embed(images)
        return torch.cat([self.network.head(features), self.projection(features)], 1)


@dataclass(frozen=True)
class DistillationLoss:
    """For a `Student`. A target whose embedding is all zeros has none."""

    classes: int

    def __call__(self, outputs: Tensor, targets: Tensor, recipe: Recipe) -> Tensor:
        logits, guess = outputs.float().tensor_split([self.classes], 1)
        probabilities, embedding = targets.tensor_split([self.classes], 1)
        known = embedding.any(1)
        error = ((guess - embedding).square().sum(1) * known).sum() / known.sum().clamp_min(1)
        return F.cross_entropy(logits, probabilities) + EMBEDDING_WEIGHT * error
