"""A genome as DEAP sees it: with a fitness, and here with its descent too."""

import math
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

from deap import base

from .journal import encode
from .settings import SearchSettings
from .space import Metrics, Record, SearchError

# DEAP's selectors go wrong on NaN and on infinities.
PENALTY = -1e30


class Fitness(base.Fitness):
    """The objectives of one search. `wvalues` has them signed so that more is better."""

    def __init__(self, weights: tuple[float, ...], wvalues: tuple[float, ...] = ()) -> None:
        self.weights = weights
        self.wvalues = wvalues

    def __deepcopy__(self, memo: object) -> "Fitness":
        return Fitness(self.weights, self.wvalues)


class Individual:
    """A genome and, once it is scored, its `record`, `metrics` and `fitness`."""

    __slots__ = ("fitness", "genome", "key", "operator", "parents", "record")

    def __init__(
        self,
        genome: Any,
        fitness: Fitness,
        parents: tuple[Record[Any], ...] = (),
        operator: str = "",
    ) -> None:
        self.genome = genome
        self.key = blake2b(encode(genome), digest_size=16).digest()
        self.fitness = fitness
        self.parents = parents
        self.operator = operator
        self.record: Record[Any] | None = None

    @property
    def metrics(self) -> Metrics:
        return self.record.metrics if self.record else {}

    @property
    def failed(self) -> bool:
        """Whether an objective came out as NaN or infinite."""
        return self.fitness.wvalues[:1] == (PENALTY,)

    @property
    def lineage(self) -> tuple[Record[Any], ...]:
        """The nearest scored ancestors that a child of this individual would have."""
        return (self.record,) if self.record else self.parents

    def become(self, other: "Individual") -> "Individual":
        """Turn into a copy of `other`, since DEAP's operators work in place."""
        for name in self.__slots__:
            setattr(self, name, getattr(other, name))
        self.fitness = Fitness(other.fitness.weights, other.fitness.wvalues)
        return self

    def __deepcopy__(self, memo: object) -> "Individual":
        return object.__new__(Individual).become(self)

    def __len__(self) -> int:
        """The genome's size as JSON, for selectors that favour small ones."""
        return len(encode(self.genome))

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Individual) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class Objectives:
    """Turns metrics into values of which more is better."""

    def __init__(self, settings: SearchSettings) -> None:
        self.names, self.signs = settings.metrics, settings.signs

    def __call__(self, metrics: Metrics) -> tuple[float, ...]:
        if any(math.isnan(metrics.get(name, 0)) for name in self.names):
            return (PENALTY,) * len(self.names)
        try:
            values = tuple(metrics[n] * s for n, s in zip(self.names, self.signs, strict=True))
        except KeyError as error:
            raise SearchError(
                f"search.objectives names {error}, which is not measured. "
                f"Choose from: {', '.join(metrics)}."
            ) from None
        return tuple(max(value, PENALTY / 2) for value in values)


def ranked(individuals: Iterable[Individual]) -> list[Individual]:
    """The scored ones, best first, each genome once. Ties keep their order."""
    scored = (each for each in individuals if each.record)
    return list(dict.fromkeys(sorted(scored, key=lambda each: each.fitness.wvalues, reverse=True)))
