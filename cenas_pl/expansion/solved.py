"""The default search space: alphas are solved, and fitness comes from held-out predictions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.images import Images
from evolution.genomes.expansion import Genome
from evolution.genomes.expansion_operators import ShapeOperators
from evolution.space import Candidate, Metrics

from ..config import Recipe
from ..networks.graph import GraphNetwork
from ..training import accuracies
from ..training.augment import Augmented
from ..training.devices import TrainerOptions, autocast
from ..training.scoring import balanced, batch_size
from .budget import Fitter
from .express import Reference, Source, express
from .head import solve_head
from .space import ExpansionSpace

REPAIR_VIEWS = 96
FINAL_REPAIR_VIEWS = 384
FEW = 128
"""With fewer images than this, both halves take a turn at being held out."""


class SolvedSpace(ExpansionSpace):
    def __init__(
        self,
        sources: Mapping[str, Source],
        fitter: Fitter,
        trainer: TrainerOptions,
        probe: Images,
        losses: Mapping[str, Sequence[Tensor]],
        recipe: Recipe,
    ) -> None:
        super().__init__(sources, fitter, trainer)
        self.probe, self.losses, self.recipe = probe, losses, recipe
        operators = ShapeOperators(self.skeletons)
        self.mutations, self.crossovers = operators.mutations(), operators.crossovers()
        self.operators = operators
        count = len(probe)
        first, rest = torch.arange(count).tensor_split([min(count // 2, REPAIR_VIEWS)])
        self.folds = [(first, rest), (rest, first)] if count < FEW else [(first, rest)]

    def seeds(self) -> Sequence[Genome]:
        """Each source at each size: whole where that fits, and else trimmed where it hurts least."""
        seeds = []
        for name, skeleton in self.skeletons.items():
            for size in skeleton.sizes:
                whole = skeleton.whole(size)
                seeds.append(
                    self.fitter.costs[name].trim(
                        whole, self.fitter.limits(whole), self.losses[name]
                    )
                )
        return seeds

    def sample(self, rng: Random) -> Genome:
        return self.operators.sample(rng)

    @cached_property
    def images(self) -> Images:
        return self.probe.to(self.device)

    def reference(self, name: str, size: int, indices: Tensor, views: int) -> Reference:
        """From randomly moved copies of some of the images."""
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(0)
            moved = Augmented(self.images.resized(size), self.recipe)
            x, _ = moved.take(indices[torch.arange(views) % len(indices)])
        return Reference(self.on_device[name].network, x)

    @cached_property
    def fold_references(self) -> Callable[[str, int], list[Reference]]:
        def references(name: str, size: int) -> list[Reference]:
            return [self.reference(name, size, fitted, REPAIR_VIEWS) for fitted, _ in self.folds]

        return lru_cache(maxsize=8 // len(self.folds))(references)

    def network(self, genome: Genome) -> GraphNetwork:
        everything = torch.arange(len(self.probe))
        reference = self.reference(genome.source, genome.size, everything, FINAL_REPAIR_VIEWS)
        network, _ = express(self.on_device[genome.source], genome, reference)
        network.clear_head()
        return network

    def held_out(self, genome: Genome) -> tuple[Tensor, Tensor]:
        """Logits for images that neither the repair nor the head was solved on, and labels."""
        images = self.images.resized(genome.size)
        step, features = batch_size(images, self.device), []
        references = self.fold_references(genome.source, genome.size)
        for (_, held), reference in zip(self.folds, references, strict=True):
            network, _ = express(self.on_device[genome.source], genome, reference)
            with autocast(self.device, network, wanted=self.device.type == "cpu"):
                features += [network.embed(images.take(i)[0]).float() for i in held.split(step)]
        labels = images.labels[torch.cat([held for _, held in self.folds])].to(self.device)
        ridge = solve_head(
            torch.cat(features), labels, network.head.out_features, network.head.weight
        )
        return ridge.held_out.cpu(), labels.cpu()

    def score(self, candidate: Candidate[Genome]) -> Metrics:
        logits, labels = self.held_out(candidate.genome)
        accuracy = accuracies(logits, labels)[1]
        loss = (F.cross_entropy(logits, labels, reduction="none") * balanced(labels)).mean()
        smoothing = 1 / (1 + len(labels) / 1000)
        fitness = (1 - smoothing) * accuracy + smoothing * float(torch.exp(-loss))
        return {"fitness": fitness, "accuracy": accuracy}
