"""One network to train, and the batches that it sees."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, runtime_checkable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.examples import Examples

from ..config import Recipe
from ..files import derive_seed

BLOCK_VALUES = 1 << 24
BLOCK_STEPS = 100

Loss = Callable[[Tensor, Tensor, Recipe], Tensor]


def cross_entropy(logits: Tensor, targets: Tensor, recipe: Recipe) -> Tensor:
    """For class numbers, which are smoothed, or for a teacher's probabilities, which are not."""
    smoothing = 0.0 if targets.is_floating_point() else recipe.label_smoothing
    return F.cross_entropy(logits.float(), targets, label_smoothing=smoothing)


@runtime_checkable
class Drawable(Protocol):
    """Examples that are computed whenever they are taken, and can be computed once instead."""

    def drawn(self) -> Examples: ...


@dataclass
class Job:
    """A network with the data and recipe to train it on. It pickles, for DDP and Ray."""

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
    """The fewest steps that it takes, however short `seconds` is."""
    checkpoint: Path | None = None
    """Progress is kept here, and a finished job is not done again."""
    span: tuple[float, float] = (0.0, 1.0)
    """The part of the schedule to train, as shares of `steps`. A job with the next span carries
    on at the same learning rate, with the batches that come next."""
    optimizer_state: dict[int, dict[str, Tensor]] = field(default_factory=dict)
    """The `optimizer` of the state in which the span before ended. Else the optimiser is new."""
    name: str = "candidate"
    """The stage under which callbacks and loggers see it."""

    def __post_init__(self) -> None:
        if not 0 <= self.span[0] <= self.span[1] <= 1:
            raise ValueError(f"a span must lie within 0 and 1, in order, not {self.span}")

    @property
    def batch_size(self) -> int:
        return max(2, min(self.recipe.batch_size, len(self.examples)))

    @property
    def steps(self) -> int:
        """The length of the whole schedule."""
        if not self.recipe.epochs:
            return 0
        steps = self.recipe.epochs * (self.epoch or len(self.examples)) / self.batch_size
        return math.ceil(self.share * max(steps, self.recipe.min_steps))

    @property
    def step_range(self) -> range:
        """The steps of the schedule that `span` covers."""
        return range(*(round(share * self.steps) for share in self.span))

    def for_population(self, steps: int) -> "Job":
        """This job for a population in one module: exactly `steps` steps, and no gradient
        clipping, which would tie the members together."""
        recipe = replace(self.recipe.for_steps(steps), max_gradient_norm=None)
        return replace(self, recipe=recipe)

    def blocks(
        self, first: int = 0, rank: int = 0, ranks: int = 1
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """The span's batches from step `first` on, stacked as [steps, batch, ...].

        A block depends only on the seed and its first step, so a resumed job sees the same ones.
        """
        values = self.examples.take(torch.zeros(1, dtype=torch.long))[0].numel() * self.batch_size
        length = max(1, min(BLOCK_VALUES // values, BLOCK_STEPS, self.steps // 20))
        examples, order = self.examples, _Shuffles(len(self.examples), self.seed)
        span = self.step_range
        if len(span) * self.batch_size > 2 * ranks * len(examples) and isinstance(
            examples, Drawable
        ):
            examples = examples.drawn()
        for step in range(max(first, span.start), span.stop, length):
            end = min(step + length, span.stop)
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
