"""Shared modules and their routing, both evolved (Liang, Meyerson and Miikkulainen, 2018)."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from statistics import fmean, geometric_mean
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.images.images import Images
from datamodules.tasks import SideBySide
from evolution.engine import Outcome
from evolution.genomes import multitask
from evolution.genomes.multitask import Routes
from evolution.space import Evaluation, Record

from ...config import Recipe
from ...deploy.results import input_figures
from ...errors import UserError
from ...files import derive_seed, digest
from ...models.base import ImageNetwork, Network
from ...models.saved import preprocessing_for
from ...running.run import Run
from ...training import Job, accuracies, cross_entropy, infer
from ...training.augment import Augmented
from ...training.balance import Rebalancing
from ...training.scoring import calibrated_losses
from ..base import SimpleSystem
from ..budget import widest
from ..images import ImageTask
from ..trained import NARROWEST, TrainedSpace, judged_by_loss, passing_on
from .network import MultitaskNetwork, Tasks
from .settings import MultitaskConfig

MOST_TASKS = 64
HEAD_SPREAD = 0.3
"""The standard deviation of a head's first weights."""


class RouteSpace(TrainedSpace[Routes]):
    genome_type = Routes
    mutations = multitask.MUTATIONS
    rates = MappingProxyType({"add_layer": 3.0, "drop_detour": 0.3, "drop_layer": 0.3})
    crossovers = multitask.CROSSOVERS
    features = staticmethod(multitask.features)
    distance = staticmethod(multitask.distance)

    def __init__(self, config: MultitaskConfig, tasks: dict[str, ImageTask]) -> None:
        settings = config.multitask
        super().__init__(settings, config.finetune, config.budget, config.trainer)
        self.seed, self.align_classes = config.seed, settings.align_classes
        self.upright = [data in settings.upright for data in config.target.data]
        frames = [task.fitting.input for task in tasks.values()]
        side = min(settings.size, max(frame.side for frame in frames))
        aspect = geometric_mean(frame.width / frame.height for frame in frames)
        inputs = tuple(frame.shaped(side, aspect) for frame in frames)
        self.class_names = [task.classes for task in tasks.values()]
        classes = tuple(map(len, self.class_names))
        trunks = multitask.trunks(settings.modules, len(tasks))
        self.plain = Tasks(trunks, settings.width, inputs, tuple(tasks), classes)
        self.fitting = self.resized(task.fitting for task in tasks.values())
        self.validation = self.resized(
            task.validation.sample(settings.images) for task in tasks.values()
        )

    def resized(self, sets: Iterable[Images]) -> list[Images]:
        """Each task's images at its input."""
        return [each.resized(input) for each, input in zip(sets, self.plain.inputs, strict=True)]

    def seeds(self) -> Sequence[Routes]:
        return [self.plain.routes]

    def sample(self, rng: Random) -> Routes:
        return multitask.sample(self.plain.routes, rng)

    def build(self, genome: Routes, width: int) -> MultitaskNetwork:
        """Heads that start alike pull like classes of different tasks to the same features."""
        network = MultitaskNetwork(replace(self.plain, routes=genome, width=width))
        for index, names in enumerate(self.class_names):
            task = None if self.align_classes else index
            seeds = [derive_seed(self.seed, task, name.casefold()) for name in names]
            rows = [torch.randn(width, generator=torch.Generator().manual_seed(s)) for s in seeds]
            network.task(index).head.weight.data = HEAD_SPREAD * torch.stack(rows)
        return network

    def job(
        self, network: Network, recipe: Recipe, seed: int, sets: Sequence[Images] | None = None
    ) -> Job:
        augmented = [
            Augmented(
                images,
                replace(recipe, flip=False, flip_vertical=False) if fixed else recipe,
                rebalancing=Rebalancing.of(images.labels) if recipe.balance else None,
            )
            for images, fixed in zip(sets or self.fitting, self.upright, strict=True)
        ]
        loss = partial(mean_loss, self.plain.classes)
        return Job(network, SideBySide(augmented), recipe, seed, loss)

    def scored(self, genome: Routes, network: nn.Module) -> Evaluation:
        """By the tasks' calibrated losses, which judge a few images better than accuracy does."""
        assert isinstance(network, MultitaskNetwork)
        sets = enumerate(self.validation)
        answers = [infer(network.task(index), images, self.trainer) for index, images in sets]
        judged = judged_by_loss(pooled([calibrated_losses(*each)[0] for each in answers]))
        accuracy = {"accuracy": fmean(accuracies(*each)[1] for each in answers)}
        evaluation = passing_on(network, judged.metrics | accuracy | network.cost())
        return replace(evaluation, folds=judged.folds)


def pooled(scores: Sequence[Tensor]) -> Tensor:
    """The tasks' scores for each image in a row, scaled so that every task counts the same."""
    each = sum(map(len, scores)) / len(scores)
    return torch.cat([task * each / len(task) for task in scores])


