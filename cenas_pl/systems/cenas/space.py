"""What the paper's search space and the default one share."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from datamodules.images.images import Images
from datamodules.images.input import Input
from evolution.engine import Outcome
from evolution.genomes.expansion import Genome
from evolution.genomes.expansion_operators import ShapeOperators
from evolution.genomes.paper_operators import PaperOperators
from evolution.space import Record, Space

from ...config import Recipe
from ...models.graph import GraphNetwork
from ...training.augment import oversampled
from ...training.devices import TrainerOptions, device_of
from .settings import ExpansionSettings
from .surgery.budget import BudgetConstraint
from .surgery.express import Source

DEPTH_BINS = 12


class ExpansionSpace(Space[Genome]):
    genome_type = Genome

    def __init__(
        self,
        settings: ExpansionSettings,
        recipe: Recipe,
        trainer: TrainerOptions,
        sources: Mapping[str, Source],
        constraint: BudgetConstraint,
        probe: Images,
    ) -> None:
        """`probe` holds the training images that score candidates."""
        self.settings, self.recipe, self.trainer = settings, recipe, trainer
        self.sources, self.constraint, self.probe = sources, constraint, probe
        self.skeletons = {name: source.anatomy.skeleton for name, source in sources.items()}
        self.operators = self.make_operators()
        self.mutations, self.crossovers = self.operators.mutations(), self.operators.crossovers()

    @abstractmethod
    def make_operators(self) -> ShapeOperators | PaperOperators: ...

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached on this machine's device."""
        cached = {
            n for n in vars(self) if isinstance(getattr(type(self), n, None), cached_property)
        }
        state = {name: value for name, value in vars(self).items() if name not in cached}
        return state | {"probe": self.probe.portable(self.inputs())}

    def inputs(self) -> list[Input]:
        """All at which a candidate may read images."""
        anatomies = [source.anatomy for source in self.sources.values()]
        inputs = [each.input(size) for each in anatomies for size in each.skeleton.sizes]
        recipes = Recipe(colour=0.1), Recipe(zoom=1)
        return [self.probe.input, *inputs, *(oversampled(x, r) for x in inputs for r in recipes)]

    def input(self, genome: Genome) -> Input:
        return self.sources[genome.source].anatomy.input_of(genome)

    @cached_property
    def device(self) -> torch.device:
        return device_of(self.trainer)

    @cached_property
    def on_device(self) -> dict[str, Source]:
        return {
            name: replace(
                source,
                network=deepcopy(source.network).to(self.device),
                mapping=source.mapping.to(self.device),
            )
            for name, source in self.sources.items()
        }

    @cached_property
    def images(self) -> Images:
        return self.probe.to(self.device)

    def repair(self, genome: Genome) -> Genome:
        return self.constraint.fit(genome)

    @abstractmethod
    def finalists(self, outcome: Outcome, count: int) -> Sequence[Record[Genome]]: ...

    @abstractmethod
    def network(self, genome: Genome, weights: bytes | None = None) -> GraphNetwork:
        """The genome as a finalist, ready for fine-tuning."""

    def features(self, genome: Genome) -> Sequence[float]:
        """The source, size and depth, and how much of each stretch of the source is kept."""
        skeleton = self.skeletons[genome.source]
        depth = skeleton.ends[-1] + 1

        def by_depth(places: Sequence[int], values: Sequence[float]) -> list[float]:
            bins = np.array(places, dtype=int) * DEPTH_BINS // depth
            counts = np.bincount(bins, minlength=DEPTH_BINS).clip(1)
            return (np.bincount(bins, values, DEPTH_BINS) / counts).tolist()

        kept = [(g.width / w) ** 0.5 for g, w in zip(genome.groups, skeleton.widths, strict=True)]
        return [
            *(float(name == genome.source) for name in self.skeletons),
            np.log2(genome.size / skeleton.sizes[0]),
            2 * genome.end / depth,
            len(genome.added) / 4,
            sum(len(part.edits) for part in genome.parts) / 100,
            *by_depth(skeleton.places, kept),
            *by_depth(skeleton.removable, [at in genome.removed for at in skeleton.removable]),
        ]

    def distance(self, a: Genome, b: Genome) -> float:
        return float(np.linalg.norm(np.subtract(self.features(a), self.features(b))))
