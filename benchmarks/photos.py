"""A few photos per class under a MAC budget: our method, its parts, and its peers.

Every result is kept, so the command resumes, and processes can share the sets between them.
A peer's figure for a budget is its best run by test accuracy, which flatters it.
"""

import json
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from cenas_pl.config.parser import parse_config
from cenas_pl.deploy.latency import latency_ms
from cenas_pl.models.graph import Graph, GraphNetwork
from cenas_pl.pipeline.stages import run_pipeline
from cenas_pl.systems.cenas.seeds import UNMIRRORED
from cenas_pl.systems.cenas.settings import CenasConfig

from . import peers
from .resumable import arguments, kept

ALONE = ["--search.evaluations=1", "--expansion.steps=0"]
OURS = {
    "ours": [],
    "quick": ["--minutes=1.5"],
    "random": ["--search.algorithm=random"],
    "first_seed": ALONE,
    "third_seed": [
        *(*ALONE, "--distill.teacher=null", "--finetune.learning_rate=6e-3"),
        *(f"--finetune.{key}={value}" for key, value in UNMIRRORED.items() if key != "taught"),
    ],
}
PEERS = ["finetune", "pruning"]
SETS = ["flowers", "leaves", "signs", "trashnet", "insects", "eurosat"]
ACCURACY = "test_class_mean_accuracy"

Row = dict[str, Any]


def evolved(config: CenasConfig) -> Row:
    with tempfile.TemporaryDirectory() as config.out:
        folder = run_pipeline(config, time.monotonic())
        result, card = (
            json.loads((folder / f).read_bytes()) for f in ("result.json", "model.json")
        )
    extras = {"seconds": result["seconds"], "fitness": result["search"]["best_fitness"]}
    return result["model"] | extras | {"architecture": card["architecture"]}


def peer(arm: str, config: CenasConfig, budgets: list[float]) -> list[Row]:
    if arm == "pruning":
        return peers.pruned(config, [*budgets, 2 * max(budgets)])
    return peers.fine_tuned(config)


def cost(row: Row, name: str) -> float:
    """Latencies are measured now, so that all come from one machine."""
    if name != "latency":
        return row[name]
    return latency_ms(GraphNetwork(msgspec.convert(row["architecture"], Graph)).eval())


def ratio_at_equal_accuracy(ours: Row, runs: list[Row], name: str) -> tuple[float, bool]:
    """The peer's cost over ours, and whether it is only a bound since the peer never gets there."""
    front: list[Row] = []
    for run in sorted(runs, key=lambda run: (run["macs"], -run[ACCURACY])):
        if not front or run[ACCURACY] > front[-1][ACCURACY]:
            front.append(run)
    accuracies, costs = [r[ACCURACY] for r in front], [cost(r, name) for r in front]
    theirs = np.exp(np.interp(ours[ACCURACY], accuracies, np.log(costs)))
    return float(theirs / cost(ours, name)), ours[ACCURACY] > accuracies[-1]


def summarise(folder: Path, sets: list[str], budgets: list[float]) -> Row:
    """Of all that is kept in the folder. Accuracies are percentages, by cell and then by seed."""

    def read(pattern: str) -> list[Any]:
        return [json.loads(path.read_bytes()) for path in sorted(folder.glob(pattern))]

    cells, summary = list(product(sets, budgets)), dict[str, Row]()
    for arm, (name, macs) in product([*OURS, *PEERS], cells):
        runs = read(f"{name}-{arm}-{macs:g}-*.json")
        if arm in PEERS:
            everything = [run for group in read(f"{name}-{arm}.json") for run in group]
            fitting = [run for run in everything if run["macs"] <= macs]
            runs = sorted(fitting, key=lambda run: run[ACCURACY])[-1:]
            ours = read(f"{name}-ours-{macs:g}-0.json")
            for kind in ("params", "macs", "latency") if everything and ours else ():
                ratio, bound = ratio_at_equal_accuracy(ours[0], everything, kind)
                ratios = summary.setdefault(f"{arm} {kind} over ours", {})
                ratios[f"{name} {macs:g}{' (at least)' * bound}"] = [round(ratio, 2)]
        if runs:
            accuracies = [round(100 * run[ACCURACY], 1) for run in runs]
            summary.setdefault(arm, {})[f"{name} {macs:g}"] = accuracies
    for title, row in summary.items():
        values = [np.mean(seeds) for seeds in row.values()]
        mean = np.exp(np.mean(np.log(values))) if title.endswith("over ours") else np.mean(values)
        row["mean"] = round(float(mean), 2)
    return summary


def main() -> None:
    arms = [*OURS, *PEERS]
    parser = arguments(__doc__, "photos", arms, "holds a folder of photos for each set")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--budgets", type=float, nargs="+", default=[5e6])
    parser.set_defaults(seeds=[0])
    options, overrides = parser.parse_known_args()
    for arm, name in product(options.arms, options.sets):
        shared = [str(Path(options.data_dir, name)), "--finetune.baseline", "false", *overrides]
        if arm in PEERS:
            peers_runs = partial(peer, arm, parse_config(shared), options.budgets)
            kept(options.results / f"{name}-{arm}.json", peers_runs)
            continue
        for seed, macs in product(options.seeds, options.budgets):
            cell = [f"--budget.macs={macs}", f"--seed={seed}"]
            config = parse_config([*shared, *OURS.get(arm, []), *cell])
            measure = partial(evolved, config)
            kept(options.results / f"{name}-{arm}-{macs:g}-{seed}.json", measure)
    print(json.dumps(summarise(options.results, options.sets, options.budgets)))


if __name__ == "__main__":
    main()
