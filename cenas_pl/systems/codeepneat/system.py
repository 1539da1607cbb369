"""CoDeepNEAT (Miikkulainen et al., 2017): networks assembled from blueprints and modules."""

from dataclasses import replace
from random import Random
from typing import Self

from evolution.genomes import codeepneat
from evolution.genomes.codeepneat import Assembly

from ...config import Recipe
from ...models.base import Network
from ...running.run import Run
from ...training import Job
from ..images import ImageSystem
from ..trained import ImageSpace
from .network import Assembled, CoDeepNet
from .settings import CoDeepNeatConfig, CoDeepNeatSettings


class AssemblySpace(ImageSpace[Assembly]):
    genome_type = Assembly
    mutations = codeepneat.MUTATIONS
    crossovers = codeepneat.CROSSOVERS
    features = staticmethod(codeepneat.features)
    distance = staticmethod(codeepneat.distance)
    blueprints = True
    """Coevolution can take its genomes apart."""
    settings: CoDeepNeatSettings

    def sample(self, rng: Random) -> Assembly:
        return codeepneat.sample(self.settings.depth, self.settings.growth, rng)

    def build(self, genome: Assembly, width: int) -> CoDeepNet:
        return CoDeepNet(Assembled(genome, width, self.input, self.classes))

    def job(self, network: Network, recipe: Recipe, seed: int) -> Job:
        return at_own_rate(super().job(network, recipe, seed), network)


class CoDeepNeat(ImageSystem[Assembly]):
    config_type = CoDeepNeatConfig
    space_type = AssemblySpace
    config: CoDeepNeatConfig
    space: AssemblySpace

    def __init__(self, config: CoDeepNeatConfig) -> None:
        super().__init__(config)
        self.space = AssemblySpace(self, config.codeepneat)
        self.space.check_budget(codeepneat.plain(config.codeepneat.depth))

    def prepare(self, run: Run) -> Self:
        run.time_inference(self.network(codeepneat.plain(self.config.codeepneat.depth), None))
        return self

    def network(self, genome: Assembly, weights: bytes | None) -> Network:
        return self.space.finalist(self.space.network(genome), weights)

    def job(self, network: Network, final: bool, recipe: Recipe | None = None) -> Job:
        return at_own_rate(super().job(network, final, recipe), network)


def at_own_rate(job: Job, network: Network) -> Job:
    rate = job.recipe.learning_rate * network.architecture.assembly.blueprint.rate
    return replace(job, recipe=replace(job.recipe, learning_rate=rate))
