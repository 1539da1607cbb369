"""The paper's NAS and NAS-T: only the architecture evolves, and every candidate is trained."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import nn

from evolution.genomes.expansion import Genome
from evolution.space import Candidate, Evaluation

from ....models.graph import GraphNetwork
from ....models.inheritance import inherit
from ....training import Job, accuracies, infer
from ....training.augment import Augmented
from ....training.devices import one_device
from ....training.learner import jobs_per_device
from ...trained import TrainingSpace, passing_on
from ..sources.builtin import keras_initialised
from .space import PaperSpace


class NasSpace(TrainingSpace[Genome], PaperSpace):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.mutations = self.operators.architecture_mutations()
        self.transfers = self.settings.alphas == "inherited"

    def network(self, genome: Genome, weights: bytes | None = None) -> GraphNetwork:
        return self._child_of(genome, [weights] if weights else [])

    def _child_of(self, genome: Genome, parents: Sequence[bytes]) -> GraphNetwork:
        """What the parents lack is the source's, or is random where nothing is transferred."""
        if self.transfers:
            network = super().network(genome).cpu()
        else:
            source = self.sources[genome.source]
            graph, _ = source.anatomy.plan(genome, len(source.mapping))
            network = keras_initialised(GraphNetwork(graph)).eval()
        inherit(_by_structure(network, genome), parents)
        return network

    def trained_together(self) -> int:
        return jobs_per_device(one_device(self.trainer))

    def candidate_job(self, candidate: Candidate[Genome]) -> Job:
        genome, epochs = candidate.genome, self.settings.candidate_epochs
        recipe = replace(self.recipe, epochs=epochs, min_steps=0)
        network = self._child_of(genome, candidate.inherited if self.transfers else ())
        images = Augmented.at(self.input(genome), self.images, recipe)
        return Job(network, images, recipe, candidate.seed)

    def scored(self, genome: Genome, network: nn.Module) -> Evaluation:
        assert isinstance(network, GraphNetwork)
        logits, labels = infer(network, self.images.resized(self.input(genome)), self.trainer)
        metrics = self.constraint.with_costs(genome, {"fitness": accuracies(logits, labels)[1]})
        return passing_on(_by_structure(network, genome), metrics)


def _by_structure(network: GraphNetwork, genome: Genome) -> nn.Module:
    """Its layers, the added ones named by place and kernel, which other additions leave alone."""
    names: dict[str, str] = {}
    seen: Counter[str] = Counter()
    for index, layer in enumerate(genome.added):
        kind = f"after{layer.after}-kernel{layer.kernel}"
        seen[kind] += 1
        names[f"added{index}"] = f"{kind}-{seen[kind]}"
    units = {names.get(name, name): unit for name, unit in network.units.items()}
    return nn.ModuleDict({"units": nn.ModuleDict(units), "head": network.head})
