"""Resolves the names in a search's settings, and refuses what cannot work."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
from deap import algorithms as deap_algorithms

from .algorithms import ALGORITHMS, Algorithm
from .operators import Operators
from .randomness import GlobalRandomness
from .selection import SELECTORS, Selector
from .settings import SearchSettings
from .space import SearchError, Space

# These treat the two rates as shares of the offspring, not as independent chances.
SHARING_RATES = (deap_algorithms.eaMuPlusLambda, deap_algorithms.eaMuCommaLambda)
SETTING_NAMES = {
    "mu": "population",
    "lambda_": "offspring",
    "ngen": "generations",
    "cxpb": "crossover_rate",
    "mutpb": "mutation_rate",
    "batch": "batch",
}
"""From an algorithm's parameters, as DEAP names them."""


class Plan:
    """Checked settings, with the algorithm's defaults in their gaps.

    Without a space, or with a class that sets its operators only when it is built, the checks
    that need them are left out.
    """

    def __init__(
        self, settings: SearchSettings, space: Space[Any] | type[Space[Any]] | None = None
    ) -> None:
        self.settings = settings
        self.algorithm = _algorithm(settings.algorithm)
        self.offspring = settings.offspring or self.algorithm.offspring_factor * settings.population
        self.mutations = self._operators("mutations", space)
        self.crossovers = self._operators("crossovers", space)
        built = isinstance(space, Space)
        if built:
            self._check_needs(space)
        self.arguments = self._arguments(can_cross=bool(self.crossovers) or not built)
        self._check_selector()

    def selector(self) -> Selector:
        settings = self.settings
        function = _find("selector", settings.selector or self.algorithm.selector, SELECTORS)
        options = settings.selector_options
        if not settings.selector:
            options = _meant_for(function, options, SELECTORS.values())
        return Selector(function, options, len(settings.objectives))

    def _operators(self, kind: str, space: object) -> Operators:
        offered = getattr(space, kind, None)
        if not isinstance(offered, Mapping):  # It may be a property, read on a class.
            offered = {}
        known = offered or isinstance(space, Space)
        own = space.rates if isinstance(space, Space) else {}
        rates = getattr(self.settings, kind) or {name: own.get(name, 1.0) for name in offered}
        table = {
            name: (_find(kind, name, offered), rate)
            for name, rate in rates.items()
            if known or "." in name or ":" in name
        }
        adaptive = self.settings.adaptive
        if adaptive is None:
            adaptive = self.algorithm.adaptive and not getattr(self.settings, kind)
        return Operators({name: row for name, row in table.items() if row[1] > 0}, adaptive)

    def _check_needs(self, space: object) -> None:
        if self.settings.rungs and not getattr(space, "pausable", False):
            raise SearchError(
                f"search.rungs needs candidates whose training can pause, and those of "
                f"{type(space).__name__} cannot. Set it to []."
            )
        has = {"mutations": self.mutations, "crossovers": self.crossovers}
        for need in self.algorithm.needs:
            if not has.get(need, getattr(space, need, None)):
                raise SearchError(
                    f"search.algorithm {self.settings.algorithm} needs a space with {need}, and "
                    f"{type(space).__name__} has none. Choose another algorithm."
                )

    def _rates(self, can_cross: bool) -> tuple[float, float]:
        settings, algorithm = self.settings, self.algorithm
        cxpb, mutpb = settings.crossover_rate, settings.mutation_rate
        if cxpb and not can_cross:
            raise SearchError("This space has no crossover. Set search.crossover_rate to 0.")
        if cxpb is None:
            cxpb = algorithm.crossover_rate if can_cross and settings.population > 1 else 0.0
        if mutpb is None:
            mutpb = algorithm.mutation_rate if cxpb else 1.0
        if cxpb + mutpb == 0:
            raise SearchError(
                "With no crossover and a search.mutation_rate of 0, nothing varies. Raise it."
            )
        if algorithm.run in SHARING_RATES and cxpb + mutpb > 1:
            cxpb /= cxpb + mutpb
            mutpb = 1 - cxpb
        return cxpb, mutpb

    def _arguments(self, can_cross: bool) -> dict[str, Any]:
        """The settings that the algorithm asks for by their DEAP names, and its options."""
        settings, run = self.settings, self.algorithm.run
        signature = inspect.signature(run)
        offered: dict[str, Any] = {
            "mu": settings.population,
            "lambda_": self.offspring,
            "ngen": sys.maxsize if settings.last_generation is None else settings.last_generation,
            "batch": settings.batch,
            "verbose": False,
        }
        if {"cxpb", "mutpb"} & signature.parameters.keys():
            offered["cxpb"], offered["mutpb"] = self._rates(can_cross)
        arguments = {name: offered[name] for name in offered if name in signature.parameters}
        if arguments.get("cxpb") and settings.population < 2:
            raise SearchError("Crossover needs a search.population of at least 2.")
        for name in settings.options.keys() & SETTING_NAMES:
            raise SearchError(
                f"Set search.{SETTING_NAMES[name]} in place of search.options.{name}."
            )
        options = _meant_for(run, settings.options, (row.run for row in ALGORITHMS.values()))
        arguments |= {name: _checked(run, name, value) for name, value in options.items()}
        try:
            signature.bind([], None, **arguments)
        except TypeError as error:
            raise SearchError(
                f"search.algorithm {settings.algorithm} cannot be called with a population, a "
                f"toolbox and these search.options: {error}."
            ) from None
        return arguments

    def _check_selector(self) -> None:
        settings, choice = self.settings, self.algorithm.choice
        name = settings.selector or self.algorithm.selector
        _find("selector", name, SELECTORS)
        if choice is None:
            return
        size, k = choice(settings.population, self.offspring)
        job = f"{settings.algorithm} has {name} choose {k} of {size}"
        if k > size:
            raise SearchError(f"{job}. Set search.offspring above search.population.")
        try:
            with GlobalRandomness(0).swapped():
                selects = self.selector().rehearse(size, k, settings.signs)
        except SearchError:
            raise
        except Exception as error:
            raise SearchError(
                f"{job}, which fails ({error}). Change search.selector or search.selector_options."
            ) from error
        if not selects:
            fix = "Raise search.population" if size == 1 else "Set search.selector to selTournament"
            raise SearchError(f"{job}, which keeps them all and so selects nothing. {fix}.")


