"""A search space that trains each candidate, starting from what it can inherit."""

import math
from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import torch

from datamodules.images.images import Images
from evolution.space import Candidate, Evaluation, G, Space

from ..config import Budget, Config, Recipe
from ..config.candidates import Candidates
from ..errors import UserError
from ..models.base import Network
from ..models.inheritance import inherit, pieces
from ..training import Job, accuracies, fit, infer
from ..training.augment import Augmented
from ..training.checkpoints import to_bytes
from ..training.devices import one_device
from .images import ImageSystem

N = TypeVar("N", bound=Network)

NARROWEST = 2
NORM_MOMENTUM = 0.4
"""At PyTorch's 0.1, a norm's statistics are still stale when a short training ends."""


def widest_within(budget: Budget, build: Callable[[int], N], width: int) -> N | None:
    """The network at `width`, or else the widest that fits the budget, if any does."""

    def fits(network: N) -> bool:
        return all(network.cost()[name] <= limit for name, limit in budget.limits.items())

    if fits(network := build(width)):
        return network
    fitting = bisect_left(range(NARROWEST, width), True, key=lambda w: not fits(build(w)))
    return build(NARROWEST + fitting - 1) if fitting else None


class TrainedSpace(Space[G]):
    """Fitness is validation accuracy after a short training, of a network within the budget."""

    cacheable = False

    def __init__(self, config: Config, settings: Candidates) -> None:
        self.config, self.settings = config, settings

    @abstractmethod
    def build(self, genome: G, width: int) -> Network:
        """With random weights, named so that a child's match its parent's."""

    @abstractmethod
    def job(self, network: Network, recipe: Recipe, seed: int) -> Job:
        """Training that leaves out the validation data."""

    @abstractmethod
    def accuracy(self, network: Network) -> float:
        """On the validation data."""

    def network(self, genome: G) -> Network | None:
        return widest_within(
            self.config.budget, lambda w: self.build(genome, w), self.settings.width
        )

    def check_budget(self, plain: G) -> None:
        """Refuse a budget that this simple genome cannot meet at any width."""
        limits = self.config.budget.limits
        if "latency_ms" in limits:
            raise UserError(
                f"the system {self.config.system} cannot hold budget.latency_ms; "
                "use budget.macs or budget.params"
            )
        for name, limit in limits.items():
            if limit < (least := self.build(plain, NARROWEST).cost()[name]):
                raise UserError(f"budget.{name} must be at least {least} for this data: {limit:g}")

    def finalist(self, network: N | None, weights: bytes | None) -> N:
        """Without inheritance it is trained from scratch, unless it is not to be trained at all."""
        assert network is not None, "it fitted the budget as a candidate"
        if weights and (self.settings.inherit or not self.config.finetune.epochs):
            inherit(network, [weights])
        return network

    def evaluate(self, candidates: Sequence[Candidate[G]]) -> list[Evaluation]:
        return [self._evaluate(candidate) for candidate in candidates]

    def _evaluate(self, candidate: Candidate[G]) -> Evaluation:
        settings = self.settings
        failed = Evaluation(dict.fromkeys(("fitness", "params", "macs"), math.nan))
        recipe = replace(self.config.finetune, epochs=settings.epochs, min_steps=0)
        parents = candidate.inherited if settings.inherit else ()
        if parents:
            rate = settings.inherited_rate * recipe.learning_rate
            recipe = replace(recipe, epochs=settings.inherited_epochs, learning_rate=rate)
        torch.manual_seed(candidate.seed)
        try:
            if (network := self.network(candidate.genome)) is None:
                return failed
            inherit(network, parents)
            for module in network.modules():
                if isinstance(module, torch.nn.BatchNorm2d):
                    module.momentum = NORM_MOMENTUM
            job = self.job(network, recipe, candidate.seed)
            fit(replace(job, epoch=settings.images), one_device(self.config.trainer))
            fitness = self.accuracy(network)
        except (RuntimeError, MemoryError) as error:
            # PyTorch's CPU allocator has no exception class of its own.
            if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate" in str(error):
                return failed
            raise
        weights = None if math.isnan(fitness) else to_bytes(pieces(network))
        return Evaluation({"fitness": fitness, **network.cost()}, weights)


class ImageSpace(TrainedSpace[G]):
    """For one set of images."""

    def __init__(self, system: ImageSystem, settings: Candidates) -> None:
        super().__init__(system.config, settings)
        frame, self.classes = system.fitting.input, len(system.classes)
        self.input = frame.scaled(min(settings.size, frame.side))
        self.fitting = system.fitting.resized(self.input)
        self.validation = at_most(settings.images, system.validation).resized(self.input)

    def job(self, network: Network, recipe: Recipe, seed: int) -> Job:
        return Job(network, Augmented(self.fitting, recipe), recipe, seed)

    def accuracy(self, network: Network) -> float:
        return accuracies(*infer(network, self.validation, self.config.trainer))[1]


def at_most(count: int | None, images: Images) -> Images:
    """About so many of the images, with every class among them."""
    if count is None or len(images) <= count:
        return images
    return images.holdout(1 - count / len(images), seed=0)[0]
