"""A job on its way: how far it has come, and where its news goes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import nn

from ..files import MAX_MODEL_BYTES, reading, write_atomically
from .checkpoints import Progress, restore
from .job import Job

Report = Callable[[int, float], None]
"""Takes a step, and the mean loss since the last report."""

News = tuple[int, float] | bytes
"""A report, or a checkpoint."""


@dataclass(eq=False)
class Task:
    job: Job
    progress: Progress
    report: Report | None = None
    keep: Callable[[bytes], None] | None = None
    """Takes a checkpoint."""

    @classmethod
    def resumed(cls, job: Job, report: Report | None = None) -> "Task":
        """With the weights of the job's checkpoint, if there is one, in its network."""
        for module in job.network.modules():
            # Also for a finished job, since the layout changes how later sums are rounded.
            if job.steps and isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)
        if job.checkpoint is None:
            return cls(job, Progress(), report)
        progress = Progress()
        if job.checkpoint.exists():
            with reading(job.checkpoint, 4 * MAX_MODEL_BYTES, "delete it") as content:
                progress = restore(content, job.network)
        return cls(job, progress, report, partial(write_atomically, job.checkpoint))

    @property
    def pending(self) -> bool:
        return self.progress.step < self.job.steps and not self.progress.finished

    def portable(self) -> tuple[Job, Progress]:
        """What `fit_for_another` needs."""
        return replace(self.job, checkpoint=None), self.progress

    def receive(self, news: News) -> None:
        """From another process that is doing the job."""
        if isinstance(news, bytes):
            self.progress = restore(news, self.job.network)
            if self.keep:
                self.keep(news)
        elif self.report:
            self.report(*news)
