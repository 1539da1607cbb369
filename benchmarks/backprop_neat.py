"""Backprop NEAT on the toy tasks, and a population trained at once against one at a time."""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from typing import Any

from cenas_pl.config.grid import parse_grid
from cenas_pl.pipeline.compare import compare
from cenas_pl.systems.backprop_neat.settings import BackpropNeatConfig
from cenas_pl.systems.backprop_neat.system import BackpropNeat
from datamodules.tables.points import TOYS
from evolution import journal
from evolution.genomes.backprop_neat import Topology
from evolution.space import Candidate

from .resumable import clock_for

ARMS = (*TOYS, "batching")


def figures_of(result: Mapping[str, Any]) -> dict[str, float]:
    return {
        "test_accuracy": result["model"]["test_accuracy"],
        "connections": result["model"]["params"],
        "logistic_regression": result["baseline"]["test_accuracy"],
        "seconds": result["seconds"],
    }


def batching(config: BackpropNeatConfig, run: Path) -> dict[str, float]:
    """Seconds to train and score the last generation of a finished run."""
    records = list(journal.read(run / "journal.jsonl", Topology))
    candidates = [Candidate(record.genome) for record in records[-config.search.population :]]
    space, clock = BackpropNeat(config).space, clock_for(config)
    space.evaluate(candidates[:1])
    start = clock()
    space.evaluate(candidates)
    middle = clock()
    for candidate in candidates:
        space.evaluate([candidate])
    together, singly = middle - start, clock() - middle
    return {"together": together, "one_at_a_time": singly, "ratio": singly / together}


def main() -> None:
    epilog = "Other options are those of `cenas compare`."
    parser = argparse.ArgumentParser(description=__doc__, epilog=epilog, allow_abbrev=False)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    given, options = parser.parse_known_args()
    shared = ["--config=backprop_neat", "--wandb.mode=disabled", "--jobs=1"]
    grid, configure = parse_grid([*shared, *options])
    tasks = list(dict.fromkeys("spirals" if arm == "batching" else arm for arm in given.arms))
    _, arms = compare(configure, {"target.data": tasks}, grid.seeds, grid.jobs)
    figures: dict[str, Any] = {}
    for task, arm in zip(tasks, arms, strict=True):
        runs = [figures_of(run.result) for run in arm.runs]
        figures[task] = {key: median(run[key] for run in runs) for key in runs[0]} | {"runs": runs}
        if task == "spirals" and "batching" in given.arms:
            assert isinstance(arm.config, BackpropNeatConfig)
            figures["batching"] = batching(arm.config, arm.runs[0].folder)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
