"""The CENAS paper's Tables 1 and 2, for its methods, our default one and any other configs.

An arm is a name from the paper, `default`, or configs joined by `+`, in which `{task}` stands for
each task. Accuracy and size are over all seeds and all the models that a run reports. A run's time
includes training its source. Give the same command again to carry on.
"""

import json
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from cenas_pl.config.parser import parse_config
from cenas_pl.pipeline.lifetime import started
from cenas_pl.pipeline.stages import open_system, run_pipeline
from cenas_pl.running.folder import identity
from cenas_pl.systems.cenas.settings import CenasConfig
from cenas_pl.systems.cenas.system import Cenas

from .resumable import arguments, clock_for, kept

TASKS = ("mnist_usps", "usps_mnist", "stl_cifar", "cifar_stl")
BASELINES = ("r_cenas", "g_cenas", "nas", "nas_t", "fine_tuning", "scratch")
ARMS = {
    "cenas": "paper/{task}",
    **{name: f"paper/{{task}}+paper/{name}" for name in BASELINES},
    "default": "{task}",
}
PUBLISHED = {
    "cenas": ("89.94, 579k", "99.4, 920k", "82.5, 2.2M", "77.7, 1.9M"),
    "r_cenas": ("74.9, 1.8M", "99.3, 2.1M", "11.2, 3.6M", "11.1"),
    "g_cenas": ("90.0, 903k", "99.3, 1.7M", "81.7, 2.3M", "74.9"),
    "nas": ("83.5, 1.5M", "99.3, 1.3M", "75.7, 4.2M", "59.8, 2.1M"),
    "nas_t": ("95.5, 1.6M", "99.2, 1.5M", "78.8, 3.7M", "61.7, 3.3M"),
    "fine_tuning": ("36.07", "99.37", "78.49", "77.64"),
    "scratch": ("96.41", "99.52", "81.60", "78.51"),
}
"""Test accuracy in percent and parameters, for each of `TASKS`."""
PUBLISHED_TIMES = {
    "cenas": "7 h 23 min",
    "r_cenas": "8 h 36 min",
    "g_cenas": "6 h 55 min",
    "nas": "57 h",
    "nas_t": "54 h",
}
LEAST_EPOCHS, LEAST_GENERATIONS, LEAST_PER_CLASS = 2, 10, 200
FULL_PER_CLASS = 6000

Runs = dict[tuple[str, str], list[dict[str, Any]]]


def per_class(scale: float) -> int:
    return max(LEAST_PER_CLASS, round(scale * FULL_PER_CLASS))


def scaled(config: CenasConfig, scale: float) -> CenasConfig:
    """With fewer epochs, generations and target images."""

    def less(section: Any, least: int, *keys: str) -> Any:
        values = {key: value for key in keys if (value := getattr(section, key))}
        return replace(
            section, **{k: min(v, max(least, round(scale * v))) for k, v in values.items()}
        )

    if scale == 1:
        return config
    return replace(
        config,
        source=less(config.source, LEAST_EPOCHS, "epochs"),
        finetune=less(config.finetune, LEAST_EPOCHS, "epochs"),
        expansion=less(config.expansion, LEAST_EPOCHS, "candidate_epochs"),
        search=less(config.search, LEAST_GENERATIONS, "generations", "evaluations"),
        target=replace(config.target, per_class=config.target.per_class or per_class(scale)),
    )


def source_seconds(config: CenasConfig) -> float:
    """Train the source, which the run then finds in the cache, and remember what that took."""
    system, clock = open_system(config), clock_for(config)
    if not isinstance(system, Cenas):
        return 0.0
    cached = system.pool.cached_at(config.source.names[0], config.cache_dir, config.minutes)

    def train() -> float:
        with (
            tempfile.TemporaryDirectory() as out,
            started(system, Path(out), time.monotonic()) as run,
        ):
            began = clock()
            system.pool.train(run)
            return clock() - began

    return kept(cached.with_suffix(".json"), train)


