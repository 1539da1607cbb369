"""What all systems that classify one set of images share."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.classification import ImageDataModule
from datamodules.images.named import NAMES
from evolution.space import G

from ..config import Config, Recipe
from ..deploy.accuracy import accuracy_interval, accuracy_without, shortcomings
from ..deploy.evaluation import groups_of
from ..deploy.results import input_figures
from ..deploy.seen import Seen
from ..errors import UserError
from ..models.base import ImageNetwork, Network
from ..models.grown import tapped, taps_of
from ..training import Job, accuracies, infer
from ..training.augment import Augmented
from ..training.scoring import balancing_weights
from .base import SimpleSystem

MEMORABLE = 5000
"""Up to about this many training images, a small network learns their labels by heart."""


def open_images(config: Config, data: str, **options: Any) -> ImageDataModule:
    data_dir, cache_dir = (Path(path).expanduser() for path in (config.data_dir, config.cache_dir))
    module = ImageDataModule(data, data_dir=data_dir, cache_dir=cache_dir, **options)
    module.setup()
    return module


def seen_in(data: ImageDataModule) -> Seen:
    """What training on this data shows a network. A named set has no edited copies to look for."""
    return Seen.of(data.train, signed=data.data not in NAMES) | Seen.of(data.unlabelled)


def accuracy_figures(
    logits: Tensor, labels: Tensor, classes: Sequence[str], groups: np.ndarray | None = None
) -> dict[str, Any]:
    """Test accuracy with its 95% interval, and `warnings` if it is poor."""
    overall, class_mean = accuracies(logits, labels)
    predicted, truth = logits.argmax(1).numpy(), labels.numpy()
    return {
        "test_accuracy": overall,
        "test_accuracy_interval": list(accuracy_interval(predicted == truth, groups)),
        "test_class_mean_accuracy": class_mean,
        "warnings": shortcomings(truth, predicted, classes, groups),
    }


class ImageTask:
    """Splits the training images into `fitting` and `validation`."""

    def __init__(self, config: Config) -> None:
        self.config = config
        target = config.target
        if not isinstance(target.data, str):
            raise UserError(f"target.data must be one data set for the system {config.system}")
        self.data = open_images(
            config,
            target.data,
            test=target.test,
            unlabelled=target.unlabelled,
            size=target.size,
            keep_aspect=True,
            per_class=target.per_class,
            seed=config.seed,
        )
        self.classes: Sequence[str] = self.data.classes
        self.notes: Sequence[str] = self.data.notes
        self.fingerprint = self.data.fingerprint
        self.test_examples = len(self.data.test)
        self.inherited = Seen()
        """The images that the run's sources were trained on."""
        self._answers: dict[Network, tuple[Tensor, Tensor]] = {}
        self.fitting = self.validation = self.data.train
        if config.finetune.holdout:
            rest, held = self.data.train.holdout(config.finetune.holdout, config.seed)
            if len(held):
                self.fitting, self.validation = rest, held

    def inherit(self, ancestors: Mapping[str, Seen]) -> None:
        """Remember what these networks were trained on, and keep it out of the test."""
        data = self.data
        for name, seen in ancestors.items():
            trained = seen.includes(data.test)
            if trained.all():
                raise UserError(f"{name} was trained on all the test images; give target.test")
            data.leave_out(trained, f"{name} was trained on")
            data.test_copies |= seen.resembles(data.test)
            self.inherited |= seen

    def impartial_features(self, network: ImageNetwork) -> list[Tensor]:
        """Of the training images, and shaped as little as can be by their labels."""
        taps, images = taps_of(network), self.data.train.resized(network.input)
        features, _ = infer(network, images, self.config.trainer, partial(tapped, network, taps))
        last, earlier = features.tensor_split([network.head.in_features], 1)
        return [earlier] if taps and len(images) <= MEMORABLE else [last, earlier][: 1 + bool(taps)]

    def job(self, network: Network, final: bool, recipe: Recipe | None = None) -> Job:
        assert isinstance(network, ImageNetwork)
        images = self.data.train if final else self.fitting
        recipe = recipe or self.config.finetune
        return Job(network, Augmented.at(network.input, images, recipe), recipe, self.config.seed)

    def validate(self, network: Network) -> Tensor:
        assert isinstance(network, ImageNetwork)
        logits, labels = infer(network, self.validation.resized(network.input), self.config.trainer)
        right = torch.where(logits.isfinite().all(1), logits.argmax(1) == labels, torch.nan)
        return right * balancing_weights(labels)

    def test(self, network: Network) -> dict[str, Any]:
        assert isinstance(network, ImageNetwork)
        logits, _ = infer(network, self.data.test.resized(network.input), self.config.trainer)
        return self.figures(network, logits)

    def figures(self, network: ImageNetwork, logits: Tensor) -> dict[str, Any]:
        """From the logits of the network, or of an export of it, on the test images."""
        labels, copies = self.data.test.labels, self.data.test_copies
        confidence, predicted = logits.softmax(1).max(1)
        self._answers[network] = predicted.where(confidence.isfinite(), -1), confidence
        figures = accuracy_figures(logits, labels, self.classes, self._test_groups)
        if copies.any():
            right = (predicted == labels).numpy()
            figures["test_accuracy_without_copies"] = accuracy_without(right, copies)
        return figures | input_figures(network.input)

    @cached_property
    def _test_groups(self) -> np.ndarray:
        return groups_of(self.data.test, self.config.target.test or self.config.target.data)

    def answers(self, network: Network) -> tuple[Tensor, Tensor]:
        """From its latest `figures`: each image's class, or -1 for none, and the confidence."""
        if network not in self._answers:
            ImageTask.test(self, network)
        return self._answers[network]


class ImageSystem(ImageTask, SimpleSystem[G]):
    """A system with one such task, and nothing to train before its search."""

    search_time_share = 0.6  # The winner keeps the weights that its lineage has learned.
