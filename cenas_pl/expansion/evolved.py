"""The paper's search space: alphas evolve, and fitness is accuracy on the training images."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from random import Random

import torch

from datamodules.images import Images
from evolution.engine import Outcome
from evolution.genomes.expansion import Filter, Filters, Genome
from evolution.genomes.expansion_operators import PaperOperators
from evolution.space import Candidate, Metrics, Record

from ..config import Config
from ..networks.graph import GraphNetwork
from ..training import accuracies
from ..training.scoring import batch_size
from .budget import Fitter
from .express import Source, express
from .space import ExpansionSpace


class EvolvedSpace(ExpansionSpace):
    def __init__(
        self, config: Config, sources: Mapping[str, Source], fitter: Fitter, probe: Images
    ) -> None:
        super().__init__(config, sources, fitter, probe)
        operators = PaperOperators(self.skeletons)
        self.mutations, self.crossovers = operators.mutations(), operators.crossovers()

    def seeds(self) -> Sequence[Genome]:
        """Each source as it is, under the head that the class mapping gives."""
        seeds = []
        for source in self.sources.values():
            rows = [
                Filter(row, 0, tuple((round(a, 6), f) for f, a in enumerate(alphas) if a >= 1e-6))
                for row, alphas in enumerate(source.mapping.tolist())
            ]
            skeleton = source.anatomy.skeleton
            whole = skeleton.whole(skeleton.sizes[-1])
            seeds.append(replace(whole, head=Filters(len(rows), tuple(rows))))
        return seeds

    def sample(self, rng: Random) -> Genome:
        return rng.choice(list(self.mutations.values()))(rng.choice(self.seeds()), rng)

    def finalists(self, outcome: Outcome, count: int) -> Sequence[Record[Genome]]:
        return outcome.population[:count]

    def network(self, genome: Genome, weights: bytes | None = None) -> GraphNetwork:
        return express(self.on_device[genome.source], genome)[0]

    def plain(self, uncut: Genome) -> GraphNetwork:
        return self.network(uncut)

    def score(self, candidate: Candidate[Genome]) -> Metrics:
        network = self.network(candidate.genome)
        images = self.images.resized(network.size)
        logits = torch.cat([network(x) for x, _ in images.batches(batch_size(images, self.device))])
        return {"fitness": accuracies(logits.cpu(), images.labels)[1]}
