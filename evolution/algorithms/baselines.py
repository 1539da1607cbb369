"""What evolution has to beat. `random_walk` and `greedy` are the paper's R-CENAS and G-CENAS."""

from ..individual import Individual, ranked
from ..toolbox import Toolbox


def seeds_among(population: list[Individual]) -> list[Individual]:
    return [each for each in population if each.operator == "seed"]


def ranked_seeds(population: list[Individual], toolbox: Toolbox) -> list[Individual]:
    """Where a single line of descent starts: the space's seeds, or else one sample, scored."""
    return ranked(toolbox.score(seeds_among(population) or population[:1]))


def random_search(population: list[Individual], toolbox: Toolbox, mu: int, lambda_: int) -> None:
    """Independent samples. The population is the best so far."""
    population[:] = ranked(toolbox.score(population))[:mu]
    for _ in toolbox.generations():
        samples = toolbox.score([toolbox.sample() for _ in range(lambda_)])
        population[:] = ranked(population + samples)[:mu]


def random_walk(population: list[Individual], toolbox: Toolbox, mu: int, lambda_: int) -> None:
    """A chain of mutations from the best seed, blind to fitness. The population is its best."""
    population[:] = ranked_seeds(population, toolbox)[:mu]
    current = population[0]
    for _ in toolbox.batches(lambda_, 1):
        (current,) = toolbox.score([toolbox.mutant(current)])
        population[:] = ranked([*population, current])[:mu]


def greedy(population: list[Individual], toolbox: Toolbox, mu: int, lambda_: int) -> None:
    """Move to the best of some mutants unless it is worse. The population is the latest stops."""
    population[:] = ranked_seeds(population, toolbox)[:1]
    for _ in toolbox.generations():
        current = population[0]
        neighbours = [toolbox.mutant(current) for _ in range(lambda_)]
        best = ranked([*toolbox.score(neighbours, rivals=[current]), current])[0]
        population[:] = ranked([best, *population])[:mu]
