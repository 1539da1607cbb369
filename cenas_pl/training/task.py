"""A job with its training state, and where its losses and checkpoints go."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import nn

from ..files import MAX_MODEL_BYTES, reading, write_atomically
from .callbacks import observers
from .checkpoints import TrainingState, restore
from .job import Job

Report = Callable[[int, float], None]
"""Takes a step, and the mean loss since the last report."""

Update = tuple[int, float] | tuple[str, int, Mapping[str, float]] | bytes
"""What a process that trains for another sends back: a report, logged metrics or a checkpoint."""


@dataclass(eq=False)
class Task:
    """A job that may be partly done."""

    job: Job
    progress: TrainingState
    report: Report | None = None
    keep: Callable[[bytes], None] | None = None
    """Takes a checkpoint."""

    @classmethod
    def resumed(cls, job: Job, report: Report | None = None) -> "Task":
        """A task that starts from the job's checkpoint, if there is one, and loads its weights."""
        for module in job.network.modules():
            # Also for a finished job, since the layout changes how later sums are rounded.
            if job.steps and isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)
        progress = TrainingState(job.step_range.start, optimizer=job.optimizer_state)
        if job.checkpoint is None:
            return cls(job, progress, report)
        if job.checkpoint.exists():
            with reading(job.checkpoint, 4 * MAX_MODEL_BYTES, "delete it") as content:
                progress = restore(content, job.network)
        return cls(job, progress, report, partial(write_atomically, job.checkpoint))

    @property
    def pending(self) -> bool:
        return self.progress.step < self.job.step_range.stop and not self.progress.finished

    def portable(self) -> tuple[Job, TrainingState]:
        """What `fit_remote` needs."""
        return replace(self.job, checkpoint=None, optimizer_state={}), self.progress

    def receive(self, update: Update) -> None:
        """Take an update from the process that is doing the job."""
        if isinstance(update, bytes):
            self.progress = restore(update, self.job.network)
            if self.keep:
                self.keep(update)
        elif len(update) == 3:
            observers.get().log(*update)
        elif self.report:
            self.report(*update)
