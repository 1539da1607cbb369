"""What all systems that classify one set of images share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from datamodules.classification import ImageDataModule
from evolution.space import G

from ..config import Config, Recipe
from ..deploy.evaluation import wilson_interval
from ..deploy.results import input_figures
from ..errors import UserError
from ..models.base import ImageNetwork, Network
from ..training import Job, accuracies, infer
from ..training.augment import Augmented
from ..training.scoring import balanced
from .base import SimpleSystem


def open_images(config: Config, data: str, **options: Any) -> ImageDataModule:
    data_dir, cache_dir = (Path(path).expanduser() for path in (config.data_dir, config.cache_dir))
    module = ImageDataModule(data, data_dir=data_dir, cache_dir=cache_dir, **options)
    module.setup()
    return module


def accuracy_figures(logits: Tensor, labels: Tensor) -> dict[str, Any]:
    """Test accuracy with its 95% Wilson interval."""
    overall, class_mean = accuracies(logits, labels)
    right = int((logits.argmax(1) == labels).sum())
    return {
        "test_accuracy": overall,
        "test_accuracy_interval": list(wilson_interval(right, len(labels))),
        "test_class_mean_accuracy": class_mean,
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
        self._answers: dict[Network, tuple[Tensor, Tensor]] = {}
        self.fitting = self.validation = self.data.train
        if config.finetune.holdout:
            rest, held = self.data.train.holdout(config.finetune.holdout, config.seed)
            if len(held):
                self.fitting, self.validation = rest, held

    def job(self, network: Network, final: bool, recipe: Recipe | None = None) -> Job:
        assert isinstance(network, ImageNetwork)
        images = self.data.train if final else self.fitting
        recipe = recipe or self.config.finetune
        return Job(network, Augmented.at(network.input, images, recipe), recipe, self.config.seed)

    def validate(self, network: Network) -> Tensor:
        assert isinstance(network, ImageNetwork)
        logits, labels = infer(network, self.validation.resized(network.input), self.config.trainer)
        right = torch.where(logits.isfinite().all(1), logits.argmax(1) == labels, torch.nan)
        return right * balanced(labels)

    def test(self, network: Network) -> dict[str, Any]:
        assert isinstance(network, ImageNetwork)
        logits, labels = infer(network, self.data.test.resized(network.input), self.config.trainer)
        confidence, predicted = logits.softmax(1).max(1)
        self._answers[network] = predicted.where(confidence.isfinite(), -1), confidence
        return accuracy_figures(logits, labels) | input_figures(network.input)

    def answers(self, network: Network) -> tuple[Tensor, Tensor]:
        """From its latest `test`: each image's class, or -1 for none, and the confidence."""
        if network not in self._answers:
            ImageTask.test(self, network)
        return self._answers[network]


class ImageSystem(ImageTask, SimpleSystem[G]):
    """A system with one such task, and nothing to train before its search."""
