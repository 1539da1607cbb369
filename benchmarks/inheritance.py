"""How soon inherited weights reach the validation accuracy that training from scratch ends with.

All arms search for the same time. `scratch` and `random` train every candidate from scratch.
"""

import json
import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from random import Random
from statistics import fmean
from typing import Any

from cenas_pl.config import Config
from cenas_pl.config.parser import parse_config
from cenas_pl.pipeline.stages import open_system
from cenas_pl.running.folder import identity
from evolution.engine import search
from evolution.space import Candidate, Evaluation

from .resumable import arguments, clock_for, kept

SYSTEMS = ("amoebanet", "codeepneat")
ARMS = {
    "scratch": ["--{system}.inherit=false"],
    "inherited": [],
    "random": ["--{system}.inherit=false", "--search.algorithm=random"],
}
UNLIMITED = ["--search.generations=null", "--search.evaluations=1000000"]

Trace = list[tuple[float, float]]
"""The time at which each evaluation ended, and its validation accuracy."""


def trace(config: Config, seconds: float) -> Trace:
    space, clock = open_system(config).space, clock_for(config)  # type: ignore[attr-defined]
    space.evaluate([Candidate(space.sample(Random(-1)))])  # Pays for one-off set-up.
    found: Trace = []
    began = clock()

    def evaluate(candidates: Sequence[Candidate]) -> list[Evaluation]:
        evaluations = []
        for candidate in candidates:
            evaluations += space.evaluate([candidate])
            if (now := clock() - began) > seconds:
                raise TimeoutError
            fitness = evaluations[-1].metrics["fitness"]
            found.append((now, 0.0 if math.isnan(fitness) else fitness))
        return evaluations

    with suppress(TimeoutError):
        search(space, config.search, seed=config.seed, evaluate=evaluate)
    return found


def best(found: Trace, until: float = math.inf) -> float:
    return max((accuracy for at, accuracy in found if at <= until), default=0.0)


def reached(found: Trace, wanted: float, seconds: float) -> float | None:
    return next((at / seconds for at, accuracy in found if accuracy >= wanted), None)


def summary(traces: dict[str, list[Trace]], seconds: float) -> dict[str, Any]:
    figures: dict[str, Any] = {
        arm: {
            "accuracy": fmean(map(best, runs)),
            "accuracy_at_half_time": fmean(best(run, seconds / 2) for run in runs),
            "accuracies": [best(run) for run in runs],
            "time_share_to_own_best": [reached(run, best(run), seconds) for run in runs],
            "evaluations": fmean(map(len, runs)),
        }
        for arm, runs in traces.items()
    }
    if {"scratch", "inherited"} <= traces.keys():
        figures["time_share_to_match_scratch"] = [
            reached(ours, best(theirs), seconds)
            for ours, theirs in zip(traces["inherited"], traces["scratch"], strict=True)
        ]
    return figures


def main() -> None:
    parser = arguments(__doc__, "inheritance", list(ARMS))
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    parser.add_argument("--seconds", type=float, default=600, help="for each search")
    given, options = parser.parse_known_args()
    traces: dict[str, dict[str, list[Trace]]] = {system: {} for system in given.systems}
    for system, seed, arm in product(given.systems, given.seeds, given.arms):
        own = [f"--seed={seed}", *(option.format(system=system) for option in ARMS[arm])]
        data = [f"--data_dir={given.data_dir}", "--target.data=usps"]
        config = parse_config([f"--config={system}", *data, *UNLIMITED, *options, *own])
        path = given.results / f"{system}-{arm}-{seed}-{given.seconds:g}s-{identity(config)}.json"
        found = kept(path, partial(trace, config, given.seconds))
        traces[system].setdefault(arm, []).append(found)
        print(f"{system} {arm} {seed}: {best(found):.4f} in {len(found)}", file=sys.stderr)
    print(json.dumps({system: summary(runs, given.seconds) for system, runs in traces.items()}))


if __name__ == "__main__":
    main()
