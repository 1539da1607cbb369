"""Search spaces that train each candidate, starting from what it can inherit."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor, nn

from evolution.space import Candidate, Evaluation, G, Metrics, Space

from ..config import Budget, Recipe
from ..config.candidates import Candidates
from ..errors import UserError
from ..models.base import Network
from ..models.inheritance import inherit, pieces
from ..training import Job, accuracies, infer
from ..training.augment import Augmented, oversampled
from ..training.checkpoints import to_bytes
from ..training.devices import TrainerOptions, one_device
from ..training.learner import fit_together
from ..training.task import Task
from .budget import widest
from .images import ImageTask

N = TypeVar("N", bound=Network)

NARROWEST = 2
FOLDS = 32
NORM_MOMENTUM = 0.4
"""At PyTorch's 0.1, a norm's statistics are still stale when a short training ends."""


def widest_within(budget: Budget, build: Callable[[int], N], width: int) -> N | None:
    """The network at `width`, or else the widest that fits the budget, if any does."""

    build = cache(build)
    fitting = widest(range(NARROWEST, width + 1), lambda w: build(w).cost(), budget.limits)
    return None if fitting is None else build(fitting)


class TrainingSpace(Space[G]):
    """Each candidate is trained, scored, and passes its weights on to its children."""

    cacheable, pausable = False, True
    trainer: TrainerOptions

    @abstractmethod
    def candidate_job(self, candidate: Candidate[G]) -> Job | None:
        """Its network, with what it inherits, and its training. None if it cannot be built.

        Each span is a whole cycle of the learning rate, so that it ends ready to be judged.
        """

    @abstractmethod
    def scored(self, genome: G, network: nn.Module) -> Evaluation:
        """After training."""

    def trained_together(self) -> int:
        """How many candidates share the device at one time."""
        return 1

    def evaluate(self, candidates: Sequence[Candidate[G]]) -> list[Evaluation]:
        count = self.trained_together()
        groups = (candidates[start : start + count] for start in range(0, len(candidates), count))
        return [evaluation for group in groups for evaluation in self._evaluate(group)]

    def _evaluate(self, group: Sequence[Candidate[G]]) -> list[Evaluation]:
        try:
            tasks: list[Task | None] = []
            for candidate in group:
                torch.manual_seed(candidate.seed)
                job = self.candidate_job(candidate)
                tasks.append(Task.resumed(job) if job else None)
            if pending := [task for task in tasks if task and task.pending]:
                fit_together(pending, one_device(self.trainer))
            for task in filter(None, tasks):
                task.job.network.eval().zero_grad()
            pairs = zip(group, tasks, strict=True)
            return [self.scored(c.genome, t.job.network) if t else _failed() for c, t in pairs]
        except (RuntimeError, MemoryError) as error:
            # PyTorch's CPU allocator has no exception class of its own.
            if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate" in str(error):
                return [_failed() for _ in group]
            raise


def span_seed(candidate: Candidate[G]) -> int:
    """Each span of a candidate's training sees other batches."""
    return candidate.seed + round(1000 * candidate.span[0])


def judged_by_loss(losses: Tensor) -> Evaluation:
    """Fitness is e to the minus mean of these held-out losses, and its folds follow their parts."""
    loss = float(losses.mean())
    fitness, parts = math.exp(-loss), losses.tensor_split(min(FOLDS, len(losses)))
    folds = [round(fitness * (1 + loss - float(part.mean())), 5) for part in parts]
    return Evaluation({"fitness": fitness}, folds=tuple(folds))


def passing_on(network: nn.Module, metrics: Metrics) -> Evaluation:
    """With the network's weights for its children, unless it has failed."""
    failed = math.isnan(metrics["fitness"])
    return Evaluation(metrics, None if failed else to_bytes(pieces(network)))


def _failed() -> Evaluation:
    return Evaluation(dict.fromkeys(("fitness", "params", "macs"), math.nan))


class TrainedSpace(TrainingSpace[G]):
    """Candidates are networks within the budget, which train briefly by the final recipe."""

    def __init__(
        self, settings: Candidates, recipe: Recipe, budget: Budget, trainer: TrainerOptions
    ) -> None:
        self.settings, self.recipe, self.budget, self.trainer = settings, recipe, budget, trainer

    @abstractmethod
    def build(self, genome: G, width: int) -> Network:
        """With random weights, named so that a child's match its parent's."""

    @abstractmethod
    def job(self, network: Network, recipe: Recipe, seed: int) -> Job:
        """Training that leaves out the validation data."""

    def network(self, genome: G) -> Network | None:
        return widest_within(self.budget, lambda w: self.build(genome, w), self.settings.width)

    def check_budget(self, plain: G) -> None:
        """Refuse a budget that this simple genome cannot meet at any width."""
        for name, limit in self.budget.limits.items():
            if limit < (least := self.build(plain, NARROWEST).cost()[name]):
                raise UserError(f"budget.{name} must be at least {least} for this data: {limit:g}")

    def finalist(self, network: N | None, weights: bytes | None) -> N:
        """Without inheritance it is trained from scratch, unless it is not to be trained at all."""
        assert network is not None, "it fitted the budget as a candidate"
        if weights and (self.settings.inherit or not self.recipe.epochs):
            inherit(network, [weights])
        return network

    def candidate_job(self, candidate: Candidate[G]) -> Job | None:
        if (network := self.network(candidate.genome)) is None:
            return None
        settings, (start, stop) = self.settings, candidate.span
        heir = settings.inherit and (candidate.heir if start else bool(candidate.inherited))
        epochs = (stop - start) * (settings.inherited_epochs if heir else settings.epochs)
        rate = self.recipe.learning_rate * (settings.inherited_rate if heir else 1)
        recipe = replace(self.recipe, epochs=epochs, min_steps=0, learning_rate=rate)
        inherit(network, candidate.inherited if heir or start else ())
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = NORM_MOMENTUM
        return replace(self.job(network, recipe, span_seed(candidate)), epoch=settings.images)


class ImageSpace(TrainedSpace[G]):
    """For one set of images. Fitness is class-mean validation accuracy."""

    def __init__(self, task: ImageTask, settings: Candidates) -> None:
        config, frame = task.config, task.fitting.input
        config.budget.require_counted(config.system)
        super().__init__(settings, config.finetune, config.budget, config.trainer)
        self.input, self.classes = frame.scaled(min(settings.size, frame.side)), len(task.classes)
        fitting = task.fitting.resized(self.input)
        larger = oversampled(self.input, config.finetune)
        self.fitting = fitting if larger == self.input else fitting.portable([self.input, larger])
        self.validation = task.validation.sample(settings.images).resized(self.input)

    def job(self, network: Network, recipe: Recipe, seed: int) -> Job:
        return Job(network, Augmented.at(self.input, self.fitting, recipe), recipe, seed)

    def scored(self, genome: G, network: nn.Module) -> Evaluation:
        assert isinstance(network, Network)
        accuracy = accuracies(*infer(network, self.validation, self.trainer))[1]
        return passing_on(network, {"fitness": accuracy, **network.cost()})
