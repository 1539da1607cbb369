"""The LightningModule that trains sources, candidates and finalists."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer

from .callbacks import StageLogger, build_callbacks, observers, observing
from .checkpoints import TrainingState
from .devices import TrainerOptions, device_of, one_device, using_trainer
from .job import Job
from .optimization import Batch, Optimization
from .task import Report, Task, Update

STEPS_PER_CALL = 50
"""Without callbacks, one Lightning step takes this many optimiser steps, to spread its overhead."""
JOBS_PER_GPU = 12


def fit(
    job: Job, trainer: TrainerOptions | None = None, report: Report | None = None
) -> TrainingState:
    """Train `job.network` in place, on one device, and leave it on the CPU in eval mode."""
    task = Task.resumed(job, report)
    if task.pending:
        fit_together([task], one_device(trainer or {}))
    job.network.eval().zero_grad()
    return task.progress


def fit_together(tasks: Sequence[Task], options: TrainerOptions) -> None:
    """Train pending tasks at the same time on one device, at most `jobs_per_device` of them."""
    own_precision = "precision" not in options
    if callbacks := _callbacks(options):
        for task in tasks:
            logger = StageLogger(task.job.name)
            with using_trainer(options, callbacks=callbacks, logger=logger) as trainer:
                trainer.fit(ObservedLearner([task], own_precision))
    else:
        with using_trainer(options) as trainer:
            trainer.fit(Learner(tasks, own_precision))
    if torch.cuda.is_initialized():  # A finished graph's memory is of no use to the next one.
        torch.cuda.empty_cache()


def fit_remote(
    job: Job, progress: TrainingState, options: TrainerOptions, send: Callable[[Update], None]
) -> None:
    """Train another process's task, and `send` it the reports, metrics and checkpoints."""
    task = Task(job, progress, lambda *report: send(report), send)
    if task.pending:
        with observing(log=lambda *logged: send(logged)):
            fit_together([task], options)


def jobs_per_device(options: TrainerOptions) -> int:
    """How many jobs train at once on one device. One small network leaves most of a GPU idle."""
    graphed = device_of(options).type == "cuda" and "precision" not in options
    return JOBS_PER_GPU if graphed and not _callbacks(options) else 1


def _callbacks(options: TrainerOptions) -> list[Callback]:
    built = observers.get().callbacks
    return build_callbacks(options.get("callbacks")) if built is None else list(built)


class Learner(LightningModule):
    """Trains several networks in turns, and many batches in each of Lightning's steps."""

    hooked = False

    def __init__(self, tasks: Sequence[Task], own_precision: bool) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.tasks, self.own_precision = tasks, own_precision
        self.optimizations: list[Optimization] = []
        self.networks = nn.ModuleList(task.job.network for task in tasks).train()
        for task in tasks:
            for module in task.job.network.modules():
                if isinstance(module, nn.BatchNorm2d):
                    held = module.affine and not module.weight.requires_grad
                    module.train(not (held or task.job.frozen_norms))

    def configure_optimizers(self) -> list[Optimizer]:
        self.optimizations = [
            Optimization(self, task, self.own_precision, self.hooked) for task in self.tasks
        ]
        return [optimization.optimizer for optimization in self.optimizations]

    def train_dataloader(self) -> Iterable[Any]:
        """Runs of batches, which are drawn on the device only as they are needed."""
        batches = self._batches_in_turns()
        return (islice(batches, STEPS_PER_CALL * len(self.tasks)) for _ in count())

    def transfer_batch_to_device(self, batch: Any, device: torch.device, _: int) -> Any:
        return batch

    def on_train_start(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)  # the jobs' own streams must find the weights there

    def training_step(self, batches: Any) -> Tensor | None:
        for optimization, batch in batches:
            with optimization.on_stream():
                optimization.step(batch)
        self.trainer.should_stop = not self._unfinished()
        return None

    def on_train_end(self) -> None:
        for optimization in self._unfinished():  # A callback has set `trainer.should_stop`.
            optimization.finish()
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def teardown(self, stage: str) -> None:
        for optimization in self.optimizations:
            optimization.release()

    def _unfinished(self) -> list[Optimization]:
        return [each for each in self.optimizations if not each.progress.finished]

    def _batches_in_turns(self) -> Iterator[tuple[Optimization, Batch]]:
        while unfinished := self._unfinished():
            for optimization in unfinished:
                with optimization.on_stream():
                    batch = next(optimization.batches)
                yield optimization, batch


class ObservedLearner(Learner):
    """Trains one network as callbacks expect: a batch in each step, and the steps in epochs."""

    hooked = True

    @property
    def network(self) -> nn.Module:
        return self.networks[0]

    @property
    def stage(self) -> str:
        """Such as `baseline`, `candidate` or `winner`."""
        return self.tasks[0].job.name

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)

    def train_dataloader(self) -> Iterable[Batch]:
        job = self.tasks[0].job
        steps = max(1, round(len(job.examples) / job.batch_size))
        return _Epochs((batch for _, batch in self._batches_in_turns()), steps)

    def training_step(self, batch: Batch) -> Tensor:
        [optimization] = self.optimizations
        optimization.step(batch)
        self.log("loss", optimization.loss, logger=False)
        self.trainer.should_stop |= optimization.progress.finished
        return optimization.loss


@dataclass
class _Epochs:
    """Cuts a stream of batches into epochs. With a length, Lightning fetches no batch early,
    which would change the random numbers of the step before."""

    batches: Iterator[Batch]
    steps: int

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Batch]:
        return islice(self.batches, self.steps)
