"""CENAS: train a source, express the target in its weights, and evolve the architecture."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from datamodules.disk import expanded
from datamodules.images.images import Images
from evolution.engine import check
from evolution.genomes.expansion import Genome

from ...console import say
from ...deploy.origin import Origin
from ...errors import UserError
from ...files import digest
from ...models.base import Network
from ...running.run import Run
from ...training import Job
from ...training.augment import Augmented
from ..base import System
from ..images import ImageTask, open_images
from .misleading import misleading
from .paper.evolved import EvolvedSpace
from .paper.nas import NasSpace
from .prepared import TAUGHT_IMAGES, PreparedCenas
from .settings import CenasConfig, CenasFinetune
from .solved import SolvedSpace
from .sources.builtin import BUILT_IN
from .sources.pool import SourcePool, checkpointed
from .space import ExpansionSpace
from .surgery.budget import BudgetConstraint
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


class Cenas(ImageTask, System[Genome]):
    config_type = CenasConfig
    space_type = ExpansionSpace
    baseline_description = "an uncut source, plainly fine-tuned"
    config: CenasConfig

    def __init__(self, config: CenasConfig) -> None:
        super().__init__(config)
        frame, source, source_data = self.data.train.input, config.source, None
        if BUILT_IN.keys() & source.names:
            if source.data is None:
                raise UserError("a built-in source.model needs source.data to be trained on")
            source_data = open_images(config, source.data, size=frame, classes=source.classes)
        self.pool = SourcePool(source, source_data, frame, config.expansion.sizes, config.seed)
        self._test_on_unseen_images()
        self.constraint = BudgetConstraint(self.pool.anatomies, len(self.classes), config.budget)
        # A space with no sources yet already knows its operators.
        check(self._space(config.finetune, {}), config.search)
        self.fingerprint = digest(self.fingerprint, self.pool.fingerprint)
        # Loaded now, so that a wrong name is refused before anything is trained.
        names = config.distill.timm_teachers
        few = len(self.data.train) <= max(TAUGHT_IMAGES, config.distill.views)
        self.frozen_teacher = FrozenTeacher(names) if names and few else None

    def _test_on_unseen_images(self) -> None:
        """A source that is an earlier run may have trained on some of the test images."""
        for name in self.pool.models:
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
        return self.data.train.sample(limit and max(limit, 4 * len(self.classes)), self.config.seed)

    def prepare(self, run: Run) -> PreparedCenas:
        config, sources = self.config, self._sources(run)
        omitted = self._misleading_changes(next(iter(sources.values())))
        off: dict[str, Any] = {name: type(getattr(config.finetune, name))() for name in omitted}
        config = replace(config, finetune=replace(config.finetune, **off))
        findings = [
            f"{CHANGES[name]} changes the class of some images, so training omits it."
            for name in omitted
        ]
        if config.distill.timm_teachers and not self.frozen_teacher:
            config = replace(config, distill=replace(config.distill, teacher=None))
            findings.append("No teacher is used, since there are more images than distill.views.")
        for finding in findings:
            say(finding)
        space = self._space(config.finetune, sources)
        baseline = self._baseline(space, config.finetune, run)
        teacher = baseline if config.distill.teacher == "baseline" else self.frozen_teacher
        return PreparedCenas(config, space, self, self.pool, run, baseline, teacher, findings)

    def _sources(self, run: Run) -> dict[str, Source]:
        """Trained, timed and adapted to the target."""
        folder, sort = run.folder / "checkpoints", self.config.expansion.alphas == "solved"
        self.pool.train(run)
        self.constraint.time_sources(folder / "latency.json")
        return {
            name: checkpointed(
                self.pool.adapted(name, self.probe, len(self.classes), sort, self.config.trainer),
                folder / f"introduced-{number}.safetensors",
            )
            for number, name in enumerate(self.pool.models)
        }

    def _space(self, recipe: CenasFinetune, sources: dict[str, Source]) -> ExpansionSpace:
        settings, trainer = self.config.expansion, self.config.trainer
        space_type = SPACES[settings.alphas]
        return space_type(settings, recipe, trainer, sources, self.constraint, self.probe)

    def _misleading_changes(self, source: Source) -> list[str]:
        config, sizes = self.config, source.anatomy.skeleton.sizes
        images = self.probe.resized(source.anatomy.input(sizes[len(sizes) // 2]))
        classes = len(self.classes)
        return misleading(config.finetune, source.network, images, classes, config.trainer)

    def _baseline(self, space: ExpansionSpace, recipe: CenasFinetune, run: Run) -> Network | None:
        """The largest uncut source within the budget, or else the smallest, or else the teacher."""
        teaches = self.config.distill.teacher == "baseline"
        if not (recipe.baseline or teaches):
            return None
        uncut = self.constraint.uncut()
        fitting = [genome for genome in uncut if teaches or self.constraint.fits(genome)]
        network = space.network((fitting or uncut[:1])[-1]).cpu()
        if not teaches:
            steps = min(recipe.min_steps, PLAIN_STEPS)
            recipe = replace(recipe, min_steps=steps, turn=0, zoom=0, colour=0)
        images = Augmented.at(network.input, self.data.train, recipe)
        run.fit({"baseline": Job(network, images, recipe, self.config.seed)}, BASELINE_TIME_SHARE)
        return network
