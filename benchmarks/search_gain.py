"""Is the gain the search's or the recipe's? Evolution, random search and a hand-made network.

All three have the same parameter budget, teacher and fine-tuning. The hand-made network is the
source's design scaled down, trained on the source set as the source was. The source and the
teacher are trained once; a seed changes the search, the hand-made network and the fine-tuning.
"""

import json
import tempfile
import time
from bisect import bisect
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any

import torch

from cenas_pl.config.parser import parse_config
from cenas_pl.models.base import Network
from cenas_pl.models.graph import GraphNetwork
from cenas_pl.pipeline.finetune import finetune
from cenas_pl.pipeline.lifetime import started
from cenas_pl.pipeline.stages import evolve, open_system
from cenas_pl.running.folder import identity
from cenas_pl.running.run import Run
from cenas_pl.systems.base import Finalist
from cenas_pl.systems.cenas.settings import CenasConfig
from cenas_pl.systems.cenas.solved import SolvedSpace
from cenas_pl.systems.cenas.sources.builtin import convnet
from cenas_pl.systems.cenas.system import Cenas
from cenas_pl.training import Job
from cenas_pl.training.augment import Augmented

from .resumable import arguments, kept

ARMS = ["evolved", "random", "hand_made"]
HAND_MADE = 32, 56, 88


class Task:
    def __init__(self, config: CenasConfig, scratch: Path) -> None:
        self.config, self.scratch = config, scratch
        system = open_system(self.config)
        assert isinstance(system, Cenas)
        self.system = system
        with self.run("shared") as run:
            self.prepared = system.prepare(run)
        self.space = self.prepared.space

    def run(self, name: str) -> AbstractContextManager[Run]:
        (folder := self.scratch / self.config.name / name).mkdir(parents=True)
        return started(self.system, folder, time.monotonic())

    def measure(self, arm: str, seed: int) -> dict[str, Any]:
        algorithm = "random" if arm == "random" else self.config.search.algorithm
        search = replace(self.config.search, algorithm=algorithm)
        self.system.config = replace(self.prepared.config, seed=seed, search=search)
        self.prepared.config = self.system.config
        with self.run(f"{arm}-{seed}") as run:
            network = self.hand_made(run) if arm == "hand_made" else self.searched(run)
        return self.system.test(network) | network.cost()

    def searched(self, run: Run) -> Network:
        records = self.prepared.finalists(evolve(self.space, run), run)
        finalists = [Finalist(r, self.prepared.network(r.genome, None)) for r in records]
        return finetune(self.prepared, run, finalists)[0].network

    def hand_made(self, run: Run) -> Network:
        config, source, train = self.system.config, self.system.pool.data, self.system.data.train
        assert source and config.budget.params and len(source.classes) == len(self.system.classes)

        def build(percent: int) -> GraphNetwork:
            widths = [max(1, width * percent // 100) for width in HAND_MADE]
            return GraphNetwork(convnet(widths, len(source.classes), train.input))

        percent = bisect(range(200), config.budget.params, key=lambda p: build(p).cost()["params"])
        torch.manual_seed(config.seed)
        network, images = build(percent - 1), Augmented(source.train, config.source)
        run.fit({"source": Job(network, images, config.source, config.seed)}, 1)
        assert isinstance(self.space, SolvedSpace)
        network.clear_head()
        self.space.readied(network.to(self.space.device)).cpu()
        run.fit({"winner": self.prepared.job(network, final=True)}, 1)
        return network


def main() -> None:
    parser = arguments(__doc__, "search_gain", ARMS)
    parser.add_argument("--tasks", nargs="+", default=["cifar_stl", "stl_cifar"])
    options, overrides = parser.parse_known_args()
    keys = [f"--data_dir={options.data_dir}", *overrides, "--wandb.mode=disabled"]
    configs = {name: parse_config([f"--config={name}", *keys]) for name in options.tasks}
    rows: dict[str, list[dict[str, Any]]] = {}
    with tempfile.TemporaryDirectory() as scratch:

        @cache
        def task(name: str) -> Task:
            return Task(configs[name], Path(scratch))

        def measure(name: str, arm: str, seed: int) -> dict[str, Any]:
            return task(name).measure(arm, seed)

        for name, seed, arm in product(options.tasks, options.seeds, options.arms):
            path = options.results / f"{name}-{arm}-{seed}-{identity(configs[name])}.json"
            rows.setdefault(f"{name} {arm}", []).append(
                kept(path, partial(measure, name, arm, seed))
            )
    summary = {
        title: {
            "accuracies": [run["test_accuracy"] for run in runs],
            **{key: mean(run[key] for run in runs) for key in ("test_accuracy", "params", "macs")},
        }
        for title, runs in rows.items()
    }
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
