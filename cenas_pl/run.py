"""What the stages of one run share: its folder, clock, logger and devices."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from evolution.space import Candidate, Evaluation, Space

from .config import Config
from .tracking import Tracker, progress_bar
from .training import Job
from .training.learner import fit_together, side_by_side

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
        names, count = list(jobs), side_by_side(self.config.trainer)
        groups = [names[start : start + count] for start in range(0, len(names), count)]
        share = time_share / len(groups)
        for done, group in enumerate(groups):
            seconds = self.seconds(share / (1 - done * share))
            self._fit_here({name: self._placed(name, jobs[name], seconds) for name in group})

    def _placed(self, name: str, job: Job, seconds: float | None) -> Job:
        checkpoint = job.checkpoint or self.folder / "checkpoints" / f"{name}.safetensors"
        return replace(job, checkpoint=checkpoint, seconds=seconds)

    def _fit_here(self, jobs: Mapping[str, Job]) -> None:
        title = os.path.commonprefix(list(jobs)).rstrip("-")
        steps = dict.fromkeys(jobs, 0)
        with progress_bar(title, sum(job.steps for job in jobs.values()), "steps") as bar:

            def report(name: str, step: int, loss: float) -> None:
                steps[name] = step
                bar.set_postfix(loss=loss, refresh=False)
                bar.update(sum(steps.values()) - bar.n)
                self.tracker.log(name, step, {"loss": loss})

            reports = [partial(report, name) for name in jobs]
            progress = fit_together(list(jobs.values()), self.config.trainer, reports)
            bar.update(sum(each.step for each in progress) - bar.n)

    def evaluator(self, space: Space) -> Callable[[Sequence[Candidate]], list[Evaluation]]:
        return space.evaluate
