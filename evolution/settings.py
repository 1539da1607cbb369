"""The `search` section of a config. It imports neither DEAP nor numpy, so `--help` is quick."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from .space import SearchError

DEFAULT_GENERATIONS = 20


@dataclass
class SearchSettings:
    """How to search."""

    algorithm: str = "aging"
    """A short name (paper, nsga2, aging, surrogate, map_elites, greedy, random_walk, random,
    eaSimple, eaMuPlusLambda, eaMuCommaLambda, ...) or the import path of a function."""
    population: int = 20
    """How many genomes are alive at a time."""
    generations: int | None = None
    """Stop after this many generations. With neither this nor `evaluations`: 20."""
    evaluations: int | None = None
    """Stop after this many evaluations, if that comes first."""
    objectives: list[str] = field(default_factory=lambda: ["fitness"])
    """The metrics to maximise, the main one first. Write one to minimise as min:macs."""
    reference: list[float] | None = None
    """The hypervolume's reference point. By default the worst value seen of each objective."""
    offspring: int | None = None
    """Children in a generation. By default the population (twice that for eaMuCommaLambda)."""
    batch: int = 1
    """Children that aging and surrogate propose at a time. Raise it to the number of workers."""
    rungs: list[float] = field(default_factory=list)
    """Successive halving, where candidates are trained: at each of these shares of its training,
    a candidate is dropped unless it is in the better half of its generation so far."""
    selector: str | None = None
    """A DEAP selector by name, or an import path. By default the algorithm's own."""
    selector_options: dict[str, Any] = field(default_factory=dict)
    """The selector's keyword arguments, such as tournsize."""
    crossover_rate: float | None = None
    """The chance that a child comes from crossover. By default the algorithm's own."""
    mutation_rate: float | None = None
    """The chance that a child is mutated. By default the algorithm's own."""
    mutations: dict[str, float] = field(default_factory=dict)
    """Relative rates by name or import path. Empty means the space's own."""
    crossovers: dict[str, float] = field(default_factory=dict)
    """Relative rates by name or import path. Empty means the space's own."""
    adaptive: bool | None = None
    """Shift the operators' rates towards those whose children beat their parents. By default
    only aging does, and only rates that the config leaves open."""
    options: dict[str, Any] = field(default_factory=dict)
    """The algorithm's own keyword arguments."""

    def __post_init__(self) -> None:
        for name in ("population", "generations", "evaluations", "offspring", "batch"):
            count, least = getattr(self, name), 0 if name == "generations" else 1
            if count is not None and count < least:
                raise SearchError(f"search.{name} must be at least {least}, not {count}.")
        for name in ("crossover_rate", "mutation_rate"):
            rate = getattr(self, name)
            if rate is not None and not 0 <= rate <= 1:
                raise SearchError(f"search.{name} must be from 0 to 1, not {rate}.")
        for name in ("mutations", "crossovers"):
            rates = getattr(self, name).values()
            if rates and not (all(0 <= rate < math.inf for rate in rates) and any(rates)):
                raise SearchError(f"search.{name} needs rates of 0 or more, with one above 0.")
        if not all(a < b for a, b in pairwise([0, *self.rungs, 1])):
            raise SearchError(f"search.rungs must rise from above 0 to below 1, not {self.rungs}.")
        metrics = self.metrics
        if not metrics or not all(metrics) or len(set(metrics)) < len(metrics):
            raise SearchError(
                f"search.objectives must name one or more metrics, each once, as in "
                f"[fitness, min:macs], not {self.objectives}."
            )
        if self.reference is not None and len(self.reference) != len(metrics):
            raise SearchError(f"search.reference needs one value for each of {self.objectives}.")
        self.options = _with_numbers(self.options)
        self.selector_options = _with_numbers(self.selector_options)

    @property
    def metrics(self) -> list[str]:
        """The objectives' metric names."""
        return [name.removeprefix("min:").removeprefix("max:") for name in self.objectives]

    @property
    def signs(self) -> tuple[float, ...]:
        """1 for each objective to maximise, -1 for each to minimise."""
        return tuple(-1.0 if name.startswith("min:") else 1.0 for name in self.objectives)

    @property
    def last_generation(self) -> int | None:
        if self.generations is None and self.evaluations is None:
            return DEFAULT_GENERATIONS
        return self.generations


def _with_numbers(options: dict[str, Any]) -> dict[str, Any]:
    """Untyped values can arrive from a command line as text, such as '1e-3'."""
    converted = dict(options)
    for name, value in options.items():
        if isinstance(value, str):
            with suppress(ValueError):
                converted[name] = int(value) if value.isdecimal() else float(value)
    return converted
