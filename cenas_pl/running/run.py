"""What the stages of one run share: its folder, clock, logger and devices."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from evolution.ledger import Evaluate
from evolution.space import Space

from ..config import Config
from ..console import progress_bar
from ..files import derive_seed, digest
from ..models.base import ImageNetwork, Network
from ..parallel.ranks import LEAST_SHARD, Ranks
from ..training import Job
from ..training.checkpoints import TrainingState
from ..training.devices import device_of, one_device
from ..training.learner import fit_together, jobs_per_device
from ..training.task import Task
from .state import RunState
from .tracking import Tracker

if TYPE_CHECKING:
    from ..parallel.pool import Pool

DELIVERY_SECONDS, DELIVERY_SHARE = 4.0, 0.04
"""Kept back from `minutes` for export and the report, beside the time that testing will take."""
TIMED_EXAMPLES = 32
LEAST_FINAL_STEPS = 50
"""The last job takes these even when time is up, so that the model is usable."""


@dataclass
class Run:
    """A run in progress. Stages train through `fit`, which adds checkpoints and logging."""

    config: Config
    folder: Path
    tracker: Tracker
    state: RunState
    began: float
    """When the run would have started, by `time.monotonic`, had it never been stopped."""
    ranks: Ranks | None = None
    pool: "Pool | None" = None
    test_examples: int = 0
    """About how many examples pass through a network after all training."""
    seconds_each: float = 0.0
    """The seconds that one of them may take, judging by the training so far."""

    def seconds(self, share: float) -> float | None:
        """This share of the time that `minutes` leaves, or None if there is no limit."""
        if self.config.minutes is None:
            return None
        limit = 60 * self.config.minutes
        testing = min(self.test_examples * self.seconds_each, limit / 2)
        delivery = DELIVERY_SECONDS + DELIVERY_SHARE * limit + testing
        return max(0.0, share * (limit - delivery - (time.monotonic() - self.began)))

    @torch.no_grad()
    def time_inference(self, network: Network) -> None:
        """Keep back as much of `minutes` as testing a network like this on a CPU will need."""
        on_cpu = device_of(self.config.trainer).type == "cpu"
        if self.config.minutes is not None and on_cpu and isinstance(network, ImageNetwork):
            batch = network.example().repeat_interleave(TIMED_EXAMPLES, 0)
            network.eval()(batch)  # The first call also sets up its kernels.
            began = time.monotonic()
            network(batch)
            self.seconds_each = (time.monotonic() - began) / TIMED_EXAMPLES

    def evaluator(self, space: Space) -> Evaluate:
        if self.pool is None:
            return space.evaluate
        return self.pool.evaluator(space, self.config.search.metrics)

    def log_once(self, stage: str, step: int, figures: Mapping[str, float]) -> None:
        """Log figures, unless the run logged them before it was resumed."""
        if (event := f"{stage}/{step}") not in self.state:
            self.tracker.log(stage, step, figures)
            self.state.add(event)

    def fit(self, jobs: Mapping[str, Job], time_share: float) -> dict[str, TrainingState]:
        """Train each job's network in place, or take it from the checkpoint of that name."""
        title = os.path.commonprefix(list(jobs)).rstrip("-")  # noqa: RUF071 - names, not paths
        with progress_bar(title, sum(len(job.step_range) for job in jobs.values()), "steps") as bar:

            def report(name: str, step: int, loss: float) -> None:
                if step > steps[name]:  # A lost worker's last steps are taken again.
                    bar.set_postfix(loss=loss, refresh=False)
                    bar.update(step - steps[name])
                    steps[name] = step
                    self.tracker.log(name, step, {"loss": loss})

            tasks = [
                Task.resumed(self._with_checkpoint(name, job, time_share), partial(report, name))
                for name, job in jobs.items()
            ]
            steps = {name: task.progress.step for name, task in zip(jobs, tasks, strict=True)}
            bar.update(sum(task.progress.step - task.job.step_range.start for task in tasks))
            if pending := [task for task in tasks if task.pending]:
                for task in pending:
                    self.tracker.curves.rewind(task.job.name, task.progress.step)
                self._train(pending, time_share, alone=len(jobs) == 1)
        for job in jobs.values():
            job.network.eval().zero_grad()
        # What follows must not depend on whether the jobs were done here, elsewhere or earlier.
        torch.manual_seed(derive_seed(self.config.seed, title))
        return {task.job.name: task.progress for task in tasks}

    def _with_checkpoint(self, name: str, job: Job, time_share: float) -> Job:
        """The job with its name and checkpoint. The file's name includes the architecture, since
        a GPU's rounding can pick another winner on resuming."""
        shape = digest(repr(getattr(job.network, "architecture", None)))
        path = self.folder / "checkpoints" / f"{name}-{shape}.safetensors"
        least = LEAST_FINAL_STEPS if time_share >= 1 else job.least_steps
        return replace(job, checkpoint=job.checkpoint or path, least_steps=least, name=name)

    def _train(self, tasks: Sequence[Task], share: float, alone: bool) -> None:
        """Ray takes several jobs at once, and a lone one where only the workers have GPUs."""
        trainer = one_device(self.config.trainer)
        if self.pool is not None:
            stronger = self.pool.on_gpus and device_of(trainer).type != "cuda"
            if stronger or not alone:
                self.pool.fit(tasks, self.seconds(share))
                return
        if self.ranks:
            self.ranks.ready()
        count = 1 if self.ranks else jobs_per_device(trainer)
        groups = [tasks[start : start + count] for start in range(0, len(tasks), count)]
        share /= len(groups)
        for done, group in enumerate(groups):
            for task in group:
                task.job = replace(task.job, seconds=self.seconds(share / (1 - done * share)))
            began, before = time.monotonic(), _examples_seen(group)
            if self.ranks and group[0].job.batch_size >= LEAST_SHARD * len(self.ranks.pipes):
                self.ranks.fit(group[0])
            else:
                fit_together(group, trainer)
            taken = group[0].progress.step - group[0].job.step_range.start
            if taken >= LEAST_FINAL_STEPS // 2:  # Fewer would time the set-up.
                # A forward pass is about a third of a training step.
                examples = _examples_seen(group) - before
                self.seconds_each = (time.monotonic() - began) / examples / 3


def _examples_seen(tasks: Sequence[Task]) -> int:
    return sum(task.progress.step * task.job.batch_size for task in tasks)