def measure(config: CenasConfig) -> dict[str, Any]:
    """A run that was interrupted has no time."""
    resumed, clock = Path(str(config.out)).exists(), clock_for(config)
    seconds = source_seconds(config) - clock()
    folder = run_pipeline(config, time.monotonic())
    seconds += clock()
    result = json.loads((folder / "result.json").read_bytes())
    models = result["front"][:1] if config.wants_front else result["front"]
    figures = {key: [model[key] for model in models] for key in ("test_accuracy", "params")}
    return figures | {"seconds": [] if resumed else [seconds], "search": result["search"]}


def summary(runs: list[dict[str, Any]]) -> dict[str, float | None]:
    figures: dict[str, float | None] = {}
    for key in ("test_accuracy", "params", "seconds"):
        values = [value for run in runs for value in run[key]]
        figures[key] = fmean(values) if values else None
        figures[f"{key}_spread"] = pstdev(values) if len(values) > 1 else None
    return figures


def tables(cells: dict[str, dict[str, Any]], tasks: list[str]) -> str:
    def row(*texts: str) -> str:
        return f"| {' | '.join(texts)} |"

    def spread(cell: dict[str, Any], key: str, unit: float, form: str) -> str:
        values = [cell[name] for name in (key, f"{key}_spread") if cell[name] is not None]
        return " ± ".join(form.format(value / unit) for value in values) or "not measured"

    sizes = [row("Test accuracy (%), parameters", *tasks), row(*["---"] * (len(tasks) + 1))]
    times = [row("Seconds", *tasks, "The paper's mean"), row(*["---"] * (len(tasks) + 2))]
    for arm, each in cells.items():
        accuracies = (spread(cell, "test_accuracy", 0.01, "{:.1f}") for cell in each.values())
        params = (spread(cell, "params", 1000, "{:,.0f}k") for cell in each.values())
        sizes.append(row(f"`{arm}`", *map("{}, {}".format, accuracies, params)))
        if arm in PUBLISHED:
            published = dict(zip(TASKS, PUBLISHED[arm], strict=True))
            sizes.append(row("*in the paper*", *(f"*{published.get(t, 'none')}*" for t in tasks)))
        seconds = (spread(cell, "seconds", 1, "{:,.0f}") for cell in each.values())
        times.append(row(f"`{arm}`", *seconds, PUBLISHED_TIMES.get(arm, "")))
    return "\n".join([*sizes, "", *times])


def main() -> None:
    parser = arguments(__doc__, "compare", list(ARMS), any_arm=True)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS))
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the full budgets")
    given, options = parser.parse_known_args()
    if not 0 < given.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")

    def configured(seed: int, task: str, arm: str) -> CenasConfig:
        files = [
            f"--config={name}" for name in ARMS.get(arm, arm).replace("{task}", task).split("+")
        ]
        own = [f"--data_dir={given.data_dir}", f"--cache_dir={given.results / 'cache'}"]
        config = scaled(parse_config([*files, *own, f"--seed={seed}", *options]), given.scale)
        return replace(config, out=str(given.results / f"{task}-{identity(config)}"))

    configs = {key: configured(*key) for key in product(given.seeds, given.tasks, given.arms)}
    runs: Runs = {}
    for (seed, task, arm), config in configs.items():
        run = kept(Path(f"{config.out}.json"), partial(measure, config))
        runs.setdefault((arm, task), []).append(run)
        print(f"{arm} {task} {seed}: {fmean(run['test_accuracy']):.4f}", file=sys.stderr)
    cells = {arm: {task: summary(runs[arm, task]) for task in given.tasks} for arm in given.arms}

    scale = "Full scale"
    if given.scale < 1:
        scale = (
            f"Scale {given.scale:g}: that share of the epochs (at least {LEAST_EPOCHS}) and of the "
            f"generations (at least {LEAST_GENERATIONS}), and at most {per_class(given.scale)} "
            "target images of each class"
        )
    clock = "process CPU" if clock_for(config) is time.process_time else "wall-clock"
    print(f"{' '.join([scale, *options])}. Seeds {given.seeds}. Times are {clock} seconds.\n")
    print(tables(cells, given.tasks), end="\n\n")
    print(json.dumps({"scale": given.scale, "seeds": given.seeds, "arms": cells}))


if __name__ == "__main__":
    main()
