"""What the runs of a comparison found, read from their folders into runs.csv and a page."""

import csv
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import moocore
import numpy as np

from evolution import journal
from evolution.engine import Outcome
from evolution.settings import SearchSettings

from ..config import Config
from ..files import MAX_JSON_BYTES, reading, write_atomically
from ..report.comparison_facts import ArmFacts, Group, RunFacts
from ..systems.table.settings import TableConfig
from ..text import cell


def search_figures(settings: SearchSettings, outcome: Outcome) -> dict[str, Any]:
    """The `search` of result.json."""
    return {
        "algorithm": settings.algorithm,
        "evaluations": outcome.evaluations,
        "seconds": outcome.seconds,
        "best_fitness": outcome.best[0].metrics["fitness"],
    }


@dataclass
class Finished:
    """One run."""

    seed: int
    folder: Path
    result: Mapping[str, Any]
    seconds: np.ndarray
    """Those of each evaluation."""
    metrics: dict[str, np.ndarray]
    """Each evaluation's fitness and objectives."""
    hypervolume: float | None = None

    @cached_property
    def figures(self) -> dict[str, Any]:
        search = self.result["search"]
        own = {"seed": self.seed, "best_fitness": search["best_fitness"]}
        own |= {} if self.hypervolume is None else {"hypervolume": self.hypervolume}
        own |= {"evaluations": search["evaluations"], "seconds": self.result["seconds"]}
        return own | dict(_flat(self.result["model"])) | own

    def facts(self) -> RunFacts:
        """The algorithm's own time is spread evenly over the evaluations."""
        overhead = (self.result["search"]["seconds"] - self.seconds.sum()) / len(self.seconds)
        elapsed = np.cumsum(self.seconds + max(0.0, overhead))
        return RunFacts(self.figures, np.fmax.accumulate(self.metrics["fitness"]), elapsed)


@dataclass
class Arm:
    """One choice of the varied keys' values, and its finished runs."""

    values: dict[str, str]
    config: Config
    runs: list[Finished] = field(default_factory=list)

    @property
    def label(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.values.items())

    def add(self, seed: int, folder: Path, result: Mapping[str, Any] | None = None) -> None:
        if result is None:
            with reading(folder / "result.json", MAX_JSON_BYTES) as content:
                result = json.loads(content)
        names = list(dict.fromkeys(["fitness", *self.config.search.metrics]))
        rows = [
            [seconds, *(record.metrics.get(name, np.nan) for name in names)]
            for seconds, record in journal.timeline(folder / "journal.jsonl")
        ]
        seconds, *metrics = np.array(rows).T
        self.runs.append(
            Finished(seed, folder, result, seconds, dict(zip(names, metrics, strict=True)))
        )


def write_table(folder: Path, arms: Sequence[Arm]) -> None:
    for each in _by_task(arms).values():
        _measure_fronts(each)
    rows = [
        {**arm.values, **run.figures, "folder": run.folder.relative_to(folder).as_posix()}
        for arm in arms
        for run in arm.runs
    ]
    header = list(dict.fromkeys(key for row in rows for key in row))
    lines: list[list[Any]] = [header, *([row.get(key) for key in header] for row in rows)]
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
        map(_cell, line) for line in lines
    )
    write_atomically(folder / "runs.csv", text.getvalue().encode(errors="replace"))


def write_page(folder: Path, arms: Sequence[Arm], notes: Sequence[str]) -> None:
    from ..report.comparison import render

    page = render(folder.resolve().name, groups(arms), notes)
    write_atomically(folder / "report.html", page.encode(errors="replace"))


def summary(arms: Sequence[Arm]) -> Iterator[list[list[str]]]:
    """For a terminal: each task's final figures, and the verdicts by its main measure."""
    from ..report.differences import differences, final, judging

    for group in groups(arms):
        measures = judging(group)
        rows = [[arm.name, *(final(arm, each) for each in measures)] for arm in group.arms]
        yield [[group.task, *(each.title for each in measures)], *rows]
        pairs = [pair for measure in measures[:1] for pair in differences(group, measure)]
        if pairs:
            yield [
                [f"{each.ahead.name} against {each.behind.name}: {each.verdict}"] for each in pairs
            ]


def groups(arms: Sequence[Arm]) -> list[Group]:
    """The arms that have runs, apart for each task."""
    found = []
    for task, each in _by_task(arms).items():
        keys = [key for key in each[0].values if len({arm.values[key] for arm in each}) > 1]
        facts = [
            ArmFacts(
                ", ".join(arm.values[key] for key in keys) or arm.config.search.algorithm,
                [run.facts() for run in arm.runs],
            )
            for arm in each
        ]
        same_fitness = len({arm.config.system for arm in each}) == 1
        found.append(Group(", ".join(Path(part).name for part in task), keys, facts, same_fitness))
    return found


def _by_task(arms: Sequence[Arm]) -> dict[tuple[str, ...], list[Arm]]:
    """Scores on different data, or from different columns, do not compare."""
    tasks: dict[tuple[str, ...], list[Arm]] = {}
    for arm in (arm for arm in arms if arm.runs):
        target = arm.config.target
        column = arm.config.table.column if isinstance(arm.config, TableConfig) else None
        data = [target.data] if isinstance(target.data, str) else target.data
        tasks.setdefault(tuple(filter(None, [*data, target.test, column])), []).append(arm)
    return tasks


def _measure_fronts(arms: Sequence[Arm]) -> None:
    """Where the arms share several objectives, give each run its hypervolume from one reference:
    `search.reference`, or else the worst values that any of the runs has seen."""
    search = arms[0].config.search
    if len(search.objectives) == 1 or any(
        (arm.config.search.objectives, arm.config.search.reference)
        != (search.objectives, search.reference)
        for arm in arms
    ):
        return
    runs = [run for arm in arms for run in arm.runs]
    signs = -np.array(search.signs)
    losses = [signs * np.column_stack([run.metrics[n] for n in search.metrics]) for run in runs]
    losses = [points[np.isfinite(points).all(axis=1)] for points in losses]
    corner = signs * search.reference if search.reference else np.vstack(losses).max(axis=0)
    for run, points in zip(runs, losses, strict=True):
        run.hypervolume = float(moocore.hypervolume(points, ref=corner))


def _flat(figures: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in figures.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        elif name.endswith("_interval") and value:
            yield from zip((f"{prefix}{name}.low", f"{prefix}{name}.high"), value, strict=True)
        elif not isinstance(value, list | tuple):
            yield prefix + name, value


def _cell(value: Any) -> Any:
    return cell(value) if isinstance(value, str) else value
