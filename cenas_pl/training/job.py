"""One network to train, and the batches that it sees."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.examples import Examples

from ..config import Recipe
from ..files import derive_seed
from .distill import Views

BLOCK_VALUES = 1 << 24
BLOCK_STEPS = 100

Loss = Callable[[Tensor, Tensor, Recipe], Tensor]


def cross_entropy(logits: Tensor, targets: Tensor, recipe: Recipe) -> Tensor:
    """For class numbers, which are smoothed, or for a teacher's probabilities, which are not."""
    smoothing = 0.0 if targets.is_floating_point() else recipe.label_smoothing
    return F.cross_entropy(logits.float(), targets, label_smoothing=smoothing)


@dataclass
class Job:
    """It pickles, so that another process or machine can do it."""

    network: nn.Module
    examples: Examples
    recipe: Recipe
    seed: int = 0
    loss: Loss = cross_entropy
    share: float = 1.0
    """Train for this share of the recipe's steps."""
    epoch: int | None = None
    """Examples in one epoch, where that is not all of `examples`."""
    frozen_norms: bool = False
    """Leave batch norms' statistics as they are."""
    capturable: bool = True
    """Whether the step has fixed shapes and no host syncs, as a CUDA graph needs."""
    seconds: float | None = None
    """Hurry the schedule so that it ends within this time."""
    least_steps: int = 1
    """However hurried, it takes this many."""
    checkpoint: Path | None = None
    """Progress is kept here, and a finished job is not done again."""

    @property
    def batch_size(self) -> int:
        return max(2, min(self.recipe.batch_size, len(self.examples)))

    @property
    def steps(self) -> int:
        if not self.recipe.epochs:
            return 0
        steps = self.recipe.epochs * (self.epoch or len(self.examples)) / self.batch_size
        return math.ceil(self.share * max(steps, self.recipe.min_steps))

    def among_others(self, steps: int) -> "Job":
        """Exactly `steps` steps for a population, whose members clipping would tie together."""
        recipe = replace(self.recipe, epochs=1, min_steps=steps, max_gradient_norm=None)
        return replace(self, recipe=recipe, epoch=1)

    def blocks(
        self, first: int = 0, rank: int = 0, ranks: int = 1
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """[steps, batch, ...] from step `first` on. Each depends on the seed and its step alone."""
        values = self.examples.take(torch.zeros(1, dtype=torch.long))[0].numel() * self.batch_size
        length = max(1, min(BLOCK_VALUES // values, BLOCK_STEPS, self.steps // 20))
        examples, order = self.examples, _Shuffles(len(self.examples), self.seed)
        if isinstance(examples, Views) and self.steps * self.batch_size > 2 * ranks * len(examples):
            examples = examples.drawn()
        for step in range(first, self.steps, length):
            end = min(step + length, self.steps)
            indices = order.between(step * self.batch_size, end * self.batch_size)
            indices = indices.view(end - step, -1)[:, rank::ranks]
            _reseed(derive_seed(self.seed, step, rank))
            x, y = examples.take(indices.flatten())
            yield x.unflatten(0, indices.shape), y.unflatten(0, indices.shape)


def _reseed(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


class _Shuffles:
    """An endless chain of permutations, so that every batch is full."""

    def __init__(self, count: int, seed: int) -> None:
        self.count, self.seed = count, seed
        self.drawn: dict[int, Tensor] = {}

    def between(self, start: int, stop: int) -> Tensor:
        epochs = range(start // self.count, (stop - 1) // self.count + 1)
        self.drawn = {e: self.drawn[e] if e in self.drawn else self._draw(e) for e in epochs}
        offset = start % self.count
        return torch.cat(list(self.drawn.values()))[offset : offset + stop - start]

    def _draw(self, epoch: int) -> Tensor:
        generator = torch.Generator().manual_seed(derive_seed(self.seed, "epoch", epoch))
        return torch.randperm(self.count, generator=generator)
