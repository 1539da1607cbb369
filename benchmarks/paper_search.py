"""The paper's search against a plain one, which builds each new candidate and runs it on all data.

The plain one scores the very candidates that the search asked for. Its time leaves out the engine.
`fitness_gap` is the most that a candidate's fitness differs, or that a bound on it errs.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from cenas_pl.config.parser import parse_config
from cenas_pl.pipeline.lifetime import start_run
from cenas_pl.pipeline.stages import open_system
from cenas_pl.systems.cenas.paper.evolved import EvolvedSpace
from cenas_pl.training import accuracies
from cenas_pl.training.scoring import batch_size
from evolution.engine import search
from evolution.genomes.expansion import Genome
from evolution.space import Candidate, Evaluation

from .resumable import NAMED_SETS, clock_for


def plain_scorer(space: EvolvedSpace) -> Callable[[Genome], float]:
    images = space.images
    batches = [x / 255 for x, _ in images.batches(batch_size(images, space.device))]

    @torch.inference_mode()
    def fitness(genome: Genome) -> float:
        network = space.network(genome).to(memory_format=torch.channels_last)
        return accuracies(torch.cat([network(x) for x in batches]).cpu(), images.labels)[1]

    return fitness


def gap(candidate: Candidate, ours: float, plain: float) -> float:
    stopped = candidate.cutoff is not None and ours < candidate.cutoff
    return max(0.0, plain - ours) if stopped else abs(plain - ours)


def main() -> None:
    epilog = "Other options are config keys, as for `cenas train`."
    parser = argparse.ArgumentParser(description=__doc__, epilog=epilog, allow_abbrev=False)
    parser.add_argument("data_dir", help=NAMED_SETS)
    parser.add_argument("--task", default="paper/mnist_usps")
    parser.add_argument(
        "--every", type=int, default=1, help="estimate the plain time from every Nth candidate"
    )
    given, options = parser.parse_known_args()
    config = parse_config([f"--config={given.task}", f"--data_dir={given.data_dir}", *options])
    system, clock = open_system(config), clock_for(config)
    with (
        tempfile.TemporaryDirectory() as out,
        start_run(system, Path(out), time.monotonic()) as run,
    ):
        space = system.prepare(run).space
    assert isinstance(space, EvolvedSpace)
    scored: list[tuple[Candidate, float]] = []

    def evaluate(candidates: Sequence[Candidate]) -> list[Evaluation]:
        evaluations = space.evaluate(candidates)
        scored.extend(zip(candidates, (e.metrics["fitness"] for e in evaluations), strict=True))
        return evaluations

    plain = plain_scorer(space)
    seed_fitness = plain(space.seeds()[0])  # Pays for one-off set-up.
    began = clock()
    best = search(space, config.search, seed=config.seed, evaluate=evaluate).best[0]
    seconds, sample = clock() - began, scored[given.every // 2 :: given.every]
    began = clock()
    gaps = [gap(candidate, ours, plain(candidate.genome)) for candidate, ours in sample]
    plain_seconds = (clock() - began) * len(scored) / len(sample)
    figures = {
        "device": space.device.type,
        "images": len(space.probe),
        "evaluations": len(scored),
        "plain_evaluations": len(sample),
        "seconds": seconds,
        "plain_seconds": plain_seconds,
        "speed_up": plain_seconds / seconds,
        "seed_fitness": seed_fitness,
        "best_fitness": best.metrics["fitness"],
        "plain_best_fitness": plain(best.genome),
        "fitness_gap": max(gaps),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
