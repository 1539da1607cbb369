"""AmoebaNet (Real et al., 2019): cells evolve in a small network, which is then scaled up."""

from functools import partial
from random import Random
from typing import Self

from evolution.genomes import amoebanet
from evolution.genomes.amoebanet import AMOEBANET_A, Cells

from ...models.base import Network
from ...running.run import Run
from ..images import ImageSystem
from ..trained import ImageSpace, widest_within
from .network import AmoebaNet, Stacks
from .settings import AmoebaConfig, AmoebaNetSettings


class CellSpace(ImageSpace[Cells]):
    genome_type = Cells
    mutations = amoebanet.MUTATIONS
    crossovers = amoebanet.CROSSOVERS
    features = staticmethod(amoebanet.features)
    distance = staticmethod(amoebanet.distance)
    settings: AmoebaNetSettings

    def sample(self, rng: Random) -> Cells:
        return amoebanet.sample(rng)

    def build(self, genome: Cells, width: int, repeats: int | None = None) -> AmoebaNet:
        repeats = repeats or self.settings.repeats
        return AmoebaNet(Stacks(genome, repeats, width, self.input, self.classes))


class Amoeba(ImageSystem[Cells]):
    config_type = AmoebaConfig
    space_type = CellSpace
    config: AmoebaConfig
    space: CellSpace

    def __init__(self, config: AmoebaConfig) -> None:
        super().__init__(config)
        self.space = CellSpace(self, config.amoebanet)
        self.space.check_budget(AMOEBANET_A)

    def prepare(self, run: Run) -> Self:
        run.time_inference(self.network(AMOEBANET_A, None))
        return self

    def network(self, genome: Cells, weights: bytes | None) -> Network:
        """Scaled up as far as the budget allows, but never narrowed to make it deeper."""
        if not self.config.finetune.epochs:
            return self.space.finalist(self.space.network(genome), weights)
        settings, budget = self.config.amoebanet, self.config.budget
        for repeats in range(settings.final_repeats, settings.repeats - 1, -1):
            build = partial(self.space.build, genome, repeats=repeats)
            network = widest_within(budget, build, settings.final_width)
            if network is not None and network.architecture.width >= settings.width:
                break
        return self.space.finalist(network, weights)
