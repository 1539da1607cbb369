"""Runs any algorithm on any space."""

import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, Generic

from deap import algorithms, tools

from .halving import Halving
from .individual import Individual, ranked
from .ledger import Ledger
from .plan import Plan
from .randomness import GlobalRandomness, derive
from .scorer import Finished, Progress, Scorer
from .settings import SearchSettings
from .space import Evaluate, G, Record, SearchError, Space
from .toolbox import Toolbox

__all__ = ["Outcome", "Progress", "check", "search"]


@dataclass(frozen=True)
class Outcome(Generic[G]):
    """What a search found. Each list has the best first, and each genome once."""

    population: list[Record[G]]
    """The final one."""
    best: list[Record[G]]
    """The best 64 ever seen."""
    front: list[Record[G]]
    """Those that no other beats on every objective."""
    hypervolume: float | None
    """Of the front, when there are several objectives."""
    evaluations: int
    seconds: float
    """Of this call alone."""
    weights: Callable[[Record[G]], bytes | None]
    """The weights that the evaluation of one of these records returned."""


def check(space: Space[Any] | type[Space[Any]] | None, settings: SearchSettings) -> None:
    """Raise `SearchError` if the search cannot work. A class or None checks what it can."""
    Plan(settings, space)


def search(
    space: Space[G],
    settings: SearchSettings,
    *,
    seed: int,
    folder: Path | None = None,
    evaluate: Evaluate | None = None,
    deadline: float | None = None,
    report: Callable[[Progress], None] | None = None,
) -> Outcome[G]:
    """Search until the settings' limits, or the `time.monotonic()` deadline, are reached.

    The same call with the same `folder` replays its journal and carries on. `evaluate` stands in
    for the space's own, for example to spread batches over machines.
    """
    start = time.monotonic()
    plan = Plan(settings, space)
    randomness = GlobalRandomness(derive(seed, "globals"))
    outside = randomness.swapped()  # As a decorator it swaps anew at each call.
    ledger = Ledger(
        outside(evaluate or space.evaluate),
        Halving(settings),
        cacheable=space.cacheable,
        seed=seed,
        folder=folder,
        limit=settings.evaluations,
        deadline=deadline,
    )
    scorer = Scorer(ledger, settings, outside(report) if report else None)
    with closing(ledger), randomness.swapped():
        population = _evolve(space, plan, scorer, Random(derive(seed, "operators")))
    if ledger.journal and ledger.replaying:
        raise ledger.journal.mismatch(ledger.count)
    archive = scorer.archive
    if not archive.best:
        raise SearchError(
            f"None of the search's {ledger.count} evaluations gave finite values for "
            f"{', '.join(settings.metrics)}. Check the data, and lower any learning rate."
        )
    several = len(settings.objectives) > 1
    return Outcome(
        population=_records(population or archive.best[: settings.population]),
        best=_records(archive.best),
        front=_records(ranked(archive.front)),
        hypervolume=archive.hypervolume(settings.reference) if several else None,
        evaluations=ledger.count,
        seconds=time.monotonic() - start,
        weights=ledger.weights.read,
    )


def _evolve(space: Space[Any], plan: Plan, scorer: Scorer, rng: Random) -> list[Individual]:
    """Run the algorithm, and return its last population."""
    settings, run, selector = plan.settings, plan.algorithm.run, plan.selector()
    toolbox = Toolbox(space, scorer, plan.mutations, plan.crossovers, selector, rng)
    population = toolbox.first_population(settings.population)
    limits = [settings.evaluations]
    if settings.last_generation is not None:
        limits.append(len(population) + settings.last_generation * plan.offspring)
    scorer.total = min(filter(None, limits))
    if run is algorithms.eaMuPlusLambda and selector.function is tools.selBest:
        toolbox.register("map", toolbox.map, rivals=population)
    with suppress(Finished):
        result = run(population, toolbox, **plan.arguments)
        returned = result[0] if isinstance(result, tuple) else result  # DEAP adds a logbook.
        population = returned if isinstance(returned, list) else population
    size = max(len(population), settings.population)
    pool = ranked([*population, *scorer.cut_short])
    return ranked(tools.selNSGA2(pool, size)) if len(pool) > size else pool


def _records(individuals: Iterable[Individual]) -> list[Record[Any]]:
    return [each.record for each in individuals if each.record]
