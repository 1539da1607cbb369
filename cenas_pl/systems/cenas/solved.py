"""The default search space: alphas are solved, and fitness comes from held-out predictions."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from random import Random

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.images.input import Input
from evolution.engine import Outcome
from evolution.genomes.expansion import Genome
from evolution.genomes.expansion_operators import ShapeOperators
from evolution.space import Candidate, Evaluation, Metrics, Record

from ...models.graph import GraphNetwork
from ...training import accuracies
from ...training.augment import Augmented
from ...training.devices import autocast
from ...training.scoring import Inference, balanced, batch_size
from .space import ExpansionSpace
from .surgery.express import Reference, express
from .surgery.head import solve_head
from .surgery.norms import rebase_norms

SCORING_VIEWS = 96
FINALIST_VIEWS = 256
FEW = 128
"""With fewer images than this, both halves take a turn at being held out."""
VIEW_PIXELS = 1 << 22
DEPTH_PENALTY = 0.5
DAMAGE_PENALTY = 0.15
SQUEEZE_PENALTY = 0.2
GATE_PENALTY = 0.1
DENSE_PENALTY = 0.1
TRUSTED_IMAGES = 800
"""With fewer, the penalty grows as the noise in a score does."""
BEST_CUT = math.log(2.2)
"""Networks end best at the input size where their whole source has so many times their MACs."""
EARLY_WEIGHT = 2.0
"""Under a MAC limit, a loss in the first layer counts e to this power times one in the last."""
HEAD_START = 0.2
"""Training starts from this share of the solved head. All of it would leave no error to learn
from, and with none a narrow network spends its first steps on growing the head."""
FRONT_SPAN = 16
"""A front's finalists reach down to this many times fewer MACs than the fittest has."""


