"""A (1 + lambda) strategy for spaces that train their candidates."""

from ..individual import Individual, ranked
from ..toolbox import Toolbox
from .baselines import ranked_seeds


def challenge(population: list[Individual], toolbox: Toolbox, lambda_: int) -> None:
    """The champion trains on beside its challengers, so that extra training alone never wins."""
    population[:] = ranked_seeds(population, toolbox)[:1]
    for _ in toolbox.generations():
        champion = population[0]
        defender = toolbox.individual(champion.genome, [champion], "defend")
        challengers = [toolbox.mutant(champion) for _ in range(lambda_)]
        winner = ranked(toolbox.score([defender, *challengers]))[0]
        population[:] = [champion if winner.failed else winner]
