"""Any DEAP selector, called the same way."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from deap import tools
from deap.tools.emo import assignCrowdingDist

from .individual import Fitness, Individual
from .space import SearchError

SELECTORS = {name: getattr(tools, name) for name in dir(tools) if name.startswith("sel")}
del SELECTORS["selection"]
PROPORTIONAL = (tools.selRoulette, tools.selStochasticUniversalSampling)


class Selector:
    """A selector with its arguments. Those that DEAP gives no default get the usual one."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any], objectives: int):
        self.function, self.name = function, function.__name__
        usual = {"tournsize": 5, "fitness_size": 5, "parsimony_size": 1.4, "fitness_first": True}
        parameters = inspect.signature(function).parameters
        self.options = {
            name: value
            for name, value in usual.items()
            if name in parameters and parameters[name].default is inspect.Parameter.empty
        }
        if "ref_points" in parameters:
            self.options["ref_points"] = tools.uniform_reference_points(objectives, 12)
        self.options |= options
        if function is tools.selNSGA3WithMemory:  # A class, whose instances select.
            self.function, self.options = function(**self.options), {}

    def __call__(self, individuals: Sequence[Individual], k: int) -> list[Individual]:
        pool = list(individuals)
        if self.function is tools.selTournamentDCD:
            assignCrowdingDist(pool)
        if self.function in PROPORTIONAL:
            pool = [each for each in pool if not each.failed] or pool
            if len({each.fitness.wvalues[0] for each in pool}) == 1:
                return tools.selRandom(pool, k)
            if any(each.fitness.weights[0] < 0 or each.fitness.wvalues[0] < 0 for each in pool):
                raise SearchError(
                    f"{self.name} needs a first objective that is maximised and never negative. "
                    f"Set search.selector to selTournament."
                )
        return list(self.function(pool, k, **self.options))[:k]

    def rehearse(self, size: int, k: int, signs: tuple[float, ...]) -> bool:
        """Choose `k` of `size` made-up individuals. Return whether any is ever left out."""
        pool = [
            Individual(n, Fitness(signs, tuple(sign * (n + 1.0) for sign in signs)))
            for n in range(size)
        ]
        for _ in range(20):
            chosen = self(pool, k)
            if len(chosen) < k:
                raise ValueError(f"it returns {len(chosen)}")
            if len(set(chosen)) < size:
                return True
        return False
