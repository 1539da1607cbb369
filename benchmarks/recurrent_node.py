"""An evolved node against a tuned LSTM of the same size and training, on music and on words.

Each node is also trained on the other task, once the results folder has that task's run.
"""

import json
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

from cenas_pl.config import Config
from cenas_pl.config.parser import parse_config
from cenas_pl.pipeline import run_pipeline
from cenas_pl.systems.recurrent_node import RecurrentNodes
from cenas_pl.training import fit
from evolution.genomes.recurrent_node import parse

from .resumable import arguments, clock_for, kept

FILES = {
    "jsb": {"target.data": "jsb-chorales-quarter.json.gz"},
    "ptb": {
        "target.data": "ptb.train.txt.gz",
        "target.test": "ptb.test.txt.gz",
        "recurrent_node.validation": "ptb.valid.txt.gz",
    },
}
SETTINGS: dict[str, dict[str, Any]] = {
    "jsb": {
        "recurrent_node.units": 36,
        "recurrent_node.window": 16,
        "recurrent_node.proxy_units": 36,
        "recurrent_node.proxy_batches": 880,
        "recurrent_node.baseline_rates": [1.0, 2.0, 4.0],
        "search.population": 12,
        "search.generations": 3,
        "finetune.finalists": 3,
        "finetune.epochs": 24,
        "finetune.batch_size": 24,
        "finetune.learning_rate": 0.015,
    },
    "ptb": {
        "recurrent_node.unit": "words",
        "recurrent_node.steps": 200_000,
        "recurrent_node.vocabulary": 3000,
        "recurrent_node.units": 128,
        "recurrent_node.window": 20,
        "recurrent_node.proxy_units": 32,
        "recurrent_node.proxy_vocabulary": 500,
        "recurrent_node.proxy_batches": 300,
        "recurrent_node.baseline_rates": [0.5, 1.0, 2.0],
        "search.population": 16,
        "search.generations": 3,
        "finetune.finalists": 2,
        "finetune.epochs": 2,
        "finetune.batch_size": 32,
        "finetune.learning_rate": 0.015,
    },
}


def configure(task: str, data: Path, out: Path, seed: int, options: Sequence[str]) -> Config:
    keys = SETTINGS[task] | {key: data / name for key, name in FILES[task].items()}
    keys |= {"out": out, "seed": seed, "finetune.holdout": 0, "finetune.min_steps": 0}
    given = [f"--{key}={value}" for key, value in keys.items()]
    return parse_config(["--config=recurrent_node", "--wandb.mode=disabled", *given, *options])


def evolved(config: Config) -> dict[str, Any]:
    clock = clock_for(config)
    start = clock()
    result = json.loads((run_pipeline(config, time.monotonic()) / "result.json").read_bytes())
    return {"node": result["model"], "lstm": result["baseline"], "seconds": clock() - start}


def visiting(config: Config, node: str) -> dict[str, Any]:
    system = RecurrentNodes(config)
    network = system.network(parse(node))
    fit(system.job(network, final=True), config.trainer)
    return system.test(network) | network.cost()


def summary(runs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    perplexities = {
        name: [run[name]["test_perplexity"] or float("inf") for run in runs]
        for name in ("lstm", "node", "other_tasks_node")
        if all(name in run for run in runs)
    }
    lstm = mean(perplexities["lstm"])
    gains = {name: 1 - mean(found) / lstm for name, found in perplexities.items() if name != "lstm"}
    return {"test_perplexity": perplexities, "gain_over_lstm": gains, "runs": runs}


def main() -> None:
    parser = arguments(__doc__, "recurrent_node", list(FILES), "holds the files in FILES")
    parser.add_argument("--visitor", help="the other task's node, where its run is elsewhere")
    given, options = parser.parse_known_args()
    configs, runs = {}, {}
    for key in ((task, seed) for task in given.arms for seed in given.seeds):
        task, seed = key
        out = given.results / f"{task}-{seed}"
        configs[key] = configure(task, Path(given.data_dir), out, seed, options)
        runs[key] = kept(out.with_suffix(".json"), partial(evolved, configs[key]))
    for (task, seed), run in runs.items():
        (other,) = (given.results / f"{name}-{seed}.json" for name in FILES if name != task)
        if (
            node := json.loads(other.read_bytes())["node"]["node"]
            if other.exists()
            else given.visitor
        ):
            measure = partial(visiting, configs[task, seed], node)
            run["other_tasks_node"] = kept(given.results / f"{task}-{seed}-visitor.json", measure)
    print(json.dumps({t: summary([runs[t, seed] for seed in given.seeds]) for t in given.arms}))


if __name__ == "__main__":
    main()
