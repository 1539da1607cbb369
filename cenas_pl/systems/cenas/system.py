"""CENAS: train a source, express the target in its weights, and evolve the architecture."""

from dataclasses import replace
from functools import cached_property

from torch import Tensor

from datamodules.disk import expanded
from datamodules.images.catalogue import listed
from datamodules.images.images import Images
from evolution.engine import check
from evolution.genomes.expansion import Genome

from ...console import say
from ...errors import UserError
from ...files import digest
from ...models.base import ImageNetwork, Network
from ...running.run import Run
from ..base import System
from ..budget import within
from ..images import MEMORABLE, ImageTask, open_images
from .ancestry import pretrained_features, seen_by_sources
from .baseline import fine_tuned_teacher, plain_baseline
from .lessons import Lessons
from .paper.evolved import EvolvedSpace
from .paper.nas import NasSpace
from .prepared import SEARCH_TIME_SHARE, PreparedCenas
from .settings import CenasConfig
from .solved import RetrainingSpace, SolvedSpace, Trials
from .sources.builtin import BUILT_IN
from .sources.pool import SourcePool, checkpointed
from .space import ExpansionSpace
from .surgery.budget import BudgetConstraint
from .surgery.express import Source
from .teacher import FrozenTeacher, Teacher
from .teaching import TIME_SHARE, Teaching

TAUGHT_IMAGES = 16_000
"""With more labelled images, and more than `distill.views`, no frozen teacher is used."""
TRIAL_IMAGES = 10_000
TRIALS_IN_TIME = 4.5
"""Under `minutes`, the search has time for at least this many whole trials."""


class Cenas(ImageTask, System[Genome]):
    config_type = CenasConfig
    space_type = ExpansionSpace
    baseline_description = "a source, plainly fine-tuned"
    config: CenasConfig

    def __init__(self, config: CenasConfig) -> None:
        super().__init__(config)
        frame, source, source_data = self.data.train.input, config.source, None
        if BUILT_IN.keys() & source.names:
            if source.data is None:
                raise UserError("a built-in source.model needs source.data to be trained on")
            source_data = open_images(
                config, source.data, size=frame, classes=source.classes, seed=config.seed
            )
        sizes, micro = config.expansion.sizes, config.budget.for_microcontroller
        self.pool = SourcePool(
            source, source_data, frame, sizes, config.seed, micro, as_it_is=bool(config.retrain)
        )
        self.inherit(seen_by_sources(self.pool))
        self.constraint = BudgetConstraint(self.pool.anatomies, len(self.classes), config.budget)
        if config.retrain:
            self._require_retrainable(config.retrain)
        # A space with no sources yet already knows its operators.
        check(self._space({}), config.search)
        self.fingerprint = digest(self.fingerprint, self.pool.fingerprint)
        # Loaded now, so that a wrong name is refused before anything is trained.
        names = config.distill.timm_teachers
        few = len(self.data.train) <= max(TAUGHT_IMAGES, config.distill.views)
        self.frozen_teacher = None
        if names and (few or len(self.data.unlabelled)):
            cache_dir = expanded(config.cache_dir)
            self.frozen_teacher = FrozenTeacher(names, len(self.classes), config.trainer, cache_dir)

    def impartial_features(self, network: ImageNetwork) -> list[Tensor]:
        few = len(self.data.train) <= MEMORABLE
        pretrained = pretrained_features(self, self.pool, self.frozen_teacher) if few else []
        return pretrained or super().impartial_features(network)

    def _require_retrainable(self, run: str) -> None:
        if (theirs := list(self.pool.models[run].classes)) != list(self.classes):
            raise UserError(
                f"retrain keeps the classes of {run} in their order, {listed(theirs)}, "
                f"but the data has {listed(self.classes)}; use source.model for other classes"
            )
        [whole] = self.constraint.uncut()
        if not within(self.config.budget.limits, self.constraint.measure(whole)):
            raise UserError(f"retrain keeps the network of {run}, which is over the budget")

    @cached_property
    def probe(self) -> Images:
        """The images on which alphas are solved, or which score the paper's candidates."""
        limit, solved = self.config.expansion.images, self.config.expansion.alphas == "solved"
        images = self.fitting if solved else self.data.train
        if limit is None and not solved:
            return images
        return images.sample(limit and max(limit, 4 * len(self.classes)), self.config.seed)

    @cached_property
    def _trial_lessons(self) -> Lessons:
        """Of a large set, only a sample: each input size that is tried reads all of it again."""
        config, images = self.config, self.fitting
        most = max(TRIAL_IMAGES, config.expansion.steps * config.finetune.batch_size)
        if len(images) > most and len(config.expansion.sizes) > 1:
            images = images.sample(most, config.seed)
        return Lessons(images, len(self.classes))

    def prepare(self, run: Run) -> PreparedCenas:
        config, sources, findings = self.config, self._sources(run), []
        if config.distill.timm_teachers and not self.frozen_teacher:
            config = replace(config, distill=replace(config.distill, teacher=None))
            findings.append("No teacher is used, since there are more images than distill.views.")
            say(findings[-1])

        untaught = self._space(sources)
        baseline: Network | None
        teacher: Teacher | None = self._taught_frozen_teacher(run)
        if config.distill.teacher == "baseline":
            teacher = fine_tuned = fine_tuned_teacher(untaught, self, self.pool, run)
            baseline = fine_tuned.network
        else:
            baseline = plain_baseline(untaught, self, run) if config.finetune.baseline else None

        lessons, teaching = self._trial_lessons, None
        if teacher:
            replayed = self.pool.data.train if config.distill.replay and self.pool.data else None
            teaching = Teaching(teacher, self, config, replayed)
            lessons = teaching.for_search(run, lessons)
        space = self._space(sources, lessons, run.seconds(SEARCH_TIME_SHARE / TRIALS_IN_TIME))
        return PreparedCenas(
            config, space, self, self.pool, run, baseline, lessons, teaching, findings
        )

    def _taught_frozen_teacher(self, run: Run) -> FrozenTeacher | None:
        if (teacher := self.frozen_teacher) is None:
            return None
        if "distill.teacher" in self.config.explicit:
            teacher.learn_more(self.fitting)
        else:
            teacher.choose(self.fitting, run.seconds(TIME_SHARE))
        say(f"teacher: {', '.join(teacher.licences)}")
        return teacher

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

    def _space(
        self,
        sources: dict[str, Source],
        lessons: Lessons | None = None,
        seconds: float | None = None,
    ) -> ExpansionSpace:
        config, settings = self.config, self.config.expansion
        shared = settings, config.finetune, config.trainer, sources, self.constraint, self.probe
        if settings.alphas != "solved":
            return (EvolvedSpace if settings.alphas == "evolved" else NasSpace)(*shared)
        lessons = lessons or self._trial_lessons
        searched = tuple(gene for gene in config.genes if gene != "taught" or lessons.views)
        limit = settings.images and max(settings.images, 4 * len(self.classes))
        return (RetrainingSpace if config.retrain else SolvedSpace)(
            Trials(lessons, self.validation.sample(limit), searched, seconds), *shared
        )
