"""The CENAS paper's Tables 1 and 2, for its methods, our default one and any other configs.

An arm is a name from the paper, `default`, or configs joined by `+`, in which `{task}` stands for
each task. Accuracy and size are over all seeds and all the models that a run reports. A run's time
includes training its source. The same command carries on.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from cenas_pl.config.grid import choices
from cenas_pl.config.parser import parse_config
from cenas_pl.pipeline.compare import compare
from cenas_pl.pipeline.lifetime import start_run
from cenas_pl.pipeline.results import Arm
from cenas_pl.pipeline.stages import open_system
from cenas_pl.systems.cenas.settings import CenasConfig
from cenas_pl.systems.cenas.system import Cenas

from .resumable import NAMED_SETS, kept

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
    system = open_system(config)
    if not isinstance(system, Cenas):
        return 0.0
    cached = system.pool.cached_at(config.source.names[0], config.cache_dir, config.minutes)

    def train() -> float:
        with (
            tempfile.TemporaryDirectory() as out,
            start_run(system, Path(out), time.monotonic()) as run,
        ):
            began = time.monotonic()
            system.pool.train(run)
            return time.monotonic() - began

    return kept(cached.with_suffix(".json"), train)


def measured(arm: Arm, source_times: Mapping[int, float]) -> Iterator[dict[str, list[float]]]:
    assert isinstance(arm.config, CenasConfig)
    for run in arm.runs:
        models = run.result["front"][:1] if arm.config.wants_front else run.result["front"]
        figures = {key: [model[key] for model in models] for key in ("test_accuracy", "params")}
        yield figures | {"seconds": [source_times[run.seed] + run.result["seconds"]]}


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
    epilog = "Other options are config keys, as for `cenas train`."
    parser = argparse.ArgumentParser(description=__doc__, epilog=epilog, allow_abbrev=False)
    parser.add_argument("data_dir", help=NAMED_SETS)
    parser.add_argument("--out", type=Path, default=Path("runs/compare"))
    parser.add_argument("--seeds", type=int, default=3, help="how many")
    parser.add_argument("--arms", nargs="+", default=list(ARMS))
    parser.add_argument("--tasks", nargs="+", default=list(TASKS))
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the full budgets")
    given, options = parser.parse_known_args()
    if not 0 < given.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")

    def configure(choice: Mapping[str, str]) -> CenasConfig:
        names = ARMS.get(choice["arm"], choice["arm"]).replace("{task}", choice["task"]).split("+")
        own = [f"--data_dir={given.data_dir}", f"--cache_dir={given.out / '.cache'}"]
        own += [f"--out={given.out}", *(f"--config={name}" for name in names)]
        return scaled(parse_config([*own, *options]), given.scale)

    def time_sources(config: CenasConfig) -> dict[int, float]:
        seeds = range(config.seed, config.seed + given.seeds)
        return {seed: source_seconds(replace(config, seed=seed)) for seed in seeds}

    vary = {"task": given.tasks, "arm": given.arms}
    sources = [time_sources(configure(choice)) for choice in choices(vary, given.seeds)]
    _, arms = compare(configure, vary, given.seeds, jobs=1)
    cells: dict[str, dict[str, Any]] = {arm: {} for arm in given.arms}
    for arm, times in zip(arms, sources, strict=True):
        cells[arm.values["arm"]][arm.values["task"]] = summary(list(measured(arm, times)))

    scale = "Full scale"
    if given.scale < 1:
        scale = (
            f"Scale {given.scale:g}: that share of the epochs (at least {LEAST_EPOCHS}) and of the "
            f"generations (at least {LEAST_GENERATIONS}), and at most {per_class(given.scale)} "
            "target images of each class"
        )
    print(f"{' '.join([scale, *options])}. Seeds: {given.seeds}. Times are wall-clock seconds.\n")
    print(tables(cells, given.tasks), end="\n\n")
    print(json.dumps({"scale": given.scale, "seeds": given.seeds, "arms": cells}))


if __name__ == "__main__":
    main()
