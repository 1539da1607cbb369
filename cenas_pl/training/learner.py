"""The LightningModule that trains sources, candidates and finalists."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import nullcontext

import torch
from lightning.pytorch import LightningModule
from torch import nn
from torch.optim import Optimizer

from .checkpoints import Progress, load_checkpoint
from .descent import Descent, Report
from .devices import TrainerOptions, make_trainer
from .job import Job

STEPS_PER_CALL = 50
"""One Lightning step takes this many optimiser steps, which spreads Lightning's overhead."""

Task = tuple[Job, Progress, Report | None]


def fit(job: Job, trainer: TrainerOptions | None = None, report: Report | None = None) -> Progress:
    """Train `job.network` in place and leave it on the CPU, in eval mode."""
    return fit_together([job], trainer, [report])[0]


def fit_together(
    jobs: Sequence[Job],
    trainer: TrainerOptions | None = None,
    reports: Sequence[Report | None] | None = None,
) -> list[Progress]:
    """As `fit` for each job. Where `side_by_side` allows, they share the GPU at the same time."""
    options = trainer or {}
    progress = [load_checkpoint(job.checkpoint, job.network) for job in jobs]
    tasks = zip(jobs, progress, reports or [None] * len(jobs), strict=True)
    waiting = [task for task in tasks if task[0].steps and not task[1].finished]
    while waiting:
        count = side_by_side(options) if len(waiting) > 1 else 1
        make_trainer(options).fit(Learner(waiting[:count], tuned="precision" not in options))
        waiting = waiting[count:]
    for job in jobs:
        job.network.eval().zero_grad()
    return progress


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
        self.networks = nn.ModuleList(job.network for job, *_ in tasks).train()
        for job, *_ in tasks:
            for module in job.network.modules():
                if isinstance(module, nn.BatchNorm2d) and job.frozen_norms:
                    module.eval()
                if isinstance(module, nn.Conv2d):
                    module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def configure_optimizers(self) -> list[Optimizer]:
        descents = [Descent(self, *task, self.tuned) for task in self.tasks]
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
