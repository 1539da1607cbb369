"""Distinct evaluations that each algorithm needs to solve a table, beside Optuna's samplers.

python -m benchmarks.tables FILE COLUMN [--cost params]

A table is solved at the first row in its top 0.1% or, with a cost, when the rows found have 99% of
the true front's hypervolume, measured from the table's worst score and cost. Other options are
those of `cenas compare`, and the same command carries on.
"""

import argparse
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, median, stdev
from typing import Any

import moocore
import numpy as np

from cenas_pl.config.grid import parse_grid
from cenas_pl.pipeline.compare import compare
from cenas_pl.pipeline.results import Arm
from cenas_pl.systems.table.settings import TableConfig
from cenas_pl.systems.table.system import ScoreTable
from evolution import Candidate, Evaluation
from evolution.scorer import Finished

TOP, SHARE = 0.001, 0.99
PEERS = {name: f"benchmarks.optuna_samplers.{name}" for name in ("tpe", "gp")}


class UntilSolved(ScoreTable):
    """A table whose search ends once it is solved, which saves time and changes no count."""

    def __init__(self, config: TableConfig) -> None:
        super().__init__(config)
        every = self.losses(self.space.metrics)
        self.worst = every.max(axis=0)
        self.goal = np.sort(every[:, 0])[math.ceil(TOP * len(every)) - 1]
        if every.shape[1] > 1:
            self.goal = SHARE * moocore.hypervolume(every, ref=self.worst)
        look_up = self.space.evaluate
        seen: list[np.ndarray] = []

        def evaluate(candidates: Sequence[Candidate]) -> list[Evaluation]:
            if seen and self.solved(np.vstack(seen)):
                raise Finished
            evaluations = look_up(candidates)
            seen.extend(self.losses(each.metrics) for each in evaluations)
            return evaluations

        self.space.evaluate = evaluate  # type: ignore[method-assign]

    def losses(self, metrics: Mapping[str, Any]) -> np.ndarray:
        """A row for each evaluation and a column for each objective, in which less is better."""
        search = self.config.search
        return -np.column_stack([metrics[name] for name in search.metrics]) * search.signs

    def solved(self, losses: np.ndarray) -> bool:
        if losses.shape[1] == 1:
            return bool(losses.min() <= self.goal)
        return bool(moocore.hypervolume(losses, ref=self.worst) >= self.goal)

    def evaluations_needed(self, metrics: Mapping[str, np.ndarray]) -> float:
        losses = self.losses(metrics)
        counts = range(1, len(losses) + 1)
        return next((count for count in counts if self.solved(losses[:count])), math.inf)


def summary(arm: Arm) -> dict[str, Any]:
    """In the mean, an unsolved run counts as the evaluations that it made."""
    assert isinstance(arm.config, TableConfig)
    table = UntilSolved(arm.config)
    needed = [table.evaluations_needed(run.metrics) for run in arm.runs]
    made = [min(count, len(run.seconds)) for count, run in zip(needed, arm.runs, strict=True)]
    return {
        "seeds": len(needed),
        "unsolved": needed.count(math.inf),
        "median": middle if math.isfinite(middle := median(needed)) else None,
        "mean": round(fmean(made), 1),
        "standard_error": round(stdev(made) / len(made) ** 0.5, 1) if len(made) > 1 else None,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("file", type=Path)
    parser.add_argument("columns", nargs="+", metavar="column")
    parser.add_argument("--cost", help="a column to minimise too")
    parser.add_argument("--algorithms", nargs="+", default=["aging", "surrogate", *PEERS])
    given, options = parser.parse_known_args()
    shared = [str(given.file), "--config=table", "--system=benchmarks.tables.UntilSolved"]
    shared += ["--seeds=100", "--search.evaluations=400", "--wandb.mode=disabled"]
    shared += [f"--search.objectives=[fitness, min:{given.cost}]"] * bool(given.cost)
    grid, configure = parse_grid([*shared, *options])
    vary = {
        "table.column": given.columns,
        "search.algorithm": [PEERS.get(name, name) for name in given.algorithms],
        **grid.vary,
    }
    for arm in compare(configure, vary, grid.seeds, grid.jobs, page=False)[1]:
        print(json.dumps(arm.values | summary(arm)))


if __name__ == "__main__":
    main()
