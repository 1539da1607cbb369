"""A grid of settings and seeds, run to the end and compared."""

import re
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, redirect_stderr
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from datamodules import DataError
from datamodules.disk import expanded
from evolution.engine import check
from evolution.space import SearchError

from ..config import Config
from ..config.grid import choices
from ..console import progress_bar, say
from ..errors import UserError
from ..files import digest
from ..parallel.runs import cores, in_processes, on_ray
from ..plugins import system_type
from ..running.folder import STAMP, identity
from ..running.wandb_session import wandb_group
from .results import Arm, write_page, write_table
from .search_only import (
    first_population_notes,
    open_problem,
    pipeline_of,
    run_search,
    searches_only,
)

MARKER = ".comparison"
TRAINING_JOBS = 4
"""At most so many runs train side by side unasked, since each holds its own data and networks."""


def compare(
    configure: Callable[[Mapping[str, Any]], Config],
    vary: Mapping[str, Sequence[Any]],
    seeds: int,
    jobs: int | None = None,
    page: bool = True,
) -> tuple[Path, list[Arm]]:
    """Do the runs that are left, and write runs.csv and report.html into the config's `out`.

    `configure` makes the config for one choice of the varied keys' values.
    """
    if jobs is not None and jobs < 1:
        raise UserError(f"--jobs must be at least 1, not {jobs}")
    arms = [
        Arm({key: _text(value) for key, value in choice.items()}, configure(choice))
        for choice in choices(vary, seeds)
    ]
    first = arms[0].config
    code = digest([identity(arm.config) for arm in arms])[:8]
    folder = expanded(first.out or f"runs/{_safe(first.name)}-compare-{code}")
    # Seed by seed, so that the arms meet the same load on the machine.
    plan = [(arm, _run_config(arm, offset, folder)) for offset in range(seeds) for arm in arms]
    configs = [config for _, config in plan]
    _require_ours(folder, configs)
    notes = _check(arms)
    failures: dict[str, str] = {}
    with _locked(folder), progress_bar("compare", len(plan), "runs") as bar:
        with closing(_spread(configs, folder, jobs)) as endings:
            ended = {}
            for index, ending in endings:
                ended[index] = ending
                bar.update()
        for index, (arm, config) in enumerate(plan):
            if isinstance(ending := ended[index], Path):
                arm.add(config.seed, ending)
            else:
                failures[f"{arm.label or config.name}, seed {config.seed}"] = ending
        if len(failures) < len(plan):
            write_table(folder, arms)
            if page:
                failed = [f"{name} failed: {reason}" for name, reason in failures.items()]
                write_page(folder, arms, [*notes, *failed])
    for name, reason in failures.items():
        kept = f"; the others are in {folder}" * (len(failures) < len(plan))
        raise UserError(f"{len(failures)} of {len(plan)} runs failed{kept}. {name}: {reason}")
    return folder, arms


def _run_config(arm: Arm, offset: int, folder: Path) -> Config:
    """Its folder's name does not depend on the other arms, so that a grid can grow."""
    config = deepcopy(arm.config)
    config.seed += offset
    config.__post_init__()
    values = _safe("-".join(arm.values[key] for key in sorted(arm.values)))[-60:]
    name = f"{values or 'run'}-{digest(arm.values)[:6]}-seed-{config.seed}"
    config.out = str(folder / "runs" / name)
    return config


def _check(arms: Sequence[Arm]) -> list[str]:
    """Refuse what cannot work before anything runs, and say what the user must know."""
    notes: list[str] = []
    opened = set()
    for config in (arm.config for arm in arms):
        if searches_only(config):
            notes += open_problem(config).notes
        else:
            from .stages import open_system

            check(system_type(config.system).space_type, config.search)
            if (data := (config.system, repr(config.target))) not in opened:
                opened.add(data)
                open_system(config)  # It says its own notes, and fills the cache for all runs.
        notes += first_population_notes(config.search)
    for note in (notes := list(dict.fromkeys(notes))):
        say(note)
    return notes


def _require_ours(folder: Path, configs: Sequence[Config]) -> None:
    """A comparison may gain or lose seeds and values, but not turn into another."""
    if not (folder / MARKER).exists():
        if any(not path.name.startswith(".") for path in folder.glob("*")):
            raise UserError(f"{folder} holds other files; choose another --out")
        return
    stamps = {Path(str(config.out), STAMP): config for config in configs}
    earlier = set(folder.glob(f"runs/*/{STAMP}"))
    same = [identity(stamps[s]) in s.read_text(errors="replace") for s in earlier & stamps.keys()]
    if earlier and not (same and all(same)):
        raise UserError(f"{folder} holds a comparison with other settings; choose another --out")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"another comparison is using {folder}; wait for it") from None
    with lock:
        (folder / MARKER).touch()
        yield


def _spread(
    configs: Sequence[Config], folder: Path, jobs: int | None
) -> Generator[tuple[int, Path | str], None, None]:
    """Start the runs. Yields each one's index and `_run`'s answer as it ends."""
    address, group = configs[0].ray.address, folder.resolve().name
    works = [partial(_run, config, group) for config in configs]
    training = [config for config in configs if not searches_only(config)]
    if address and jobs != 1:
        for config in configs:
            config.ray.address = None
        gpus = any(config.trainer.get("accelerator") != "cpu" for config in training)
        return on_ray(works, address, folder / MARKER, gpus, jobs)
    if jobs is None and any("__main__" in repr(config) for config in configs):
        jobs = 1  # No other process can import what a script or a notebook defines.
    return in_processes(works, min(jobs or _default_jobs(training), len(works)))


def _default_jobs(training: Sequence[Config]) -> int:
    if not training:
        return cores()
    from ..training.devices import count_ranks, device_of

    trainers = {repr(config.trainer): config.trainer for config in training}.values()
    alone = any(device_of(each).type != "cpu" or count_ranks(each) > 1 for each in trainers)
    return 1 if alone else min(cores(), TRAINING_JOBS)


def _run(config: Config, group: str) -> Path | str:
    """Do one run, and return its folder or else why it failed. What it says goes to a log."""
    try:
        with _logging(Path(str(config.out))), wandb_group(config, group):
            if searches_only(config):
                return run_search(config, time.monotonic(), page=False)
            return pipeline_of(config)(config, time.monotonic())
    except (UserError, DataError, SearchError) as error:
        return str(error)


@contextmanager
def _logging(run: Path) -> Iterator[None]:
    log = run.parents[1] / "logs" / f"{run.name}.txt"
    log.parent.mkdir(exist_ok=True)
    with log.open("a", buffering=1, errors="replace") as file, redirect_stderr(file):
        yield


def _text(value: object) -> str:
    return "null" if value is None else str(value)


def _safe(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII).strip("._")
