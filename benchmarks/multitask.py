"""Shared modules with evolved routes against separate networks of the same total size.

The tasks are the first 20 training images of each class of MNIST, USPS, CIFAR-10 and STL-10.
`trunk` shares modules but does not search, and `unaligned` also ignores the classes' names.
`separate` is rounded up in size, and `separate_long` adds the search's steps to its training.
"""

import json
import sys
from dataclasses import replace
from functools import partial
from itertools import product
from statistics import fmean
from typing import Any

import torch

from cenas_pl.config.parser import parse_config
from cenas_pl.running.folder import identity
from cenas_pl.systems.multitask.settings import MultitaskConfig
from cenas_pl.systems.multitask.system import Multitask
from cenas_pl.training import fit
from evolution.engine import search

from .resumable import arguments, clock_for, kept

ARMS = ("evolved", "separate", "separate_long", "trunk", "unaligned")
TASKS = ["--target.data=[mnist,usps,cifar10,stl10]", "--target.per_class=20"]


def measure(config: MultitaskConfig, arm: str) -> dict[str, Any]:
    if arm == "unaligned":
        config = replace(config, multitask=replace(config.multitask, align_classes=False))
    system, clock = Multitask(config), clock_for(config)
    began = clock()
    torch.manual_seed(config.seed)
    network = system.network(system.space.plain.routes, None)
    if arm == "evolved":
        outcome = search(system.space, config.search, seed=config.seed)
        winner = (outcome.population or outcome.best)[0]
        network = system.network(winner.genome, outcome.weights(winner))
    elif arm.startswith("separate"):
        network = system.separate(network.cost()["params"])
    job = system.job(network, final=True)
    if arm == "separate_long":
        job = replace(job, share=1 + search_steps(config) / job.steps)
    fit(job, config.trainer)
    return {"seconds": clock() - began} | system.test(network) | network.cost()


def search_steps(config: MultitaskConfig) -> float:
    """Those that the last champion's weights have been through."""
    settings, generations = config.multitask, config.search.last_generation
    assert generations is not None and settings.images is not None
    epochs = settings.epochs + generations * settings.inherited_epochs
    return epochs * settings.images / config.finetune.batch_size


def summary(runs: list[dict[str, Any]]) -> dict[str, Any]:
    means = {key: fmean(run[key] for run in runs) for key in ("params", "macs", "seconds")}
    tasks = {t: fmean(run["tasks"][t]["test_accuracy"] for run in runs) for t in runs[0]["tasks"]}
    accuracies = [run["test_accuracy"] for run in runs]
    return {"accuracy": fmean(accuracies), "accuracies": accuracies, "tasks": tasks} | means


def main() -> None:
    given, options = arguments(__doc__, "multitask", ARMS).parse_known_args()
    runs: dict[str, list[dict[str, Any]]] = {}
    for seed, arm in product(given.seeds, given.arms):
        own = [f"--data_dir={given.data_dir}", f"--seed={seed}"]
        config = parse_config(["--config=multitask", *TASKS, *options, *own])
        path = given.results / f"{arm}-{seed}-{identity(config)}.json"
        runs.setdefault(arm, []).append(kept(path, partial(measure, config, arm)))
        print(f"{arm} {seed}: {runs[arm][-1]['test_accuracy']:.4f}", file=sys.stderr)
    print(json.dumps({arm: summary(each) for arm, each in runs.items()}))


if __name__ == "__main__":
    main()
