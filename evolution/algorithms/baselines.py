"""What evolution has to beat. `random_walk` and `greedy` are the paper's R-CENAS and G-CENAS."""

from ..individual import Individual, ranked
from ..toolbox import Toolbox


def starting_points(population: list[Individual]) -> list[Individual]:
    """The space's own seeds among the first population."""
    return [each for each in population if each.operator == "seed"]


def random_search(population: list[Individual], toolbox: Toolbox, mu: int, lambda_: int) -> None:
    """Independent samples. The population is the best so far."""
    population[:] = ranked(toolbox.score(population))[:mu]
    for _ in toolbox.generations():
        samples = toolbox.score([toolbox.sample() for _ in range(lambda_)])
        population[:] = ranked(population + samples)[:mu]


def random_walk(population: list[Individual], toolbox: Toolbox, mu: int, lambda_: int) -> None:
    """A chain of mutations from the best seed, blind to fitness. The population is its best."""
    population[:] = ranked(toolbox.score(starting_points(population) or population[:1]))[:mu]
    current = population[0]
    for _ in toolbox.batches(lambda_, 1):
        (current,) = toolbox.score([toolbox.mutant(current)])
        population[:] = ranked([*population, current])[:mu]


def greedy(population: list[Individual], toolbox: Toolbox, mu: int, lambda_: int) -> None:
    """Move to the best of some mutants unless it is worse. The population is the latest stops."""
    population[:] = ranked(toolbox.score(starting_points(population) or population[:1]))[:1]
    for _ in toolbox.generations():
        current = population[0]
        neighbours = [toolbox.mutant(current) for _ in range(lambda_)]
        best = ranked([*toolbox.score(neighbours, rivals=[current]), current])[0]
        population[:] = ranked([best, *population])[:mu]
