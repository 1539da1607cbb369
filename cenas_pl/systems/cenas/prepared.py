"""CENAS once its sources are ready: which finalists leave the search, and what they learn from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.images.images import Images
from evolution.engine import Outcome
from evolution.genomes.expansion import Genome
from evolution.space import Record

from ...errors import UserError
from ...models.base import ImageNetwork, Network
from ...running.run import Run
from ...training import Job
from ...training.distill import UNLABELLED, Views, draw_views, teach
from ..base import Finalist, Prepared
from ..images import ImageTask
from .explain import explain
from .settings import CenasConfig
from .sources.pool import SourcePool
from .space import ExpansionSpace
from .teacher import FrozenTeacher

TEACHER_TIME_SHARE = 0.2
TAUGHT_IMAGES = 16_000
"""With more, and more than `distill.views`, frozen teachers would take longer than training."""
JUDGES = 200
"""With fewer validation images, trials would rank finalists worse than their fitness does."""


@dataclass(eq=False)
class PreparedCenas(Prepared[Genome]):
    config: CenasConfig
    space: ExpansionSpace
    task: ImageTask
    pool: SourcePool
    run: Run
    fine_tuned: Network | None
    """The baseline, which may also be the teacher."""
    teacher: nn.Module | None
    findings: Sequence[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.wants_front = self.config.wants_front

    def baseline(self, run: Run) -> Network | None:
        return self.fine_tuned

    def finalists(self, outcome: Outcome, run: Run) -> Sequence[Record[Genome]]:
        settings = self.config.finetune
        judged = self.wants_front or settings.keep > 1 or len(self.task.validation) >= JUDGES
        records = self.space.finalists(outcome, settings.finalists if judged else 1)
        if not (
            records := [
                record for record in records if self.space.constraint.allows(record.metrics)
            ]
        ):
            raise UserError("no candidate met budget.latency_ms; raise it or search for longer")
        return records

    def network(self, genome: Genome, weights: bytes | None) -> Network:
        network = self.space.network(genome, weights).cpu()
        network.freeze(self.config.finetune.frozen)
        return network

    def job(self, network: Network, final: bool) -> Job:
        assert isinstance(network, ImageNetwork)
        job = self.task.job(network, final, self.config.finetune)
        if self.teacher is None or not job.steps:
            return job
        views = self.views
        if not final and self.task.fitting is not self.task.data.train:
            hidden = np.isin(views.images.keys, self.task.validation.keys)
            views = views.without(torch.from_numpy(hidden))
        return replace(job, examples=views.resized(network.input), epoch=len(job.examples))

    @cached_property
    def views(self) -> Views:
        """What the finalists learn from, labelled by the teacher."""
        assert self.teacher
        config, images, classes = self.config, self.task.data.train, len(self.task.classes)
        if isinstance(self.teacher, FrozenTeacher):
            lessons = images.sample(max(TAUGHT_IMAGES, 4 * classes), config.seed)
            self.teacher.learn(lessons, classes, config.trainer)
        if config.distill.replay and self.pool.data:
            images = _with_unlabelled(images, self.pool.data.train)
        input = self.teacher.input if isinstance(self.teacher, ImageNetwork) else images.input
        torch.manual_seed(config.seed)
        views = draw_views(images, classes, config.distill, config.finetune)
        seconds = self.run.seconds(TEACHER_TIME_SHARE)
        taught = teach(views.resized(input), self.teacher, config.distill, config.trainer, seconds)
        return replace(taught, images=images, input=images.input)

    def validate(self, network: Network) -> Tensor:
        return self.task.validate(network)

    def rank(self, finalists: Sequence[Finalist]) -> list[Finalist]:
        """Of a front, the first is the cheapest that is not measurably worse than the best."""
        ranked = super().rank(finalists)
        if not self.wants_front:
            return ranked
        scored = max(finalist.record.metrics["accuracy"] for finalist in ranked)
        error = (scored * (1 - scored) / len(self.space.probe)) ** 0.5

        def as_good(finalist: Finalist) -> bool:
            assert finalist.scores is not None and ranked[0].scores is not None
            gaps = ranked[0].scores - finalist.scores
            if len(gaps) < JUDGES and finalist.record.metrics["accuracy"] < scored - error:
                return False
            return bool(gaps.mean() <= gaps.std().nan_to_num() / len(gaps) ** 0.5)

        cheapest_first = sorted(ranked, key=lambda finalist: finalist.record.metrics["macs"])
        winner = next(filter(as_good, cheapest_first), ranked[0])
        return [winner, *(finalist for finalist in cheapest_first if finalist is not winner)]

    def licences(self, finalist: Finalist) -> dict[str, str | None]:
        licences = dict(self.pool.models[finalist.record.genome.source].licences)
        if isinstance(self.teacher, FrozenTeacher):
            return licences | self.teacher.licences
        if self.teacher:  # A fine-tuned source.
            licences |= self.pool.models[self.space.constraint.uncut()[-1].source].licences
        return licences

    def explanation(self, winner: Finalist) -> dict[str, Any]:
        name = winner.record.genome.source
        model, source = self.pool.models[name], self.space.sources[name]
        return explain(model, source, winner.network.architecture, self.task.classes)


def _with_unlabelled(images: Images, others: Images) -> Images:
    """Both sets as one, if they are small enough to be in memory."""
    if images.streamed or others.streamed:
        return images
    return images.joined(others.relabelled(torch.full_like(others.labels, UNLABELLED)))
