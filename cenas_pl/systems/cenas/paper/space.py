"""What the CENAS paper's search shares with its NAS baselines."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from evolution.engine import Outcome
from evolution.genomes.expansion import Filter, Filters, Genome
from evolution.genomes.paper_operators import PaperOperators
from evolution.space import Record

from ....models.graph import GraphNetwork
from ..space import ExpansionSpace
from ..surgery.express import express

LEAST_ALPHA = 1e-6


class PaperSpace(ExpansionSpace):
    """Fitness is mean per-class accuracy on the training images."""

    operators: PaperOperators

    def make_operators(self) -> PaperOperators:
        return PaperOperators(self.skeletons)

    def seeds(self) -> Sequence[Genome]:
        """Each source as it is, under the head that the class mapping gives."""
        seeds = []
        for source in self.sources.values():
            rows = []
            for row, alphas in enumerate(source.mapping.tolist()):
                terms = tuple((round(a, 6), f) for f, a in enumerate(alphas) if a >= LEAST_ALPHA)
                rows.append(Filter(row, 0, terms or ((0.0, 0),)))
            skeleton = source.anatomy.skeleton
            whole = skeleton.whole(skeleton.sizes[-1])
            seeds.append(replace(whole, head=Filters(len(rows), tuple(rows))))
        return seeds

    def sample(self, rng: Random) -> Genome:
        return rng.choice(list(self.mutations.values()))(rng.choice(self.seeds()), rng)

    def finalists(self, outcome: Outcome, count: int) -> Sequence[Record[Genome]]:
        return outcome.population[:count]

    def network(self, genome: Genome, weights: bytes | None = None) -> GraphNetwork:
        return express(self.on_device[genome.source], genome)