def _find(key: str, name: str, table: Mapping[str, Any]) -> Any:
    """The table's entry, or else what an import path leads to."""
    if name in table:
        return table[name]
    if "." not in name and ":" not in name:
        raise SearchError(
            f"search.{key}: {name!r} is unknown. Give an import path or one of: {', '.join(table)}."
        )
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SearchError(
            f"search.{key}: cannot import {name} ({error}). Check the name and PYTHONPATH."
        ) from error
    if not callable(found) and not (key == "algorithm" and isinstance(found, Algorithm)):
        raise SearchError(f"search.{key}: {name} is not a function.")
    return found


def _algorithm(name: str) -> Algorithm:
    found = _find("algorithm", name, ALGORITHMS)
    if isinstance(found, Algorithm):
        return found
    return next((row for row in ALGORITHMS.values() if row.run is found), Algorithm(found))


def _meant_for(
    function: Callable[..., Any], options: dict[str, Any], peers: Iterable[Callable[..., Any]]
) -> dict[str, Any]:
    """Leave out the options that only its peers take, so the algorithm alone can be swapped."""
    foreign = {name for peer in peers for name in inspect.signature(peer).parameters}
    foreign -= inspect.signature(function).parameters.keys()
    return {name: value for name, value in options.items() if name not in foreign}


def _checked(function: Callable[..., Any], name: str, value: Any) -> Any:
    """An option as the type that the function declares for it, if it declares one."""
    parameter = inspect.signature(function).parameters.get(name)
    if parameter is None or isinstance(parameter.annotation, str):
        return value
    kind = Any if parameter.annotation is parameter.empty else parameter.annotation
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise SearchError(f"search.options.{name} cannot be {value!r}: {error}.") from None
