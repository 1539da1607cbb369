"""Algorithms that breed a population of fixed size."""

from deap import tools

from ..individual import Individual, ranked
from ..toolbox import Toolbox
from .baselines import seeds_among


def paper(
    population: list[Individual], toolbox: Toolbox, mu: int, lambda_: int, cxpb: float, mutpb: float
) -> None:
    """Algorithm 1 of the CENAS paper: cross over, mutate, score, and reduce to the best."""
    seeds = toolbox.score(seeds_among(population) or population[:])
    population[:] = seeds
    mutants = [toolbox.mutant(toolbox.rng.choice(seeds)) for _ in range(mu - len(seeds))]
    population[:] = ranked(seeds + toolbox.score(mutants))[:mu]
    for _ in toolbox.generations():
        children = [
            toolbox.child(lambda: toolbox.rng.choice(population), cxpb, mutpb)
            for _ in range(lambda_)
        ]
        toolbox.score(children, rivals=population if len(population) == mu else ())
        population[:] = ranked(population + children)[:mu]


def nsga2(
    population: list[Individual], toolbox: Toolbox, mu: int, lambda_: int, cxpb: float, mutpb: float
) -> None:
    """NSGA-II (Deb et al., 2002): survival and mating by front, then by crowding distance."""

    def standing() -> list[Individual]:
        fronts = tools.sortNondominated(population, len(population))
        for front in fronts:
            tools.emo.assignCrowdingDist(front)
            front.sort(key=lambda each: -each.fitness.crowding_dist)
        return [each for front in fronts for each in front]

    def tournament() -> Individual:
        return population[min(toolbox.rng.choices(range(len(population)), k=2))]

    toolbox.score(population)
    for _ in toolbox.generations():
        population[:] = standing()
        children = toolbox.score([toolbox.child(tournament, cxpb, mutpb) for _ in range(lambda_)])
        pool = ranked(population + children)
        population[:] = toolbox.select(pool, mu) if len(pool) > mu else pool


def aging(
    population: list[Individual],
    toolbox: Toolbox,
    mu: int,
    lambda_: int,
    cxpb: float,
    mutpb: float,
    batch: int,
) -> None:
    """Aging evolution (Real et al., 2019): tournaments choose parents, and the oldest die."""
    toolbox.score(population)
    if len(population) > mu:
        population[:] = reversed(ranked(population)[:mu])
    for size in toolbox.batches(lambda_, batch):
        children = [
            toolbox.child(lambda: toolbox.select(population, 1)[0], cxpb, mutpb)
            for _ in range(size)
        ]
        population[:] = (population + toolbox.score(children))[-mu:]
