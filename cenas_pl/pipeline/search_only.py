"""The run of a `Problem`: a search and its result, with no network."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evolution.algorithms import ALGORITHMS
from evolution.engine import check, search
from evolution.settings import SearchSettings

from ..config import Config
from ..console import say
from ..errors import UserError
from ..files import write_json
from ..plugins import system_type
from ..running.folder import claimed, finished, tidy
from ..running.state import RunState
from ..running.wandb_session import wandb_wanted
from ..systems.problem import Problem
from .results import Arm, search_figures, write_page

if TYPE_CHECKING:
    from ..running.tracking import Tracker


def searches_only(config: Config) -> bool:
    return issubclass(system_type(config.system), Problem)


def pipeline_of(config: Config) -> Callable[[Config, float], Path]:
    """The function that does this config's run. Only one that trains imports torch."""
    if searches_only(config):
        return run_search
    from .stages import run_pipeline

    return run_pipeline


def first_population_notes(settings: SearchSettings) -> list[str]:
    """A note if most of the search would be random."""
    limit, size = settings.evaluations, settings.population
    known = ALGORITHMS.get(settings.algorithm)
    if not (known and known.starts_at_random) or limit is None or 2 * size <= limit:
        return []
    return [
        f"The first population of {settings.algorithm} uses {min(size, limit)} of the {limit} "
        "evaluations, so it is mostly a random search. "
        "Lower search.population, or raise search.evaluations."
    ]


def open_problem(config: Config) -> Problem[Any]:
    """Read the data, and refuse what cannot work."""
    problem = system_type(config.system)(config)
    check(problem.space, config.search)
    return problem


def run_search(config: Config, began: float, logger: object = None, page: bool = True) -> Path:
    """Do the search, or what is left of it, and return its folder. `logger` replaces W&B."""
    if config.ray.address:
        raise UserError(f"one search of the system {config.system} has no use for ray.address")
    problem = open_problem(config)
    with claimed(config, problem.fingerprint) as folder, ExitStack() as stack:
        if finished(folder):
            say(f"{folder} holds this run, finished")
            return folder
        notes = [*problem.notes, *first_population_notes(config.search)]
        for note in notes:
            say(note)
        stack.callback(tidy, folder)
        state = stack.enter_context(closing(RunState(folder)))
        began = state.start("run", began)
        tracker = stack.enter_context(_tracking(config, folder, state.saved.id, logger))

        state.start("search", time.monotonic())
        outcome = search(
            problem.space,
            config.search,
            seed=config.seed,
            folder=folder,
            deadline=None if config.minutes is None else began + 60 * config.minutes,
            report=tracker.log_progress if tracker else None,
        )
        outcome = replace(outcome, seconds=state.stop("search"))
        result = {
            "model": problem.figures(outcome.best[0]),
            "baseline": None,
            "front": [problem.figures(record) for record in outcome.front],
            "search": search_figures(config.search, outcome),
            "seconds": time.monotonic() - began,
        }
        if page:
            arm = Arm({}, config)
            arm.add(config.seed, folder, result)
            write_page(folder, [arm], notes)
        if tracker:
            tracker.summarise(result)
        write_json(folder / "result.json", result)
    return folder


@contextmanager
def _tracking(config: Config, folder: Path, id: str, logger: object) -> Iterator[Tracker | None]:
    """No offline log is kept unasked, since starting one takes longer than the search."""
    if not (wandb_wanted(config) if logger is None else logger):
        yield None
        return
    from ..running.tracking import Tracker
    from ..training.callbacks import build_loggers

    tracker = Tracker(config, folder, id, build_loggers(logger))
    try:
        yield tracker
    finally:
        tracker.close(failed=not finished(folder))