def mean_loss(classes: Sequence[int], logits: Tensor, labels: Tensor, recipe: Recipe) -> Tensor:
    tasks = zip(logits.split(list(classes), 1), labels.unbind(1), strict=True)
    return torch.stack([cross_entropy(*task, recipe) for task in tasks]).mean()


class Multitask(SimpleSystem[Routes]):
    config_type = MultitaskConfig
    space_type = RouteSpace
    baseline_description = "separate networks of the same total size"
    config: MultitaskConfig
    space: RouteSpace

    def __init__(self, config: MultitaskConfig) -> None:
        super().__init__(config)
        config.budget.require_counted(config.system)
        sets = config.target.data
        if isinstance(sets, str) or not 2 <= len(sets) <= MOST_TASKS:
            raise UserError(f"target.data must list 2 to {MOST_TASKS} sets, as in [digits, photos]")
        if config.target.test:
            raise UserError("multitask takes no target.test; give each set its own test split")
        self.tasks = {
            name: ImageTask(replace(config, target=replace(config.target, data=data)))
            for name, data in zip(task_names(sets), sets, strict=True)
        }
        named = self.tasks.items()
        self.classes = [f"{name}/{each}" for name, task in named for each in task.classes]
        self.notes = [f"{name}: {note}" for name, task in named for note in task.notes]
        self.fingerprint = digest([task.fingerprint for task in self.tasks.values()])
        self.test_examples = sum(task.test_examples for task in self.tasks.values())
        self.space = RouteSpace(config, self.tasks)
        self.space.check_budget(self.space.plain.routes)

    def finalists(self, outcome: Outcome, run: Run) -> Sequence[Record[Routes]]:
        """The last champions. A few validation images make the best score ever mostly luck."""
        alive = [r for r in outcome.population if not math.isnan(r.metrics["fitness"])]
        return (alive or outcome.best)[: self.config.finetune.finalists]

    def network(self, genome: Routes, weights: bytes | None) -> Network:
        return self.space.finalist(self.space.network(genome), weights)

    def job(self, network: Network, final: bool) -> Job:
        sets = self.space.resized(t.data.train for t in self.tasks.values()) if final else None
        return self.space.job(network, self.config.finetune, self.config.seed, sets)

    def validate(self, network: Network) -> Tensor:
        return pooled([task.validate(own) for task, own in self.parts(network).values()])

    def separate(self, params: int) -> MultitaskNetwork:
        """A network for each task, just wide enough to have so many parameters between them."""
        apart = replace(self.space.plain, shared=False)

        def build(width: int) -> MultitaskNetwork:
            return MultitaskNetwork(replace(apart, width=width))

        def cost(width: int) -> dict[str, int]:
            return {"params": sum(p.numel() for p in build(width).parameters())}

        too_narrow = widest(range(NARROWEST, apart.width), cost, {"params": params - 1})
        return build(NARROWEST if too_narrow is None else too_narrow + 1)

    def baseline(self, run: Run) -> Network | None:
        if not self.config.finetune.baseline:
            return None
        network = self.separate(self.network(self.space.plain.routes, None).cost()["params"])
        run.fit({"baseline": self.job(network, final=True)}, time_share=0.2)
        return network

    def test(self, network: Network) -> dict[str, Any]:
        parts = self.parts(network).items()
        tasks: dict[str, Any] = {name: task.test(own) | own.cost() for name, (task, own) in parts}
        keys = ("test_accuracy", "test_class_mean_accuracy")
        means: dict[str, Any] = {
            key: fmean(figures[key] for figures in tasks.values()) for key in keys
        }
        means |= {"test_accuracy_interval": mean_interval(list(tasks.values()))}
        means["warnings"] = [f"{name}: {w}" for name in tasks for w in tasks[name]["warnings"]]
        return means | input_figures(self.space.plain.inputs[0]) | {"tasks": tasks}

    def parts(self, network: Network) -> dict[str, tuple[ImageTask, ImageNetwork]]:
        assert isinstance(network, MultitaskNetwork)
        return {name: (task, network.task(i)) for i, (name, task) in enumerate(self.tasks.items())}

    def preprocessing(self) -> dict[str, Any]:
        return preprocessing_for(self.space.plain.inputs[0])


def mean_interval(tasks: Sequence[Mapping[str, Any]]) -> list[float]:
    """For the mean accuracy. The tasks' errors are independent, so they add in squares."""
    mean = fmean(task["test_accuracy"] for task in tasks)
    errors = [[end - t["test_accuracy"] for end in t["test_accuracy_interval"]] for t in tasks]
    below, above = (math.hypot(*side) / len(tasks) for side in zip(*errors, strict=True))
    return [mean - below, mean + above]


def task_names(sets: Sequence[str]) -> list[str]:
    """Fit for folders, and numbered if any two would be alike."""
    names = [re.sub(r"[^\w-]", "_", Path(data).resolve().stem) for data in sets]
    if len({name.casefold() for name in names}) == len(names):
        return names
    return [f"{number}-{name}" for number, name in enumerate(names, 1)]
