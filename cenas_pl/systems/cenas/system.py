"""CENAS: train a source, express the target in its weights, and evolve the architecture."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from datamodules.disk import expanded
from datamodules.images.images import Images
from evolution.engine import Outcome, check
from evolution.genomes.expansion import Genome
from evolution.space import Record

from ...config import Config
from ...console import say
from ...deploy.origin import Origin
from ...errors import UserError
from ...files import digest
from ...models.base import ImageNetwork, Network
from ...running.run import Run
from ...training import Job
from ...training.augment import Augmented
from ...training.distill import UNLABELLED, Views, draw_views, teach
from ..base import Finalist
from ..images import ImageSystem, open_images
from .explain import explain
from .misleading import misleading
from .paper.evolved import EvolvedSpace
from .paper.nas import NasSpace
from .solved import SolvedSpace
from .sources.builtin import BUILT_IN
from .sources.pool import Stock, as_first_seen, source_names
from .space import ExpansionSpace
from .surgery.budget import Fitter
from .surgery.express import Source
from .teacher import FrozenTeacher

SPACES: dict[str, type[SolvedSpace | EvolvedSpace | NasSpace]] = {
    "solved": SolvedSpace,
    "evolved": EvolvedSpace,
    "inherited": NasSpace,
    "scratch": NasSpace,
}
CHANGES = {"flip": "Mirroring", "turn": "Turning", "zoom": "Zooming", "colour": "Recolouring"}
PLAIN_STEPS = 300
"""A baseline that teaches nothing is a usual fine-tune: shifts, flips and so many `min_steps`."""
BASELINE_TIME_SHARE = 0.3
TEACHER_TIME_SHARE = 0.2
TAUGHT_IMAGES = 16_000
"""With more, and more than `distill.views`, frozen teachers would take longer than training."""
JUDGES = 200
"""With fewer validation images, trials would rank finalists worse than their fitness does."""


class Cenas(ImageSystem[Genome]):
    space_type = ExpansionSpace

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        frame, source_data = self.data.train.input, None
        if BUILT_IN.keys() & source_names(config):
            if config.source.data is None:
                raise UserError("a built-in source.model needs source.data to be trained on")
            source = config.source
            source_data = open_images(config, str(source.data), size=frame, classes=source.classes)
        self.stock = Stock(config, source_data, frame)
        self._test_on_unseen_images()
        self.fitter = Fitter(self.stock.anatomies, len(self.classes), config.budget)
        # A space with no sources yet already knows its operators.
        check(SPACES[config.expansion.alphas](config, {}, self.fitter, self.probe), config.search)
        self.fingerprint = digest(self.fingerprint, self.stock.fingerprint)
        self.wants_front = config.wants_front
        self.teacher: nn.Module | None = None
        if names := config.distill.timm_teachers:
            if len(self.data.train) <= max(TAUGHT_IMAGES, config.distill.views):
                self.teacher = FrozenTeacher(names)
            else:
                note = "No teacher is used, since there are more images than distill.views."
                self.notes = [*self.notes, note]

    def _test_on_unseen_images(self) -> None:
        """A source that is an earlier run may have trained on some of the test images."""
        for name in self.stock.origins:
            if name not in BUILT_IN and (origin := Origin.read(expanded(name))):
                seen = origin.trained_on(self.data.test)
                if seen.all():
                    raise UserError(f"{name} was trained on all the test images; give target.test")
                self.data.leave_out(seen, f"{name} was trained on")

    @cached_property
    def probe(self) -> Images:
        """The training images that score candidates."""
        limit = self.config.expansion.images
        if limit is None and self.config.expansion.alphas != "solved":
            return self.data.train
        return self._taking_turns(limit and max(limit, 4 * len(self.classes)))

    def _taking_turns(self, count: int | None) -> Images:
        """Training images in random order, the classes taking turns."""
        train, generator = self.data.train, torch.Generator().manual_seed(self.config.seed)
        order = torch.randperm(len(train), generator=generator)
        labels, by_class = train.labels[order].sort(stable=True)
        turn = torch.arange(len(train)) - torch.searchsorted(labels, labels)
        return train.subset(order[by_class][turn.argsort(stable=True)][:count])

    def space(self, run: Run) -> ExpansionSpace:
        self.run, solved = run, self.config.expansion.alphas == "solved"
        self.stock.train(run)
        self.fitter.time_sources(run.folder / "checkpoints" / "latency.json")
        sources = {
            name: as_first_seen(
                self.stock.introduce(name, self.probe, len(self.classes), sort=solved),
                run.folder / "checkpoints" / f"introduced-{number}.safetensors",
            )
            for number, name in enumerate(self.stock.origins)
        }
        self._drop_misleading_changes(next(iter(sources.values())))
        space_type = SPACES[self.config.expansion.alphas]
        self.expansion: ExpansionSpace = space_type(self.config, sources, self.fitter, self.probe)
        return self.expansion

    def _drop_misleading_changes(self, source: Source) -> None:
        config, sizes = self.config, source.anatomy.skeleton.sizes
        images = self.probe.resized(source.anatomy.input(sizes[len(sizes) // 2]))
        names = misleading(
            config.finetune, source.network, images, len(self.classes), config.trainer
        )
        off: dict[str, Any] = dict.fromkeys(names, False)
        self.config = replace(config, finetune=replace(config.finetune, **off))
        for name in names:
            say(note := f"{CHANGES[name]} changes the class of some images, so training omits it.")
            self.notes = [*self.notes, note]

    def baseline(self, run: Run) -> Network | None:
        """The largest uncut source within the budget, or else the smallest, or else the teacher."""
        teaches = self.config.distill.teacher == "baseline"
        if not (self.config.finetune.baseline or teaches):
            return None
        uncut = self.fitter.uncut()
        fitting = [genome for genome in uncut if teaches or self.fitter.fits(genome)]
        network = self.expansion.network((fitting or uncut[:1])[-1]).cpu()
        recipe = self.config.finetune
        if not teaches:
            steps = min(recipe.min_steps, PLAIN_STEPS)
            recipe = replace(recipe, min_steps=steps, turn=0, zoom=0, colour=0)
        images = Augmented.at(network.input, self.data.train, recipe)
        job = Job(network, images, recipe, self.config.seed)
        run.fit({"baseline": job}, BASELINE_TIME_SHARE)
        if teaches:
            self.teacher = network
        return network

    def finalists(self, outcome: Outcome) -> Sequence[Record[Genome]]:
        settings = self.config.finetune
        judged = self.wants_front or settings.keep > 1 or len(self.validation) >= JUDGES
        records = self.expansion.finalists(outcome, settings.finalists if judged else 1)
        if not (records := [record for record in records if self.fitter.allows(record.metrics)]):
            raise UserError("no candidate met budget.latency_ms; raise it or search for longer")
        return records

    def network(self, genome: Genome, weights: bytes | None) -> Network:
        network = self.expansion.network(genome, weights).cpu()
        network.freeze(self.config.finetune.frozen)
        return network

    def job(self, network: Network, final: bool) -> Job:
        assert isinstance(network, ImageNetwork)
        job = super().job(network, final)
        if self.teacher is None or not job.steps:
            return job
        views = self.views
        if not final and self.fitting is not self.data.train:
            hidden = np.isin(views.images.keys, self.validation.keys)
            views = views.without(torch.from_numpy(hidden))
        return replace(job, examples=views.resized(network.input), epoch=len(job.examples))

    @cached_property
    def views(self) -> Views:
        """What the finalists learn from, labelled by the teacher."""
        assert self.teacher
        config, images, classes = self.config, self.data.train, len(self.classes)
        if isinstance(self.teacher, FrozenTeacher):
            lessons = self._taking_turns(max(TAUGHT_IMAGES, 4 * classes))
            self.teacher.learn(lessons, classes, config.trainer)
        if config.distill.replay and self.stock.data:
            images = _with_unlabelled(images, self.stock.data.train)
        input = self.teacher.input if isinstance(self.teacher, ImageNetwork) else images.input
        torch.manual_seed(config.seed)
        views = draw_views(images, classes, config.distill, config.finetune)
        seconds = self.run.seconds(TEACHER_TIME_SHARE)
        taught = teach(views.resized(input), self.teacher, config.distill, config.trainer, seconds)
        return replace(taught, images=images, input=images.input)

    def rank(self, finalists: Sequence[Finalist]) -> list[Finalist]:
        """Of a front, the first is the cheapest that is not measurably worse than the best."""
        ranked = super().rank(finalists)
        if not self.wants_front:
            return ranked
        scored = max(finalist.record.metrics["accuracy"] for finalist in ranked)
        error = (scored * (1 - scored) / len(self.probe)) ** 0.5

        def as_good(finalist: Finalist) -> bool:
            assert finalist.scores is not None and ranked[0].scores is not None
            gaps = ranked[0].scores - finalist.scores
            if len(gaps) < JUDGES and finalist.record.metrics["accuracy"] < scored - error:
                return False
            return bool(gaps.mean() <= gaps.std().nan_to_num() / len(gaps) ** 0.5)

        cheapest_first = sorted(ranked, key=lambda finalist: finalist.record.metrics["macs"])
        winner = next(filter(as_good, cheapest_first), ranked[0])
        return [winner, *(finalist for finalist in cheapest_first if finalist is not winner)]

    def explanation(self, winner: Finalist) -> dict[str, Any]:
        name = winner.record.genome.source
        origin, source = self.stock.origins[name], self.expansion.sources[name]
        return explain(origin, source, winner.network.architecture, self.classes)


def _with_unlabelled(images: Images, others: Images) -> Images:
    """Both sets as one, if they are small enough to be in memory."""
    if images.streamed or others.streamed:
        return images
    return images.joined(others.relabelled(torch.full_like(others.labels, UNLABELLED)))
