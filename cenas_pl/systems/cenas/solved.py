"""The default search space: solved alphas give a candidate its weights, and training judges it."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from random import Random
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from datamodules.images.images import Images
from datamodules.images.input import Input
from evolution.engine import Outcome
from evolution.genomes.expansion import Genome
from evolution.genomes.expansion_operators import ShapeOperators
from evolution.genomes.recipe import LEVELS, RecipeGenes
from evolution.space import Candidate, Evaluation, Record

from ...models.base import as_floats
from ...models.graph import GraphNetwork
from ...training import Job, accuracies, infer
from ...training.augment import Augmented
from ...training.devices import one_device
from ...training.distill import Student
from ...training.learner import jobs_per_device
from ...training.scoring import balancing_weights, batch_size, calibrated_losses
from ..trained import TrainingSpace, judged_by_loss, span_seed
from .lessons import Lessons
from .seeds import Seeds
from .settings import GENES, CenasFinetune
from .space import ExpansionSpace
from .surgery.express import Reference, express, in_colours
from .surgery.forms import in_form
from .surgery.head import solve_head
from .surgery.norms import rebase_norms
from .surgery.transplant import packed, transplant, unpacked

VIEWS, VIEW_PIXELS = 192, 1 << 21
"""Alphas and norms are solved on this many views, or fewer if they are large."""
HEAD_START = 0.2
"""Training starts from this share of the solved head. All of it would leave no error to learn
from, and with none a narrow network spends its first steps on growing the head."""
ONE_MISTAKE = 3.3
"""The loss on an image that is confidently wrong. A lead that one image could make is noise."""
CHANCE = 0.9
"""A loss above this share of that of guessing is guessing."""
NEGLIGIBLE = 0.005
"""With no budget, a smaller gap in fitness is never worth more MACs."""
FRONT_SPAN = 16
"""A front's finalists reach down to this many times fewer MACs than the fittest has."""

RATES = {"change_recipe": 12.0, "change_size": 3.0, "move_end": 3.0, "resize_stage": 2.0}
RARE = {"change_source": 0.1, "grow_layer": 0.5, "resize_group": 0.5}
MEMORY_SAVERS = (
    *("toggle_grey", "toggle_kernels", "change_activations"),
    *("change_stride", "toggle_separable", "add_bottleneck"),
)


@dataclass(frozen=True)
class Trials:
    """How candidates are trained and judged."""

    lessons: Lessons
    validation: Images
    searched: tuple[str, ...]
    """The genes of the recipe that the search may change."""
    seconds: float | None = None
    """The longest that one candidate may train."""


