"""A teacher's work in a run: lessons for the search, and then for the winner."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.images.images import Images

from ...models.base import ImageNetwork
from ...running.run import Run
from ...training import infer
from ...training.distill import UNLABELLED, Views, draw_views, soft_labels, spread
from ...training.scoring import calibrated_losses
from ..images import ImageTask
from .lessons import Lessons
from .settings import CenasConfig
from .teacher import Teacher, plain_views

TIME_SHARE, FINAL_TIME_SHARE = 0.2, 0.15
MOST_UNLABELLED = 0.6
"""Their largest share of the views."""
TRIAL_PASSES = 4
"""The search gets no more views than this many trials would go through."""


class Teaching:
    """Until `final`, neither the teacher nor any view has met the validation images."""

    def __init__(
        self, teacher: Teacher, task: ImageTask, config: CenasConfig, replayed: Images | None
    ) -> None:
        self.teacher, self.task, self.config = teacher, task, config
        train, extra = task.data.train, task.data.unlabelled
        held_out = train.groups[:0] if task.validation is train else task.validation.groups
        own = train.joined(extra) if len(extra) else train
        self.images, held = own, torch.from_numpy(np.isin(own.groups, held_out))
        if replayed:
            self.images = own.joined(replayed.relabelled([UNLABELLED] * len(replayed)))
            held = torch.cat([held, torch.zeros(len(replayed), dtype=torch.bool)])
        torch.manual_seed(config.seed)
        self.views, self.held_views = self._drawn(held, len(extra))
        extra = extra.subset(~np.isin(extra.groups, held_out))
        self.unlabelled = extra.subset(torch.randperm(len(extra))[: config.distill.views])

    def for_search(self, run: Run, untaught: Lessons) -> Lessons:
        config, unlabelled = self.config, None
        if len(self.unlabelled):
            plain = plain_views(self.unlabelled, len(self.task.classes))
            unlabelled = self._label(plain, run.seconds(TIME_SHARE / 2))
        needed = TRIAL_PASSES * max(1, config.expansion.steps) * config.finetune.batch_size
        views = self._label(self.views.where(slice(needed)), run.seconds(TIME_SHARE))
        return Lessons(untaught.labelled, untaught.classes, views, unlabelled)

    def final(self, run: Run, searched: Lessons, champion: ImageNetwork) -> Lessons:
        """The search's lessons, and views of the images that it held out."""
        task, views, unlabelled = self.task, searched.views, searched.unlabelled
        assert views
        share, scale = self._champions_share(champion) if unlabelled else (0.0, 1.0)
        if task.validation is not task.data.train:
            self.teacher.learn_more(task.validation)
        if len(rest := self.held_views.joined(self.views.where(slice(len(views), None)))):
            order = torch.randperm(len(rest), generator=torch.Generator().manual_seed(0))
            views = views.joined(self._label(rest.where(order), run.seconds(FINAL_TIME_SHARE)))
        if unlabelled and len(unlabelled) == len(self.unlabelled):
            logits = scale * torch.lerp(*self._both_logits(champion, self.unlabelled), share)
            unlabelled = unlabelled.labelled([soft_labels(0 * logits, logits, 1.0)])
        return Lessons(task.data.train, searched.classes, views, unlabelled)

    def _label(self, views: Views, seconds: float | None) -> Views:
        return self.teacher.label(views, self.config.distill.weight, seconds)

    def _champions_share(self, champion: ImageNetwork) -> tuple[float, float]:
        """How far the search's winner should overrule the teacher on unlabelled images, and the
        scale that calibrates their joint logits, both by the loss on the validation images."""
        images = self.task.validation.sample(self.config.expansion.images)
        taught, own = self._both_logits(champion, images)
        judged = {
            share: calibrated_losses(taught.lerp(own, share), images.labels)
            for share in (0.0, 0.5, 1.0)
        }
        share = min(judged, key=lambda share: float(judged[share][0].mean()))
        return share, judged[share][1]

    def _both_logits(self, champion: ImageNetwork, images: Images) -> tuple[Tensor, Tensor]:
        """The teacher's and the champion's."""
        own = infer(champion, images.resized(champion.input), self.config.trainer)[0]
        return self.teacher.logits(images), own

    def _drawn(self, held: Tensor, unlabelled: int) -> tuple[Views, Views]:
        """Views without the held-out images, and views of them alone."""
        images, settings, recipe = self.images, self.config.distill, self.config.finetune
        known = images.labels != UNLABELLED
        count = settings.views if recipe.taught < 1 else max(settings.views, 2 * int(known.sum()))
        share = min(MOST_UNLABELLED, unlabelled / (unlabelled + int(known.sum())))
        others = round(count * max(share, settings.replay)) if (~known & ~held).any() else 0
        of_held = int((count - others) * held[known].float().mean())
        shown = spread(images, known & ~held, count - others - of_held)
        shown = torch.cat([shown, spread(images, ~known & ~held, others)])
        # A flip that is searched over is added later, for the candidates that have it.
        flips: Any = dict.fromkeys({"flip", "flip_vertical"} & {*self.config.genes}, False)
        recipe, classes = replace(recipe, **flips), len(self.task.classes)
        first, second = (
            draw_views(images, each, classes, recipe, settings.mix)
            for each in (shown[torch.randperm(len(shown))], spread(images, known & held, of_held))
        )
        return first, second
