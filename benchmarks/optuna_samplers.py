"""Optuna's samplers as search algorithms, for the system `table`.

Each gene is a categorical parameter. A genome that a sampler asks for again is answered from the
cache, and is not counted as an evaluation.
"""

import warnings
from collections.abc import Callable
from functools import partial

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler, GPSampler, TPESampler

from cenas_pl.systems.table.space import Rows
from evolution.individual import Individual
from evolution.toolbox import Toolbox


def tpe(
    population: list[Individual], toolbox: Toolbox, startup: int = 3, multivariate: bool = True
) -> None:
    sampler = partial(TPESampler, n_startup_trials=startup, multivariate=multivariate)
    _ask_and_tell(population, toolbox, sampler)


def gp(
    population: list[Individual], toolbox: Toolbox, startup: int = 3, exact: bool = True
) -> None:
    sampler = partial(GPSampler, n_startup_trials=startup, deterministic_objective=exact)
    _ask_and_tell(population, toolbox, sampler)


def _ask_and_tell(
    population: list[Individual], toolbox: Toolbox, sampler: Callable[..., BaseSampler]
) -> None:
    assert isinstance(toolbox.space, Rows)
    genes: dict[str, BaseDistribution] = {
        f"gene {place}": CategoricalDistribution(values)
        for place, values in enumerate(toolbox.space.choices)
    }
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    study = optuna.create_study(
        sampler=sampler(seed=toolbox.rng.getrandbits(31)),
        directions=["maximize"] * len(population[0].fitness.weights),
    )
    while True:
        trial = study.ask(genes)
        individual = toolbox.individual(tuple(trial.params[name] for name in genes))
        population[:] = toolbox.score([individual])
        study.tell(trial, individual.fitness.wvalues)