class SolvedSpace(TrainingSpace[Genome], ExpansionSpace):
    """Fitness is e to the minus class-balanced loss on held-out images, at its best temperature."""

    operators: ShapeOperators
    recipe: CenasFinetune

    def __init__(self, trials: Trials, *arguments: Any) -> None:
        self.trials = trials
        super().__init__(*arguments)
        budget = self.constraint.budget
        self.rates = RATES | RARE | dict.fromkeys(MEMORY_SAVERS, 0.5 + budget.for_microcontroller)
        self.rates["shrink"] = 0.5 if budget.limits else 20.0
        unlabelled = trials.lessons.unlabelled is not None
        self.starts = Seeds(self.sources, self.constraint, self.genes, trials.searched, unlabelled)

    def __getstate__(self) -> dict[str, Any]:
        inputs, trials = self.inputs(), self.trials
        lessons, validation = trials.lessons.portable(inputs), trials.validation.portable(inputs)
        trials = replace(trials, lessons=lessons, validation=validation)
        return super().__getstate__() | {"trials": trials}

    @property
    def genes(self) -> RecipeGenes:
        """The config's recipe."""
        values = {name: getattr(self.recipe, name) for name in GENES}
        genes = RecipeGenes(**values)
        return genes if self.trials.lessons.views else replace(genes, taught=0.0)

    def make_operators(self) -> ShapeOperators:
        return ShapeOperators(self.skeletons, self.genes, self.trials.searched)

    def seeds(self) -> Sequence[Genome]:
        return self.starts.all()

    def sample(self, rng: Random) -> Genome:
        return self.operators.sample(rng)

    def features(self, genome: Genome) -> Sequence[float]:
        genes = asdict(genome.recipe or self.genes)
        levels = [sum(level <= genes[n] for level in LEVELS[n]) / len(LEVELS[n]) for n in GENES]
        lean = genome.grey, genome.small_kernels, bool(genome.relu_until)
        forms = len(genome.restrided) / 2, len(genome.separable) / 4
        return [*super().features(genome), *map(float, lean), *forms, *levels]

    def trained_together(self) -> int:
        return jobs_per_device(one_device(self.trainer))

    def candidate_job(self, candidate: Candidate[Genome]) -> Job:
        genome, (start, stop), trials = candidate.genome, candidate.span, self.trials
        inherited = candidate.inherited if start or self.settings.inherit else ()
        network = self.network(genome, next(iter(inherited), None)).cpu()
        recipe = self.recipe.under(genome.recipe)
        full = Job(network, trials.lessons.labelled, recipe).steps
        steps = math.ceil((stop - start) * min(full, self.settings.steps))
        recipe = recipe.for_steps(steps)
        job = trials.lessons.job(network, recipe, span_seed(candidate), self.trainer)
        seconds = None if trials.seconds is None else (stop - start) * trials.seconds
        return replace(job, seconds=seconds, least_steps=min(max(1, steps), 10))

    def scored(self, genome: Genome, network: nn.Module) -> Evaluation:
        network = network.network if isinstance(network, Student) else network
        assert isinstance(network, GraphNetwork)
        logits, labels = infer(network, self.trials.validation.resized(network.input), self.trainer)
        losses = calibrated_losses(logits, labels)[0]
        loss, judged = float(losses.mean()), judged_by_loss(losses)
        figures = judged.metrics | {"accuracy": accuracies(logits, labels)[1]}
        metrics = self.constraint.with_costs(genome, figures)
        if math.isnan(loss):
            return Evaluation(metrics | {"fitness": math.nan})
        if loss < CHANCE * math.log(logits.shape[1]):  # One that only guesses gets no such grace.
            effective_images = len(labels) / float(balancing_weights(labels).square().mean())
            metrics["noise_floor"] = metrics["fitness"] * math.expm1(ONE_MISTAKE / effective_images)
        return Evaluation(metrics, packed(network, genome.source), judged.folds)

    def finalists(self, outcome: Outcome, count: int) -> Sequence[Record[Genome]]:
        """The search's winner. Then the next best or, with no budget, others along the front."""
        sound = [record for record in outcome.population if record.metrics["fitness"] >= 0]
        winner, others = (sound or outcome.best)[0], outcome.best
        if not self.constraint.budget.limits:
            best = outcome.front[0]
            equals = [record for record in outcome.front if _as_good(record, best)]
            winner = min([winner, *equals], key=lambda record: record.metrics["macs"])
            shares = [FRONT_SPAN ** (-n / max(1, count - 1)) for n in range(count)]
            limits = [share * best.metrics["macs"] + 0.5 for share in shares]
            firsts = ([r for r in outcome.front if r.metrics["macs"] <= m][:1] for m in limits)
            others = [record for first in firsts for record in first]
        records: dict[Genome, Record[Genome]] = {}
        for record in (winner, *others):
            records.setdefault(record.genome, record)
        return list(records.values())[:count]

    @torch.no_grad()
    def network(self, genome: Genome, weights: bytes | None = None) -> GraphNetwork:
        """Ready for training. `weights` are its own so far, or its trained parent's."""
        source = self.on_device[genome.source]
        graph = self.constraint.costs[genome.source].graph(genome)
        parent = unpacked(weights, genome.source) if weights else None
        if parent and parent.architecture == graph:
            return parent
        views = self._views(genome, source.anatomy.input(genome.size))
        strides, separable = source.anatomy.form(genome)
        if source.trained:
            uncut = in_form(source.network, strides, ())
            reference = Reference(uncut, views) if self.settings.repair else None
            network = express(source, genome, reference)
        else:
            network = GraphNetwork(graph).to(self.device).eval()
            update_bn([in_colours(as_floats(views), network)], network)
        if parent:
            transplant(in_form(parent.to(self.device), strides, separable), network, views)
        elif source.trained:
            self._solve_head(network)
        if parent or source.trained:
            rebase_norms(network, in_colours(as_floats(views), network))
        return network

    def _views(self, genome: Genome, input: Input) -> Tensor:
        """Augmented training images, the same at every call."""
        count = min(VIEWS, max(16, VIEW_PIXELS // (input.height * input.width)))
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(0)
            moved = Augmented.at(input, self.images, self.recipe.under(genome.recipe))
            return moved.take(torch.arange(count) % len(moved))[0]

    def _solve_head(self, network: GraphNetwork) -> None:
        images, head = self.images.resized(network.input), network.head
        batches = images.batches(batch_size(images, self.device))
        features = torch.cat([network.embed(x) for x, _ in batches])
        ridge = solve_head(features, images.labels.to(self.device), len(head.bias), head.weight)
        share = HEAD_START if self.recipe.epochs else 1.0
        head.load_state_dict({"weight": share * ridge.weight, "bias": share * ridge.bias})


def _as_good(record: Record[Genome], best: Record[Genome]) -> bool:
    gap = best.metrics["fitness"] - record.metrics["fitness"]
    return gap <= max(NEGLIGIBLE, best.standard_error(record) / 2)


class RetrainingSpace(SolvedSpace):
    """Its one source stays as it is, and only the recipe is searched."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.mutations, self.crossovers = {"change_recipe": self.operators.change_recipe}, {}

    def seeds(self) -> Sequence[Genome]:
        [whole] = self.constraint.uncut()
        return [replace(whole, recipe=recipe) for recipe in self.starts.recipes()]

    def repair(self, genome: Genome) -> Genome:
        [whole] = self.constraint.uncut()
        return replace(whole, recipe=genome.recipe)
