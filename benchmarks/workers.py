"""Two one-core Ray workers against one, and what each evaluation costs the coordinator.

python -m benchmarks.workers
"""

import argparse
import json
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from copy import copy
from pathlib import Path
from random import Random

import torch

from cenas_pl.config.parser import make_config
from cenas_pl.parallel.cluster import connected
from cenas_pl.parallel.pool import Pool
from cenas_pl.pipeline.lifetime import start_run
from cenas_pl.pipeline.stages import open_system
from evolution.engine import search
from evolution.settings import SearchSettings
from evolution.space import Candidate, Evaluate, Evaluation, Space

BATCH = 24


def demo_space(folder: Path) -> Space:
    """Its source is untrained, which changes no evaluation's cost."""
    settings = {"source.epochs": 0, "wandb.mode": "disabled", "trainer.accelerator": "cpu"}
    system = open_system(make_config(["demo"], settings, {"data_dir": folder, "cache_dir": folder}))
    with start_run(system, folder, time.monotonic()) as run:
        return system.prepare(run).space


def warm(pool: Pool, space: Space, candidates: Sequence[Candidate]) -> Evaluate:
    """An evaluator whose workers have all started and hold the space."""
    evaluate = pool.evaluator(space, [])
    while pool.busy:
        evaluate(candidates[:1])
    evaluate(candidates[:4])
    return evaluate


def seconds_each(evaluate: Evaluate, candidates: Sequence[Candidate]) -> float:
    began = time.perf_counter()
    for start in range(0, len(candidates), BATCH):
        evaluate(candidates[start : start + BATCH])
    return (time.perf_counter() - began) / len(candidates)


def coordinator_ms(pool: Pool, space: Space, algorithm: str, count: int, folder: Path) -> float:
    """CPU time of all this process's threads in a journalled search, with evaluations for free.

    Each travels alone, as it does when there are about as many workers as children.
    """

    def evaluate(candidates: Sequence[Candidate]) -> list[Evaluation]:
        return [Evaluation({"fitness": Random(each.seed).random()}) for each in candidates]

    free = copy(space)
    free.evaluate = evaluate  # type: ignore[method-assign]
    spread = warm(pool, free, [Candidate(space.seeds()[0])] * 4)
    settings = SearchSettings(algorithm=algorithm, evaluations=count, batch=8, population=8)
    began = time.process_time()
    outcome = search(space, settings, seed=0, folder=folder / algorithm, evaluate=spread)
    return 1000 * (time.process_time() - began) / outcome.evaluations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=3, help=f"Of {BATCH} evaluations each.")
    count = BATCH * parser.parse_args().batches
    torch.set_num_threads(1)
    with (
        tempfile.TemporaryDirectory() as scratch,
        connected("local"),
        closing(Pool({"accelerator": "cpu"}, limit=2)) as pool,
    ):
        if len(pool) < 2:
            parser.error("this needs two cores")
        space, rng = demo_space(Path(scratch)), Random(0)
        candidates = [Candidate(space.repair(space.sample(rng))) for _ in range(count)]
        evaluate = warm(pool, space, candidates)
        for candidate in candidates:  # Or only the second timing would find its kernels cached.
            evaluate([candidate, candidate])
        two = seconds_each(evaluate, candidates)
        costs = {
            name: coordinator_ms(pool, space, name, count, Path(scratch))
            for name in ("aging", "surrogate")
        }
        pool.limit, spare = 1, pool.idle.pop()
        one = seconds_each(warm(pool, space, candidates), candidates)
        pool.idle.append(spare)
    figures = {
        "evaluation_ms": {"one_worker": 1000 * one, "two_workers": 1000 * two},
        "speed_up": one / two,
        "coordinator_ms": costs,
        "workers_fed": {name: 1000 * one / cost for name, cost in costs.items()},
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
