"""A (1 + lambda) strategy for spaces that train their candidates."""

from ..individual import Individual, ranked
from ..toolbox import Toolbox
from .baselines import seeds_among
from .options import Count, NonNegative


def challenge(
    population: list[Individual],
    toolbox: Toolbox,
    lambda_: int,
    margin: NonNegative = 1.0,
    patience: Count | None = None,
) -> None:
    """The champion trains on beside its challengers, so that extra training alone never wins.

    The first seed is the first champion. Where a space scores several folds, a champion yields
    only to one that is ahead by more than `margin` standard errors, or to an equal that is better
    on a second objective. The search ends when it has stood for `patience` generations.
    Of seeds that are ahead and about equal, the earliest wins.
    A metric `noise_floor` is the least that a standard error against that individual can be.
    """
    seeds = toolbox.score(seeds_among(population) or population[:1])
    best, stood = ranked(seeds)[0], 0
    population[:] = [_winner(seeds, best, margin, safest_first=True)]
    for _ in toolbox.generations():
        champion = population[0]
        defender = toolbox.individual(champion.genome, [champion], "defend")
        challengers = [toolbox.mutant(champion) for _ in range(lambda_)]
        contest = toolbox.score([defender, *challengers])
        best = ranked([best, *contest])[0]
        winner = _winner(contest, best, margin)
        if champion.record and champion.record.folds:  # More training must earn its place too.
            winner = _winner([champion, winner], best, margin)
        population[:] = [champion if winner.failed else winner]
        stood = stood + 1 if population[0] is champion else 0
        if stood == patience:
            return


def _winner(
    contest: list[Individual], best_ever: Individual, margin: float, safest_first: bool = False
) -> Individual:
    """The first of the contest is the incumbent."""
    incumbent = contest[0]
    floor = incumbent.metrics.get("noise_floor", 0.0)
    ahead = [each for each in contest if _beats(each, incumbent, margin, floor)]
    winner = ranked(ahead)[0] if ahead else incumbent
    if safest_first:
        winner = next((each for each in ahead if not _beats(winner, each, margin / 2)), winner)
    # Against the best ever, since many small concessions would add up to a large one.
    equals = [each for each in contest if not _beats(best_ever, each, margin / 2)]
    return max([winner, *equals], key=lambda each: each.fitness.wvalues[1:])


def _beats(one: Individual, other: Individual, margin: float, floor: float = 0.0) -> bool:
    """Whether `one` leads by more than `margin` standard errors of their paired differences."""
    assert one.record and other.record
    error = one.record.standard_error(other.record)
    return one.fitness.wvalues[0] - other.fitness.wvalues[0] > margin * max(error, floor)
