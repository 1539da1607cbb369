"""An evolved node against a tuned LSTM of the same size and training, on music and on words.

There is one search for each task. Its node, the other task's node and the two LSTMs then get
their best learning rates on validation data, and are trained and tested with each of `--seeds`.
"""

import json
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

from cenas_pl.config.parser import parse_config
from cenas_pl.pipeline.lifetime import start_run
from cenas_pl.pipeline.stages import run_pipeline
from cenas_pl.systems.recurrent_node.settings import RecurrentNodeConfig
from cenas_pl.systems.recurrent_node.system import RecurrentNodes
from evolution.genomes.recurrent_node import LSTM, SEEDS, Tree, parse

from .resumable import arguments, kept

FILES = {
    "jsb": {"target.data": "jsb-chorales-quarter.json.gz"},
    "ptb": {
        "target.data": "ptb.train.txt.gz",
        "target.test": "ptb.test.txt.gz",
        "recurrent_node.validation": "ptb.valid.txt.gz",
    },
}
COMMON = {
    "recurrent_node.proxy_units": "null",
    "recurrent_node.rates": [0.67, 1.0, 1.5],
    "search.selector_options": "{tournsize: 8}",
    "search.options": "{threshold: 0.2, patience: 6, species: 2}",
    "finetune.baseline": False,
    "finetune.keep": 2,
    "finetune.holdout": 0,
    "finetune.min_steps": 0,
    "finetune.max_gradient_norm": "null",
}
SETTINGS: dict[str, dict[str, Any]] = {
    "jsb": {
        "recurrent_node.stop_at": "null",
        "recurrent_node.units": 36,
        "recurrent_node.window": 16,
        "recurrent_node.playoff": 6,
        "recurrent_node.repeats": 2,
        "search.population": 24,
        "search.generations": 6,
        "finetune.epochs": 24,
        "finetune.batch_size": 24,
        "finetune.learning_rate": 0.02,
        "finetune.weight_decay": 0.2,
    },
    "ptb": {
        "recurrent_node.unit": "words",
        "recurrent_node.steps": 200_000,
        "recurrent_node.vocabulary": 3000,
        "recurrent_node.proxy_vocabulary": 500,
        "recurrent_node.units": 128,
        "recurrent_node.window": 20,
        "recurrent_node.curves": 20,
        "recurrent_node.playoff": 4,
        "search.population": 16,
        "search.generations": 14,
        "recurrent_node.dropout": 0,
        "finetune.epochs": 1,
        "finetune.batch_size": 32,
        "finetune.learning_rate": 0.024,
    },
}


def configure(task: str, data: Path, out: Path, options: Sequence[str]) -> RecurrentNodeConfig:
    files = {key: data / name for key, name in FILES[task].items()}
    given = [f"--{key}={value}" for key, value in (COMMON | SETTINGS[task] | files).items()]
    return parse_config(
        ["--config=recurrent_node", "--wandb.mode=disabled", f"--out={out}", *given, *options]
    )


def evolved(config: RecurrentNodeConfig) -> dict[str, Any]:
    """The playoff's winner, even if the LSTM was delivered in its place."""
    result = json.loads((run_pipeline(config, time.monotonic()) / "result.json").read_bytes())
    node = next(each["node"] for each in result["front"] if each["node"] != str(LSTM))
    return {"node": node, "search": result["search"]}


def compared(
    config: RecurrentNodeConfig, nodes: Mapping[str, Tree], seeds: Sequence[int], folder: Path
) -> dict[str, Any]:
    system = RecurrentNodes(config)
    networks = {name: [system.network(tree) for _ in seeds] for name, tree in nodes.items()}
    folder.mkdir(exist_ok=True)
    with start_run(system, folder, time.monotonic()) as run:
        system.tune(list(nodes.values()), run, "rates")
        jobs = {
            f"final-{name}-{seed}": system.full.job(
                each, system.data.train, seed, system.rate(tree)
            )
            for name, tree in nodes.items()
            for seed, each in zip(seeds, networks[name], strict=True)
        }
        run.fit(jobs, time_share=1.0)
    found: dict[str, dict[str, Any]] = {}
    for name, tree in nodes.items():
        tests = [system.test(network)["test_perplexity"] for network in networks[name]]
        found[name] = networks[name][0].cost() | {
            "node": str(tree),
            "units": networks[name][0].units,
            "validation_loss_by_rate": {f"{r:g}": loss for r, loss in system.trials[tree].items()},
            "learning_rate": system.rate(tree),
            "test_perplexity": tests,
        }
        found[name]["gain_over_lstm"] = 1 - mean(tests) / mean(found["lstm"]["test_perplexity"])
    return found


def main() -> None:
    parser = arguments(__doc__, "recurrent_node", list(FILES), "holds the files in FILES")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    given, options = parser.parse_known_args()
    out = given.results
    configs = {
        task: configure(task, Path(given.data_dir), out / task, options) for task in given.arms
    }
    searches = {t: kept(out / f"{t}.json", partial(evolved, c)) for t, c in configs.items()}
    nodes = {name: SEEDS[name] for name in ("lstm", "coupled_lstm")}
    nodes |= {f"{task}_node": parse(found["node"]) for task, found in searches.items()}
    for task, config in configs.items():
        measure = partial(compared, config, nodes, given.seeds, out / f"{task}-compared")
        searches[task]["compared"] = kept(out / f"{task}-compared.json", measure)
    print(json.dumps(searches))


if __name__ == "__main__":
    main()
