"""A few photos per class under a MAC budget: our method, its parts, and its peers.

Our arms are a `cenas compare`, whose page is in OUT/ours. The same command carries on.
A peer's figure for a budget is its best run by test accuracy, which flatters it.
"""

import argparse
import json
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from cenas_pl.config.parser import parse_config
from cenas_pl.deploy.latency import latency_ms
from cenas_pl.models.graph import Graph, GraphNetwork
from cenas_pl.pipeline.compare import compare
from cenas_pl.pipeline.results import Arm, Finished
from cenas_pl.systems.cenas.seeds import UNMIRRORED
from cenas_pl.systems.cenas.settings import CenasConfig

from . import peers
from .resumable import kept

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


def evolved(run: Finished) -> Row:
    card = json.loads((run.folder / "model.json").read_bytes())
    return run.result["model"] | {"architecture": card["architecture"]}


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


def summarise(arms: Sequence[Arm], rivals: Mapping[tuple[str, str], list[Row]]) -> Row:
    """Accuracies are percentages, by cell and then by seed. `rivals` are by peer and set."""
    summary = dict[str, Row]()

    def enter(title: str, cell: str, rows: Sequence[Row]) -> None:
        summary.setdefault(title, {})[cell] = [round(100 * row[ACCURACY], 1) for row in rows]

    for arm in arms:
        name, macs, ours = arm.values["set"], float(arm.values["macs"]), [*map(evolved, arm.runs)]
        enter(arm.values["arm"], cell := f"{name} {macs:g}", ours)
        for (rival, own), runs in rivals.items():
            if own != name or arm.values["arm"] != "ours":
                continue
            if fitting := [run for run in runs if run["macs"] <= macs]:
                enter(rival, cell, [max(fitting, key=lambda run: run[ACCURACY])])
            for kind in ("params", "macs", "latency"):
                ratio, bound = ratio_at_equal_accuracy(ours[0], runs, kind)
                ratios = summary.setdefault(f"{rival} {kind} over ours", {})
                ratios[cell + " (at least)" * bound] = [round(ratio, 2)]
    for title, row in summary.items():
        values = [np.mean(seeds) for seeds in row.values()]
        mean = np.exp(np.mean(np.log(values))) if title.endswith("over ours") else np.mean(values)
        row["mean"] = round(float(mean), 2)
    return summary


def main() -> None:
    epilog = "Other options are config keys, as for `cenas train`."
    parser = argparse.ArgumentParser(description=__doc__, epilog=epilog, allow_abbrev=False)
    parser.add_argument("photos", type=Path, help="holds a folder of photos for each set")
    parser.add_argument("--out", type=Path, default=Path("runs/photos"))
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--budgets", type=float, nargs="+", default=[5e6])
    parser.add_argument("--arms", nargs="+", choices=OURS, default=list(OURS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--seeds", type=int, default=1, help="how many")
    parser.add_argument("--jobs", type=int, help="runs side by side")
    given, options = parser.parse_known_args()

    def configure(name: str, *own: str) -> CenasConfig:
        return parse_config([str(given.photos / name), "--finetune.baseline=false", *options, *own])

    def arm(choice: Mapping[str, Any]) -> CenasConfig:
        own = [f"--budget.macs={choice['macs']}", f"--out={given.out / 'ours'}"]
        return configure(choice["set"], *OURS[choice["arm"]], *own)

    vary = {"set": given.sets, "macs": given.budgets, "arm": given.arms}
    _, arms = compare(arm, vary, given.seeds, given.jobs)
    rivals = {
        (rival, name): kept(
            given.out / f"{name}-{rival}.json", partial(peer, rival, configure(name), given.budgets)
        )
        for rival, name in product(given.peers, given.sets)
    }
    print(json.dumps(summarise(arms, rivals)))


if __name__ == "__main__":
    main()
