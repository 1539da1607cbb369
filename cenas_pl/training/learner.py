"""The LightningModule that trains sources, candidates and finalists."""

import gc
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext

import torch
from lightning.pytorch import LightningModule
from torch import nn
from torch.optim import Optimizer

from .checkpoints import Progress
from .descent import Descent
from .devices import TrainerOptions, make_trainer, one_device
from .job import Job
from .task import News, Report, Task

STEPS_PER_CALL = 50
"""One Lightning step takes this many optimiser steps, which spreads Lightning's overhead."""


def fit(job: Job, trainer: TrainerOptions | None = None, report: Report | None = None) -> Progress:
    """Train `job.network` in place, on one device, and leave it on the CPU in eval mode."""
    task = Task.resumed(job, report)
    if task.pending:
        fit_together([task], one_device(trainer or {}))
    job.network.eval().zero_grad()
    return task.progress


def fit_together(tasks: Sequence[Task], options: TrainerOptions) -> None:
    """Pending tasks, no more than `side_by_side` allows, which share the GPU at the same time."""
    make_trainer(options).fit(Learner(tasks, tuned="precision" not in options))
    if torch.cuda.is_initialized():  # A finished graph's memory is of no use to the next one.
        gc.collect()
        torch.cuda.empty_cache()


def fit_for_another(
    job: Job, progress: Progress, options: TrainerOptions, send: Callable[[News], None]
) -> None:
    """Carry on another process's task, and `send` it the reports and checkpoints."""
    task = Task(job, progress, lambda *report: send(report), send)
    if task.pending:
        fit_together([task], options)


def side_by_side(options: TrainerOptions) -> int:
    """How many jobs train at once. One small network leaves most of a GPU idle."""
    trainer = make_trainer(options)
    on_one_gpu = trainer.strategy.root_device.type == "cuda" and trainer.world_size == 1
    return 12 if on_one_gpu and "precision" not in options else 1


class Learner(LightningModule):
    def __init__(self, tasks: Sequence[Task], tuned: bool) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.tasks, self.tuned = tasks, tuned
        self.networks = nn.ModuleList(task.job.network for task in tasks).train()
        for task in tasks:
            for module in task.job.network.modules():
                if isinstance(module, nn.BatchNorm2d):
                    held = module.affine and not module.weight.requires_grad
                    module.train(not (held or task.job.frozen_norms))

    def configure_optimizers(self) -> list[Optimizer]:
        descents = [Descent(self, task, self.tuned) for task in self.tasks]
        self.running = {descent: descent.steps() for descent in descents}
        return [descent.optimizer for descent in descents]

    def train_dataloader(self) -> Iterator[int]:
        """Only a count: each job draws its own batches, on the device."""
        return itertools.count()

    def on_train_start(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)  # the jobs' own streams must find the weights there

    def training_step(self, _: int) -> None:
        for _ in range(STEPS_PER_CALL):
            for descent, steps in list(self.running.items()):
                with torch.cuda.stream(descent.stream) if descent.stream else nullcontext():
                    next(steps, None)
                if descent.progress.finished:
                    steps.close()
                    del self.running[descent]
        self.trainer.should_stop = not self.running