class SolvedSpace(ExpansionSpace):
    operator_type = ShapeOperators
    operators: ShapeOperators

    @property
    def wants_front(self) -> bool:
        return not self.constraint.budget.limits

    @cached_property
    def folds(self) -> list[tuple[Tensor, Tensor]]:
        """The probe's images that a candidate is repaired on, and those that then score it."""
        probe = self.probe
        first, rest = torch.arange(len(probe)).tensor_split([min(len(probe) // 2, SCORING_VIEWS)])
        return [(first, rest), (rest, first)] if len(probe) < FEW else [(first, rest)]

    @cached_property
    def trimmed(self) -> dict[tuple[str, int], Genome]:
        """Each source at each size: whole where that fits, else cut where it should hurt least."""
        return {
            (whole.source, whole.size): self._trim(whole, self.constraint.limits(whole))
            for whole in self.constraint.uncut()
        }

    def _trim(self, genome: Genome, limits: Mapping[str, float]) -> Genome:
        return self.constraint.costs[genome.source].trim(genome, limits, self.losses[genome.source])

    @cached_property
    def losses(self) -> dict[str, list[Tensor]]:
        """What each cut is expected to lose. Training mends late layers better than early ones."""
        slope = 0.0 if list(self.constraint.budget.limits) == ["params"] else EARLY_WEIGHT
        return {
            name: [
                loss * math.exp(-slope * place / (skeleton.ends[-1] + 1))
                for loss, place in zip(self.sources[name].losses, skeleton.places, strict=True)
            ]
            for name, skeleton in self.skeletons.items()
        }

    def seeds(self) -> Sequence[Genome]:
        seeds = list(self.trimmed.values())
        if self.wants_front:
            cuts = [*((whole, 2) for whole in seeds), *((seeds[0], n) for n in (4, 8, FRONT_SPAN))]
            seeds += [
                self._trim(g, {"macs": self.constraint.measure(g)["macs"] / n}) for g, n in cuts
            ]
        return seeds

    def sample(self, rng: Random) -> Genome:
        return self.operators.sample(rng)

    def views(self, input: Input, indices: Tensor, count: int) -> Tensor:
        """Randomly moved copies of some of the images, the same at every call."""
        count = min(count, max(16, VIEW_PIXELS // input.side**2))
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(0)
            moved = Augmented.at(input, self.images, self.recipe)
            return moved.take(indices[torch.arange(count) % len(indices)])[0]

    @cached_property
    def references(self) -> Callable[[str, int], list[Reference]]:
        """For a source and a size, one for each fold."""

        def references(name: str, size: int) -> list[Reference]:
            network, input = self.on_device[name].network, self.sources[name].anatomy.input(size)
            return [Reference(network, self.views(input, i, SCORING_VIEWS)) for i, _ in self.folds]

        return lru_cache(maxsize=8 // len(self.folds))(references)

    def express(self, genome: Genome, reference: Reference) -> GraphNetwork:
        repair = self.settings.repair
        return express(self.on_device[genome.source], genome, reference if repair else None)

    def held_out(self, genome: Genome) -> tuple[Tensor, Tensor]:
        """Logits for images that neither the repair nor the head was solved on, and labels."""
        images = self.images.resized(self.input(genome))
        step, features = batch_size(images, self.device), []
        references = self.references(genome.source, genome.size)
        for (_, held), reference in zip(self.folds, references, strict=True):
            network = self.express(genome, reference)
            with autocast(self.device, network, wanted=self.device.type == "cpu"):
                features += [network.embed(images.take(i)[0]).float() for i in held.split(step)]
        labels = images.labels[torch.cat([held for _, held in self.folds])]
        head = network.head
        ridge = solve_head(torch.cat(features), labels.to(self.device), len(head.bias), head.weight)
        return ridge.held_out.cpu(), labels

    def evaluate(self, candidates: Sequence[Candidate[Genome]]) -> list[Evaluation]:
        def evaluation(place: int) -> Evaluation:
            genome = candidates[place].genome
            try:
                metrics = self.score(genome)
            except torch.OutOfMemoryError:
                metrics = {"fitness": torch.nan}
            return Evaluation(self.constraint.with_costs(genome, metrics))

        scorer = Inference(nn.Identity(), evaluation, lambda _: range(len(candidates)))
        return scorer.run(self.trainer)

    def score(self, genome: Genome) -> Metrics:
        """Per-class accuracy, smoothed by the loss where images are few, less the penalty."""
        logits, labels = self.held_out(genome)
        accuracy = accuracies(logits, labels)[1]
        loss = (F.cross_entropy(logits, labels, reduction="none") * balanced(labels)).mean()
        smoothing = 1 / (1 + len(labels) / 1000)
        fitness = (1 - smoothing) * accuracy + smoothing * float(torch.exp(-loss))
        depth = self.sources[genome.source].anatomy.depth(genome)
        fitness -= self.penalty(genome) * max(1.0, TRUSTED_IMAGES / len(labels)) ** 0.5
        return {"fitness": fitness, "accuracy": accuracy, "depth": depth}

    def penalty(self, genome: Genome) -> float:
        """Fitness penalty for shapes whose untrained score overstates their trained accuracy."""
        anatomy = self.sources[genome.source].anatomy
        return (
            DEPTH_PENALTY * (1 - anatomy.depth(genome))
            + GATE_PENALTY * anatomy.gates_removed(genome)
            + DENSE_PENALTY * anatomy.ends_dense(genome)
            + DAMAGE_PENALTY * self.excess_damage(genome)
            + SQUEEZE_PENALTY * self.squeeze(genome) ** 2
        )

    def features(self, genome: Genome) -> Sequence[float]:
        """With the penalty, so that a surrogate spends no evaluations on learning it."""
        return [*super().features(genome), 10 * self.penalty(genome)]

    def squeeze(self, genome: Genome) -> float:
        """How far the budget's cut, of its source at its size, is from the best on offer."""
        best = min(max(BEST_CUT, min(self.cuts.values())), max(self.cuts.values()))
        return self.cuts[genome.source, genome.size] - best

    @cached_property
    def cuts(self) -> dict[tuple[str, int], float]:
        """Log ratios of MACs."""

        def log_macs(genome: Genome) -> float:
            return math.log(self.constraint.costs[genome.source].of(genome)["macs"])

        return {
            (name, size): log_macs(self.skeletons[name].whole(size)) - log_macs(seed)
            for (name, size), seed in self.trimmed.items()
        }

    def excess_damage(self, genome: Genome) -> float:
        """How much more its cuts are expected to lose than its seed's do, as a log ratio."""
        if self.wants_front:
            return 0.0
        losses = self.losses[genome.source]
        floor = 0.01 * sum(float(loss[0]) for loss in losses) + 1e-30

        def damage(genome: Genome) -> float:
            cuts = zip(losses, (group.width for group in genome.groups), strict=True)
            return floor + sum(float(loss[width]) for loss, width in cuts if 0 < width < len(loss))

        return max(0.0, math.log(damage(genome) / damage(self.trimmed[genome.source, genome.size])))

    def finalists(self, outcome: Outcome, count: int) -> Sequence[Record[Genome]]:
        """Fit candidates of different shapes, since only training shows what a shape is worth."""
        if self.wants_front:
            most = outcome.front[0].metrics["macs"]
            limits = np.geomspace(most, most / FRONT_SPAN, count) + 0.5
            firsts = ([r for r in outcome.front if r.metrics["macs"] <= m][:1] for m in limits)
            return list({record.id: record for first in firsts for record in first}.values())
        seeds = [record for record in outcome.best if record.operator == "seed"]
        shapes: dict[tuple, Record[Genome]] = {}
        for record in outcome.best:
            genome = record.genome
            shape = genome.source, genome.size, record.metrics["depth"], bool(genome.added)
            shapes.setdefault(shape, record)
        order = [outcome.best[0], *seeds[:1], *shapes.values(), *outcome.best]
        return list({record.id: record for record in order}.values())[:count]

    def network(self, genome: Genome, weights: bytes | None = None) -> GraphNetwork:
        views = self.views(self.input(genome), torch.arange(len(self.probe)), FINALIST_VIEWS)
        reference = Reference(self.on_device[genome.source].network, views)
        return self.readied(self.express(genome, reference))

    @torch.no_grad()
    def readied(self, network: GraphNetwork) -> GraphNetwork:
        """Give a network on our device a solved head, and norms that suit the target."""
        images, head = self.images.resized(network.input), network.head
        batches = images.batches(batch_size(images, self.device))
        features = torch.cat([network.embed(x) for x, _ in batches])
        ridge = solve_head(features, images.labels.to(self.device), len(head.bias), head.weight)
        share = HEAD_START if self.recipe.epochs else 1.0
        head.load_state_dict({"weight": share * ridge.weight, "bias": share * ridge.bias})
        rebase_norms(network, self.views(network.input, torch.arange(len(images)), FINALIST_VIEWS))
        return network
