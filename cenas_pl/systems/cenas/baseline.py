"""What a user would train without a search: a source, plainly fine-tuned."""

from dataclasses import replace

from evolution.genomes.expansion import Genome

from ...models.base import ImageNetwork
from ...running.run import Run
from ...training import Job, infer
from ...training.augment import Augmented
from ...training.scoring import calibrated_losses
from ..images import ImageTask
from .sources.pool import SourcePool
from .space import ExpansionSpace
from .teacher import FineTunedTeacher

PLAIN_STEPS = 300
PLAIN_TIME_SHARE, TEACHER_TIME_SHARE = 0.08, 0.3
TOP_UP = 0.15
"""After the search, a teacher trains on all images for this share of its steps, at this share of
twice its rate."""


def plain_baseline(space: ExpansionSpace, task: ImageTask, run: Run) -> ImageNetwork:
    """The best source that fits the budget, with shifts and flips and no teacher.

    Each source enters uncut at its largest input that fits, and the loss of its solved head on the
    validation images picks one. If none fits, the first is narrowed evenly until it does.
    """
    constraint, recipe = space.constraint, space.recipe
    uncut = [genome for genome in constraint.uncut() if space.sources[genome.source].trained]
    fitting = {genome.source: genome for genome in uncut if constraint.fits(genome)}
    networks = [space.network(g).cpu() for g in fitting.values() or [_narrowed(space)]]

    def loss(network: ImageNetwork) -> float:
        images = task.validation.sample(space.settings.images).resized(network.input)
        return float(calibrated_losses(*infer(network, images, space.trainer))[0].mean())

    network = min(networks, key=loss) if networks[1:] else networks[0]
    steps = min(recipe.min_steps, PLAIN_STEPS)
    recipe = replace(recipe, min_steps=steps, turn=0, zoom=0, colour=0)
    images = Augmented.at(network.input, task.data.train, recipe)
    run.fit({"baseline": Job(network, images, recipe, run.config.seed)}, PLAIN_TIME_SHARE)
    return network


def fine_tuned_teacher(
    space: ExpansionSpace, task: ImageTask, pool: SourcePool, run: Run
) -> FineTunedTeacher:
    """The largest source, uncut and trained by the config's recipe. It is the baseline too."""
    uncut = space.constraint.uncut()
    genome = ([g for g in uncut if space.sources[g.source].trained] or uncut)[-1]
    network, recipe = space.network(genome).cpu(), space.recipe

    def job(final: bool) -> Job:
        rate = recipe.learning_rate * (2 * TOP_UP if final else 1)
        job = task.job(network, final, replace(recipe, learning_rate=rate))
        return replace(job, share=TOP_UP if final else 1.0)

    def top_up() -> None:
        run.fit({"baseline-on-all": job(final=True)}, TOP_UP * TEACHER_TIME_SHARE)

    run.fit({"baseline": job(final=False)}, TEACHER_TIME_SHARE)
    licences = dict(pool.models[genome.source].licences)
    return FineTunedTeacher(network, space.trainer, top_up, licences)


def _narrowed(space: ExpansionSpace) -> Genome:
    skeleton = next(iter(space.skeletons.values()))
    return space.constraint.fit(skeleton.whole(skeleton.sizes[len(skeleton.sizes) // 2]))
