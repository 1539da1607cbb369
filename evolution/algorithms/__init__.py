"""The algorithms by short name. Each is a plain function over a `Toolbox`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from deap.algorithms import eaMuCommaLambda, eaMuPlusLambda, eaSimple

from .baselines import greedy, random_search, random_walk
from .challenge import challenge
from .coevolution import coevolution
from .genetic import aging, nsga2, paper
from .map_elites import map_elites
from .speciated import k_medoids, stagnation
from .surrogate import surrogate


@dataclass(frozen=True)
class Algorithm:
    """A function `run(population, toolbox, ...)`, with what it needs and what suits it.

    It is passed those of `mu` (population), `lambda_` (offspring), `cxpb`, `mutpb`, `ngen` and
    `batch` that it names, and `search.options`.
    """

    run: Callable[..., Any]
    needs: tuple[str, ...] = ("mutations",)
    """Attributes that the space must have, such as features, distance or crossovers."""
    selector: str = "selTournament"
    choice: Callable[[int, int], tuple[int, int]] | None = None
    """From `mu` and `lambda_`, the pool's size and how many `select` takes: tried beforehand."""
    crossover_rate: float = 0.3
    mutation_rate: float = 0.7
    adaptive: bool = False
    offspring_factor: int = 1
    """The default offspring, in populations."""
    starts_at_random: bool = True
    """Whether it scores a whole population of samples before it selects anything."""


def _survivors(mu: int, lambda_: int) -> tuple[int, int]:
    return mu + lambda_, mu


ALGORITHMS = {
    "paper": Algorithm(paper, crossover_rate=1.0, mutation_rate=0.5, starts_at_random=False),
    "nsga2": Algorithm(nsga2, selector="selNSGA2", choice=_survivors, crossover_rate=0.7),
    "aging": Algorithm(aging, choice=lambda mu, _: (mu, 1), crossover_rate=0.0, adaptive=True),
    "surrogate": Algorithm(surrogate, needs=("mutations", "features"), starts_at_random=False),
    "map_elites": Algorithm(map_elites),
    "greedy": Algorithm(greedy, starts_at_random=False),
    "random_walk": Algorithm(random_walk, starts_at_random=False),
    "random": Algorithm(random_search, needs=(), starts_at_random=False),
    "challenge": Algorithm(challenge, starts_at_random=False),
    "coevolution": Algorithm(
        coevolution, needs=("blueprints",), mutation_rate=0.8, starts_at_random=False
    ),
    "k_medoids": Algorithm(k_medoids, needs=("mutations", "distance"), mutation_rate=1.0),
    "stagnation": Algorithm(stagnation, needs=("mutations", "distance"), crossover_rate=0.6),
    "eaSimple": Algorithm(eaSimple, choice=lambda mu, _: (mu, mu), crossover_rate=0.5),
    "eaMuPlusLambda": Algorithm(eaMuPlusLambda, selector="selBest", choice=_survivors),
    "eaMuCommaLambda": Algorithm(
        eaMuCommaLambda,
        selector="selBest",
        choice=lambda mu, lambda_: (lambda_, mu),
        offspring_factor=2,
    ),
}
