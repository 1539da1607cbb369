"""Backprop NEAT on the toy tasks, and a population trained at once against one at a time."""

import json
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from cenas_pl.config.parser import parse_config
from cenas_pl.pipeline.stages import run_pipeline
from cenas_pl.running.folder import identity
from cenas_pl.systems.backprop_neat.settings import BackpropNeatConfig
from cenas_pl.systems.backprop_neat.system import BackpropNeat
from datamodules.tables.points import TOYS
from evolution import journal
from evolution.genomes.backprop_neat import Topology
from evolution.space import Candidate

from .resumable import arguments, clock_for, kept


def evolved(config: BackpropNeatConfig) -> dict[str, Any]:
    clock = clock_for(config)
    start = clock()
    result = json.loads((run_pipeline(config, time.monotonic()) / "result.json").read_bytes())
    return {
        "test_accuracy": result["model"]["test_accuracy"],
        "connections": result["model"]["params"],
        "logistic_regression": result["baseline"]["test_accuracy"],
        "seconds": clock() - start,
    }


def batching(config: BackpropNeatConfig) -> dict[str, float]:
    """Seconds to train and score the last generation of a finished run."""
    records = list(journal.read(Path(str(config.out), "journal.jsonl"), Topology))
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
    parser = arguments(__doc__, "backprop_neat", [*TOYS, "batching"], data=None)
    parser.set_defaults(seeds=range(5))
    given, options = parser.parse_known_args()

    def run(task: str, seed: int) -> tuple[BackpropNeatConfig, dict[str, Any]]:
        keys = [f"--target.data={task}", f"--seed={seed}", "--wandb.mode=disabled"]
        config = parse_config(["--config=backprop_neat", *keys, *options])
        config.out = str(given.results / f"{task}-{seed}-{identity(config)}")
        return config, kept(Path(f"{config.out}.json"), partial(evolved, config))

    figures = {}
    for arm in given.arms:
        if arm == "batching":
            config, _ = run("spirals", given.seeds[0])
            figures[arm] = kept(Path(f"{config.out}-batching.json"), partial(batching, config))
        else:
            runs = [run(arm, seed)[1] for seed in given.seeds]
            figures[arm] = {key: median(r[key] for r in runs) for key in runs[0]} | {"runs": runs}
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
