"""AmoebaNet (Real et al., 2019): cells evolve in a small network, which is then scaled up."""

from functools import partial
from random import Random

from evolution.genomes import amoebanet
from evolution.genomes.amoebanet import AMOEBANET_A, Cells

from ...config import Config
from ...models.base import Network
from ...running.run import Run
from ..images import ImageSystem
from ..trained import ImageSpace, widest_within
from .network import AmoebaNet, Stacks


class CellSpace(ImageSpace[Cells]):
    genome_type = Cells
    mutations = amoebanet.MUTATIONS
    crossovers = amoebanet.CROSSOVERS
    features = staticmethod(amoebanet.features)
    distance = staticmethod(amoebanet.distance)

    def sample(self, rng: Random) -> Cells:
        return amoebanet.sample(rng)

    def build(self, genome: Cells, width: int, repeats: int | None = None) -> AmoebaNet:
        repeats = repeats or self.config.amoebanet.repeats
        return AmoebaNet(Stacks(genome, repeats, width, self.input, self.classes))


class Amoeba(ImageSystem[Cells]):
    space_type = CellSpace

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.candidates = CellSpace(self, config.amoebanet)
        self.candidates.check_budget(AMOEBANET_A)

    def space(self, run: Run) -> CellSpace:
        return self.candidates

    def network(self, genome: Cells, weights: bytes | None) -> Network:
        """Scaled up as far as the budget allows, but never narrowed to make it deeper."""
        if not self.config.finetune.epochs:
            return self.candidates.finalist(self.candidates.network(genome), weights)
        settings, budget = self.config.amoebanet, self.config.budget
        for repeats in range(settings.final_repeats, settings.repeats - 1, -1):
            build = partial(self.candidates.build, genome, repeats=repeats)
            network = widest_within(budget, build, settings.final_width)
            if network is not None and network.architecture.width >= settings.width:
                break
        return self.candidates.finalist(network, weights)
