"""CoDeepNEAT (Miikkulainen et al., 2017): networks assembled from blueprints and modules."""

from dataclasses import replace
from random import Random

from evolution.genomes import codeepneat
from evolution.genomes.codeepneat import Assembly

from ...config import Config, Recipe
from ...models.base import Network
from ...running.run import Run
from ...training import Job
from ..images import ImageSystem
from ..trained import ImageSpace
from .network import Assembled, CoDeepNet


class AssemblySpace(ImageSpace[Assembly]):
    genome_type = Assembly
    mutations = codeepneat.MUTATIONS
    crossovers = codeepneat.CROSSOVERS
    features = staticmethod(codeepneat.features)
    distance = staticmethod(codeepneat.distance)
    blueprints = True
    """Coevolution can take its genomes apart."""

    def sample(self, rng: Random) -> Assembly:
        return codeepneat.sample(self.config.codeepneat.depth, self.config.codeepneat.growth, rng)

    def build(self, genome: Assembly, width: int) -> CoDeepNet:
        return CoDeepNet(Assembled(genome, width, self.input, self.classes))

    def job(self, network: Network, recipe: Recipe, seed: int) -> Job:
        return at_own_rate(super().job(network, recipe, seed), network)


class CoDeepNeat(ImageSystem[Assembly]):
    space_type = AssemblySpace

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.candidates = AssemblySpace(self, config.codeepneat)
        self.candidates.check_budget(codeepneat.plain(config.codeepneat.depth))

    def space(self, run: Run) -> AssemblySpace:
        return self.candidates

    def network(self, genome: Assembly, weights: bytes | None) -> Network:
        return self.candidates.finalist(self.candidates.network(genome), weights)

    def job(self, network: Network, final: bool) -> Job:
        return at_own_rate(super().job(network, final), network)


def at_own_rate(job: Job, network: Network) -> Job:
    rate = job.recipe.learning_rate * network.architecture.assembly.blueprint.rate
    return replace(job, recipe=replace(job.recipe, learning_rate=rate))
