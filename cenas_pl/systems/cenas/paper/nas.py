"""The paper's NAS and NAS-T: only the architecture evolves, and every candidate is trained."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import nn

from datamodules.images.images import Images
from evolution.genomes.expansion import Genome
from evolution.space import Candidate, Evaluation

from ....config import Config
from ....models.graph import GraphNetwork
from ....models.inheritance import inherit, pieces
from ....training import Job, accuracies, infer
from ....training.augment import Augmented
from ....training.checkpoints import to_bytes
from ....training.devices import one_device
from ....training.learner import fit_together, side_by_side
from ....training.task import Task
from ..sources.builtin import keras_initialised
from ..surgery.budget import Fitter
from ..surgery.express import Source
from .space import PaperSpace


class NasSpace(PaperSpace):
    cacheable = False

    def __init__(
        self, config: Config, sources: Mapping[str, Source], fitter: Fitter, probe: Images
    ) -> None:
        super().__init__(config, sources, fitter, probe)
        self.mutations = self.operators.architecture_mutations()
        self.transfers = config.expansion.alphas == "inherited"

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

    def evaluate(self, candidates: Sequence[Candidate[Genome]]) -> list[Evaluation]:
        trainer = one_device(self.config.trainer)
        count, evaluations = side_by_side(trainer), []
        for start in range(0, len(candidates), count):
            group = [(c.genome, Task.resumed(self._job(c))) for c in candidates[start:][:count]]
            if pending := [task for _, task in group if task.pending]:
                fit_together(pending, trainer)
            evaluations += [self._scored(genome, task.job.network) for genome, task in group]
        return evaluations

    def _job(self, candidate: Candidate[Genome]) -> Job:
        genome, epochs = candidate.genome, self.config.expansion.candidate_epochs
        recipe = replace(self.config.finetune, epochs=epochs, min_steps=0)
        torch.manual_seed(candidate.seed)
        network = self._child_of(genome, candidate.inherited if self.transfers else ())
        images = Augmented(self.images.resized(self.input(genome)), recipe)
        return Job(network, images, recipe, candidate.seed)

    def _scored(self, genome: Genome, network: nn.Module) -> Evaluation:
        assert isinstance(network, GraphNetwork)
        images = self.images.resized(self.input(genome))
        fitness = accuracies(*infer(network, images, self.config.trainer))[1]
        weights = None if math.isnan(fitness) else to_bytes(pieces(_by_structure(network, genome)))
        return Evaluation(self.fitter.with_costs(genome, {"fitness": fitness}), weights)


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
