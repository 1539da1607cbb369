"""Algorithms in which genomes compete mostly within their species."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ..individual import Individual, ranked
from ..toolbox import TRIES, Toolbox
from .options import Count, NonNegative, Share
from .speciation import by_medoids, by_threshold, mean_ranks, quotas

ELITES = 5


def k_medoids(
    population: list[Individual],
    toolbox: Toolbox,
    lambda_: int,
    cxpb: float,
    mutpb: float,
    species: Count = 5,
    extinction: Share = 0.5,
) -> None:
    """Backprop NEAT's loop (Ha, 2016): a fixed number of species, each with an equal brood.

    With probability `extinction`, the worst species takes its parents from the best.
    """
    toolbox.score(population)
    for _ in toolbox.generations():
        everyone = ranked(population)
        groups = by_medoids(everyone, _distance(toolbox), species, toolbox.rng)
        groups.sort(key=lambda group: everyone.index(group[0]))
        survivors = everyone[:ELITES] + [group[0] for group in groups]
        if toolbox.rng.random() < extinction:
            groups[-1] = groups[0]
        children = [
            toolbox.child(partial(_choose, toolbox, group), cxpb, mutpb)
            for group, brood in zip(groups, quotas([1] * len(groups), lambda_), strict=True)
            for _ in range(brood)
        ]
        population[:] = ranked(survivors + toolbox.score(children))


@dataclass
class _Species:
    champion: Individual
    improved: int
    """The generation in which its champion last changed."""


def stagnation(
    population: list[Individual],
    toolbox: Toolbox,
    lambda_: int,
    cxpb: float,
    mutpb: float,
    threshold: NonNegative = 0.3,
    patience: Count = 4,
    species: Count = 5,
) -> None:
    """Speciation with an archive (Rawal and Miikkulainen, 2018).

    Only the best `species` live on. One that has not improved for `patience` generations is
    archived, and a child that would belong to an archived species is mutated again.
    """
    distance = _distance(toolbox)
    living: dict[int, _Species] = {}
    archive: list[Individual] = []

    def novel(child: Individual) -> Individual:
        for _ in range(TRIES):
            if all(distance(child, old) > threshold for old in archive):
                break
            child = toolbox.mutant(child)
        return child

    toolbox.score(population)
    for generation in toolbox.generations():
        champions = {number: each.champion for number, each in living.items()}
        groups = by_threshold(ranked(population), distance, threshold, champions)
        best = sorted(groups, key=lambda n: groups[n][0].fitness.wvalues, reverse=True)
        groups = {number: groups[number] for number in best[:species]}
        living = {
            number: living[number]
            if number in living and group[0].fitness.wvalues <= champions[number].fitness.wvalues
            else _Species(group[0], generation)
            for number, group in groups.items()
        }
        stagnant = [n for n, each in living.items() if generation - each.improved >= patience]
        archive += [living.pop(number).champion for number in stagnant]
        breeding = [groups[number] for number in living] or list(groups.values())
        ranks = mean_ranks([[each.fitness.wvalues[0] for each in group] for group in breeding])
        broods = quotas([r * len(g) for r, g in zip(ranks, breeding, strict=True)], lambda_)
        children = [
            novel(toolbox.child(partial(_choose, toolbox, group), cxpb, mutpb))
            for group, brood in zip(breeding, broods, strict=True)
            for _ in range(brood)
        ]
        elites = [each.champion for each in living.values()]
        population[:] = ranked(elites + toolbox.score(children))


def _distance(toolbox: Toolbox) -> Callable[[Individual, Individual], float]:
    distance = toolbox.space.distance
    assert distance is not None
    return lambda one, other: distance(one.genome, other.genome)


def _choose(toolbox: Toolbox, group: list[Individual]) -> Individual:
    return toolbox.select(group, 1)[0]
