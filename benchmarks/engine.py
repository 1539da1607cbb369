"""The engine's own time and memory per evaluation, and what adaptive operator rates are worth.

python -m benchmarks.engine [--evaluations N] [--algorithms NAME ...] [--seeds N]
"""

import argparse
import json
import random
import resource
import statistics
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from deap import algorithms, base, tools

from evolution import Candidate, Evaluation, SearchSettings, Space
from evolution.engine import Progress, search

LENGTH, LEVELS = 60, 64
MEASURED = ["paper", "nsga2", "aging", "map_elites", "greedy", "random_walk", "random"]
MEASURED += ["eaSimple", "eaMuPlusLambda", "eaMuCommaLambda", "surrogate"]


@dataclass(frozen=True)
class Widths:
    levels: tuple[int, ...]


def redraw(genome: Widths, rng: random.Random, places: int = 1) -> Widths:
    levels = list(genome.levels)
    for _ in range(places):
        levels[rng.randrange(LENGTH)] = rng.randrange(LEVELS)
    return Widths(tuple(levels))


def splice(one: Widths, other: Widths, rng: random.Random) -> Widths:
    cut = rng.randrange(1, LENGTH)
    return Widths(one.levels[:cut] + other.levels[cut:])


def total(levels: Sequence[int]) -> float:
    return sum(place * level for place, level in enumerate(levels, 1))


class Free(Space[Widths]):
    """A space whose evaluation costs next to nothing. Each mutation redraws so many genes."""

    genome_type = Widths

    def __init__(self, places: Sequence[int] = (2,)) -> None:
        self.mutations = {f"redraw_{n}": partial(redraw, places=n) for n in places}
        self.crossovers = {"splice": splice}
        self.features = lambda genome: [level / LEVELS for level in genome.levels]

    def sample(self, rng: random.Random) -> Widths:
        return Widths(tuple(rng.choices(range(LEVELS), k=LENGTH)))

    def evaluate(self, candidates: Sequence[Candidate[Widths]]) -> list[Evaluation]:
        best = total([LEVELS - 1] * LENGTH)
        genes = (each.genome.levels for each in candidates)
        return [Evaluation({"fitness": total(x) / best, "params": max(x[:3])}) for x in genes]


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def cost(algorithm: str, evaluations: int) -> dict[str, float]:
    """CPU time with journal, cache and reports, and peak memory's rise after the first fifth."""
    warm: list[float] = []

    def report(progress: Progress) -> None:
        if not warm and progress.evaluations >= evaluations / 5:
            warm.append(peak_megabytes())

    objectives = ["fitness", "min:params"] if algorithm == "nsga2" else ["fitness"]
    settings = SearchSettings(algorithm, evaluations=evaluations, objectives=objectives)
    with TemporaryDirectory() as folder:
        start = time.process_time()
        done = search(Free(), settings, seed=0, folder=Path(folder), report=report).evaluations
        seconds = time.process_time() - start
    growth = peak_megabytes() - warm[0]
    return {"evaluations": done, "ms": round(1e3 * seconds / done, 3), "mb": round(growth, 2)}


def bare_deap(evaluations: int) -> float:
    """Milliseconds per evaluation of eaMuPlusLambda on lists, with no journal and no cache."""

    class Fitness(base.Fitness):
        weights = (1.0,)

    class Genes(list[int]):
        fitness: Any

    population = [Genes(random.choices(range(LEVELS), k=LENGTH)) for _ in range(20)]
    for each in population:
        each.fitness = Fitness()
    toolbox = base.Toolbox()
    toolbox.register("evaluate", lambda genes: (total(genes),))
    toolbox.register("mate", tools.cxOnePoint)
    toolbox.register("mutate", tools.mutUniformInt, low=0, up=LEVELS - 1, indpb=2 / LENGTH)
    toolbox.register("select", tools.selBest)
    start = time.process_time()
    algorithms.eaMuPlusLambda(population, toolbox, 20, 20, 0.3, 0.7, evaluations // 20, verbose=0)
    return round(1e3 * (time.process_time() - start) / evaluations, 3)


def adaptive_gain(algorithm: str, places: Sequence[int], seeds: int) -> dict[str, float]:
    """The best fitness after 300 evaluations, in percent: adaptive rates less fixed ones."""

    def best(seed: int, adaptive: bool) -> float:
        settings = SearchSettings(algorithm, evaluations=300, adaptive=adaptive)
        return 100 * search(Free(places), settings, seed=seed).best[0].metrics["fitness"]

    gains = [best(seed, True) - best(seed, False) for seed in range(seeds)]
    error = statistics.stdev(gains) / seeds**0.5
    return {"gain": round(statistics.mean(gains), 2), "standard_error": round(error, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--evaluations", type=int, default=10_000)
    parser.add_argument("--algorithms", nargs="*", default=MEASURED)
    parser.add_argument("--seeds", type=int, default=30, help="for adaptive rates; 0 skips them")
    args = parser.parse_args()
    results: dict[str, Any] = {"bare_deap_ms": bare_deap(args.evaluations)}
    for algorithm in args.algorithms:
        with ProcessPoolExecutor(1) as process:  # Each has a peak of its own.
            row = process.submit(cost, algorithm, args.evaluations).result()
        results[algorithm] = row | {"times_deap": round(row["ms"] / results["bare_deap_ms"], 1)}
    for name, places in {"all_useful": (1, 2, 3, 4), "one_useful": (2, 60, 90, 120)}.items():
        for algorithm in ("aging", "eaMuPlusLambda") if args.seeds else ():
            results[f"adaptive/{name}/{algorithm}"] = adaptive_gain(algorithm, places, args.seeds)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
