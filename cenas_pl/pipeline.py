"""A run from start to end: data, source, search, fine-tuning, run folder."""

import pkgutil
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from evolution.engine import Outcome, Progress, check, search
from evolution.space import Space

from .config import Config
from .deliver import deliver
from .errors import UserError
from .files import derive_seed
from .finetune import finetune
from .folder import claimed
from .run import Run
from .systems import SYSTEMS
from .systems.base import Finalist, System
from .tracking import Tracker, progress_bar, say
from .training.devices import make_trainer

SEARCH_TIME_SHARE = 0.3


def run_pipeline(config: Config, began: float) -> Path:
    """Do the run, or what is left of it, and return its folder."""
    system = open_system(config)
    with claimed(config, system.fingerprint) as folder:
        if (folder / "result.json").exists():
            say(f"{folder} holds this run, finished")
            return folder
        with started(config, folder, began) as run:
            space = system.space(run)
            baseline = system.baseline(run)
            outcome = evolve(space, run)
            finalists = []
            for record in system.finalists(outcome):
                torch.manual_seed(derive_seed(config.seed, record.id))
                network = system.network(record.genome, outcome.weights(record))
                finalists.append(Finalist(record, network))
            deliver(system, run, outcome, finetune(system, run, finalists), baseline)
    return folder


def open_system(config: Config) -> System:
    """Read the data, and refuse what cannot work before anything is trained."""
    if config.system not in SYSTEMS:
        raise UserError(f"unknown system {config.system!r}; choose from {', '.join(SYSTEMS)}")
    system_type = pkgutil.resolve_name(SYSTEMS[config.system])
    check(system_type.space_type, config.search)
    make_trainer(config.trainer)
    random.seed(config.seed)
    torch.manual_seed(config.seed)
    system = system_type(config)
    for note in system.notes:
        say(note)
    return system


@contextmanager
def started(config: Config, folder: Path, began: float) -> Iterator[Run]:
    tracker = Tracker(config, folder)
    try:
        yield Run(config, folder, tracker, began)
    finally:
        tracker.close(failed=not (folder / "result.json").exists())


def evolve(space: Space, run: Run) -> Outcome:
    seconds = run.seconds(SEARCH_TIME_SHARE)
    with progress_bar("search", None, "evaluations") as bar:

        def report(progress: Progress) -> None:
            bar.total = progress.total
            bar.set_postfix(best=progress.best["fitness"], refresh=False)
            bar.update(progress.evaluations - bar.n)
            figures = {f"best_{name}": value for name, value in progress.best.items()}
            figures |= {f"mean_{name}": value for name, value in progress.mean.items()}
            run.tracker.log("search", progress.generation, figures | {"evaluations": bar.n})

        return search(
            space,
            run.config.search,
            seed=run.config.seed,
            folder=run.folder,
            evaluate=run.evaluator(space),
            deadline=None if seconds is None else time.monotonic() + seconds,
            report=report,
        )
