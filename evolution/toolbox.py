"""All that an algorithm works with."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from random import Random
from typing import Any

from deap import base

from .individual import Fitness, Individual
from .operators import Operators
from .scorer import Scorer
from .space import Space

TRIES = 10
"""How often an operator is drawn again in the hope of a genome that is new."""


class Toolbox(base.Toolbox):
    """A DEAP toolbox (`clone`, `mate`, `mutate`, `select`, `evaluate`, `map`) over a space.

    An algorithm is `function(population, toolbox, ...)`. It gets the first population unscored
    and keeps that list up to date in place, because `score` and `map` raise to end the search
    when a limit is reached. It draws from `rng` or from the global generators, and from nothing
    else, so that it can be replayed.
    """

    def __init__(
        self,
        space: Space[Any],
        scorer: Scorer,
        mutations: Operators,
        crossovers: Operators,
        select: Callable[[Sequence[Individual], int], list[Individual]],
        rng: Random,
    ) -> None:
        super().__init__()
        del self.map  # The base class registers the built-in one.
        self.space, self.select, self.rng = space, select, rng
        self._scorer, self._mutations, self._crossovers = scorer, mutations, crossovers
        self._proposed: set[bytes] = set()
        self._mapped = False

    def individual(
        self, genome: Any, parents: Iterable[Individual] = (), operator: str = "custom"
    ) -> Individual:
        """Repair and wrap a genome. It will inherit its parents' weights."""
        lineage = {record.id: record for parent in parents for record in parent.lineage}
        fitness = Fitness(self._scorer.objectives.signs)
        return Individual(self.space.repair(genome), fitness, tuple(lineage.values()), operator)

    def first_population(self, size: int) -> list[Individual]:
        """All of the space's seeds, then samples up to `size`."""
        seeds = dict.fromkeys(self.individual(seed, (), "seed") for seed in self.space.seeds())
        self._proposed.update(seed.key for seed in seeds)
        return [*seeds, *(self.sample() for _ in range(size - len(seeds)))]

    def sample(self) -> Individual:
        """A random individual, a new one if that can be found."""
        return self._fresh(lambda: self.individual(self.space.sample(self.rng), (), "sample"))

    def mutant(self, parent: Individual, tries: int = TRIES) -> Individual:
        """A child by one mutation, a new one if that can be found. The parent may be unscored."""
        return self._fresh(lambda: self._vary(self._mutations, parent), parent, tries)

    def crossed(self, one: Individual, other: Individual) -> Individual:
        """A child by crossover, which is given the fitter parent first."""
        if one.record and other.record and other.fitness.wvalues > one.fitness.wvalues:
            one, other = other, one
        return self._vary(self._crossovers, one, other)

    def child(self, pick: Callable[[], Individual], cxpb: float, mutpb: float) -> Individual:
        """A child of parents from `pick`. One that is not crossed into something new is mutated."""
        parent = pick()
        if self._crossovers and self.rng.random() < cxpb:
            child = self.crossed(parent, pick())
            if self.rng.random() >= mutpb and child != parent and self._claim(child):
                return child
            parent = child
        return self.mutant(parent)

    def is_scored(self, individual: Individual) -> bool:
        """Whether its genome's score is in the cache."""
        return self._scorer.ledger.knows(individual)

    def score(self, batch: list[Individual], rivals: Sequence[Individual] = ()) -> list[Individual]:
        """Give every unscored individual its record and fitness, and return the batch.

        Name `rivals` only if one that ranks below all of them is sure to be thrown away: its
        evaluation may then stop early.
        """
        self._proposed.clear()
        for operator, success in self._scorer.score(batch, rivals):
            for name in operator.split("+"):
                self._mutations.credit(name, success)
                self._crossovers.credit(name, success)
        return batch

    def generations(self) -> Iterator[int]:
        """Count from 1 until the search's limits are reached."""
        while True:
            yield self._scorer.next_generation()

    def batches(self, offspring: int, batch: int) -> Iterator[int]:
        """Batch sizes for a steady-state algorithm, which add up to `offspring` a generation."""
        owed = 0
        for _ in self.generations():
            owed += offspring
            while owed > 0:
                yield batch
                owed -= batch

    # The rest is DEAP's protocol, in which operators work in place.

    def mutate(self, individual: Individual) -> tuple[Individual]:
        return (individual.become(self.mutant(individual)),)

    def mate(self, one: Individual, other: Individual) -> tuple[Individual, Individual]:
        first, second = self.crossed(one, other), self.crossed(other, one)
        return one.become(first), other.become(second)

    def evaluate(self, individual: Individual) -> tuple[float, ...]:
        return self.score([individual])[0].fitness.values

    def map(
        self, function: Callable[..., Any], items: Iterable[Any], rivals: Sequence[Individual] = ()
    ) -> list[Any]:
        """Mapping `evaluate` scores one batch, and after the first time starts a generation."""
        if function != self.evaluate:
            return [function(item) for item in items]
        if self._mapped:
            self._scorer.next_generation()
        self._mapped = True
        return [each.fitness.values for each in self.score(list(items), rivals)]

    def _vary(self, operators: Operators, *parents: Individual) -> Individual:
        name, operator = operators.draw(self.rng)
        genome = operator(*(parent.genome for parent in parents), self.rng)
        steps = name if parents[0].record else f"{parents[0].operator}+{name}"
        return self.individual(genome, parents, steps)

    def _fresh(
        self, make: Callable[[], Individual], parent: Individual | None = None, tries: int = TRIES
    ) -> Individual:
        changed = None
        for _ in range(tries):
            if (child := make()) != parent:
                if self._claim(child):
                    return child
                changed = child
        return changed or child

    def _claim(self, individual: Individual) -> bool:
        """Whether it is neither scored nor already proposed for the next batch."""
        if individual.key in self._proposed or self.is_scored(individual):
            return False
        self._proposed.add(individual.key)
        return True
