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
from typing import Any, cast

import msgspec
import numpy as np
from scipy.stats import spearmanr

from cenas_pl.config.parser import parse_config
from cenas_pl.deploy.latency import latency_ms
from cenas_pl.models.base import Network
from cenas_pl.models.graph import Graph, GraphNetwork
from cenas_pl.pipeline.lifetime import started
from cenas_pl.pipeline.stages import evolve, run_pipeline
from cenas_pl.systems.cenas.settings import CenasConfig
from cenas_pl.systems.cenas.system import Cenas

from . import peers
from .resumable import arguments, kept

OURS = {
    "ours": [],
    "random": ["--search.algorithm", "random"],
    "unsolved": ["--expansion.repair", "false"],
    "undistilled": ["--distill.teacher", "null"],
}
PEERS = ["finetune", "finetune_distilled", "pruning"]
RANKED = 12
Row = dict[str, Any]


def evolved(config: CenasConfig) -> Row:
    with tempfile.TemporaryDirectory() as config.out:
        folder = run_pipeline(config, time.monotonic())
        result, card = (
            json.loads((folder / f).read_bytes()) for f in ("result.json", "model.json")
        )
    extras = {"seconds": result["seconds"], "fitness": result["search"]["best_fitness"]}
    return result["model"] | extras | {"architecture": card["architecture"]}


def ranked(config: CenasConfig) -> list[Row]:
    """Candidates from the fittest of a search to the least fit, each trained in full."""
    system = Cenas(config)
    with tempfile.TemporaryDirectory() as folder, started(system, Path(folder), 0) as run:
        prepared = system.prepare(run)
        best = evolve(prepared.space, run).best
        records = [best[round(at)] for at in np.linspace(0, len(best) - 1, RANKED)]
        jobs = [prepared.job(prepared.network(r.genome, None), final=True) for r in records]
    peers.fit_all(jobs, config.trainer)
    figures = (system.test(cast(Network, job.network)) for job in jobs)
    return [record.metrics | tested for record, tested in zip(records, figures, strict=True)]


def correlations(rows: list[Row]) -> Row:
    """Spearman's, with test accuracy. `accuracy` is the held-out one, without the penalty."""
    final = [row["test_accuracy"] for row in rows]
    return {
        name: round(float(spearmanr([row[name] for row in rows], final).statistic), 2)
        for name in ("fitness", "accuracy")
    }


def peer(arm: str, config: CenasConfig, budgets: list[float]) -> list[Row]:
    if arm == "pruning":
        return peers.pruned(config, [*budgets, 2 * max(budgets)])
    return peers.fine_tuned(config, distilled=arm == "finetune_distilled")


def cost(row: Row, name: str) -> float:
    """Latencies are measured now, so that all come from one machine."""
    if name != "latency":
        return row[name]
    return latency_ms(GraphNetwork(msgspec.convert(row["architecture"], Graph)).eval())


def ratio_at_equal_accuracy(ours: Row, runs: list[Row], name: str) -> tuple[float, bool]:
    """The peer's cost over ours, and whether it is only a bound since the peer never gets there."""
    front: list[Row] = []
    for run in sorted(runs, key=lambda run: (run["macs"], -run["test_accuracy"])):
        if not front or run["test_accuracy"] > front[-1]["test_accuracy"]:
            front.append(run)
    accuracies, costs = [r["test_accuracy"] for r in front], [cost(r, name) for r in front]
    theirs = np.exp(np.interp(ours["test_accuracy"], accuracies, np.log(costs)))
    return float(theirs / cost(ours, name)), ours["test_accuracy"] > accuracies[-1]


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
            runs = sorted(fitting, key=lambda run: run["test_accuracy"])[-1:]
            ours = read(f"{name}-ours-{macs:g}-0.json")
            for kind in ("params", "macs", "latency") if everything and ours else ():
                ratio, bound = ratio_at_equal_accuracy(ours[0], everything, kind)
                ratios = summary.setdefault(f"{arm} {kind} over ours", {})
                ratios[f"{name} {macs:g}{' (at least)' * bound}"] = [round(ratio, 2)]
        if runs:
            accuracies = [round(100 * run["test_accuracy"], 1) for run in runs]
            summary.setdefault(arm, {})[f"{name} {macs:g}"] = accuracies
    for title, row in summary.items():
        values = [np.mean(seeds) for seeds in row.values()]
        mean = np.exp(np.mean(np.log(values))) if title.endswith("over ours") else np.mean(values)
        row["mean"] = round(float(mean), 2)
    for name, macs in cells:
        for rows in read(f"{name}-ranks-{macs:g}-0.json"):
            summary.setdefault("rank correlation", {})[f"{name} {macs:g}"] = correlations(rows)
    return summary


def main() -> None:
    arms = [*OURS, "ranks", *PEERS]
    parser = arguments(__doc__, "photos", arms, "holds a folder of photos for each set")
    parser.add_argument("--sets", nargs="+", default=["flowers", "trashnet", "insects"])
    parser.add_argument("--budgets", type=float, nargs="+", default=[2.5e6, 5e6, 1e7])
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
            measure = partial(ranked if arm == "ranks" else evolved, config)
            kept(options.results / f"{name}-{arm}-{macs:g}-{seed}.json", measure)
    print(json.dumps(summarise(options.results, options.sets, options.budgets)))


if __name__ == "__main__":
    main()
