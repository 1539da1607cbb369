"""What the stages of one run share: its folder, clock, logger and devices."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from evolution.space import Candidate, Evaluation, Space

from .config import Config
from .tracking import Tracker, progress_bar
from .training import Job, fit

DELIVERY_SECONDS = 20.0
"""Kept back from `minutes` for testing, export and the report."""


@dataclass
class Run:
    config: Config
    folder: Path
    tracker: Tracker
    began: float
    """When the run started, by `time.monotonic`."""

    def seconds(self, share: float) -> float | None:
        """This share of the time that `minutes` leaves, or None if there is no limit."""
        if self.config.minutes is None:
            return None
        left = 0.98 * 60 * self.config.minutes - DELIVERY_SECONDS - (time.monotonic() - self.began)
        return max(0.0, share * left)

    def fit(self, jobs: Mapping[str, Job], time_share: float) -> None:
        """Train each job's network in place, or take it from the checkpoint of that name."""
        for done, (name, job) in enumerate(jobs.items()):
            checkpoint = job.checkpoint or self.folder / "checkpoints" / f"{name}.safetensors"
            spent = time_share * done / len(jobs)
            seconds = self.seconds(time_share / len(jobs) / (1 - spent))
            self._fit_here(name, replace(job, checkpoint=checkpoint, seconds=seconds))

    def _fit_here(self, name: str, job: Job) -> None:
        if not job.steps:
            job.network.eval()
            return
        with progress_bar(name, job.steps, "steps") as bar:

            def report(step: int, loss: float) -> None:
                bar.set_postfix(loss=loss, refresh=False)
                bar.update(step - bar.n)
                self.tracker.log(name, step, {"loss": loss})

            bar.update(fit(job, self.config.trainer, report).step - bar.n)

    def evaluator(self, space: Space) -> Callable[[Sequence[Candidate]], list[Evaluation]]:
        return space.evaluate
