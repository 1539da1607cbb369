"""The end of a run: test, save, export and report. The models are chosen by now."""

import shutil
import time
from collections.abc import Sequence
from typing import Any

from evolution.engine import Outcome

from .files import write_json
from .model import save_model
from .networks.base import Network
from .run import Run
from .systems.base import Finalist, System


def deliver(
    system: System,
    run: Run,
    outcome: Outcome,
    finalists: Sequence[Finalist],
    baseline: Network | None,
) -> None:
    def figures(network: Network) -> dict[str, Any]:
        return system.test(network) | network.cost()

    front = []
    for place, finalist in enumerate(finalists):
        path = f"front/{place}" if place else "."
        save_model(run.folder / path, finalist.network, system.classes, system.preprocessing())
        front.append(figures(finalist.network) | {"path": path})

    result = {
        "model": {key: value for key, value in front[0].items() if key != "path"},
        "baseline": baseline and figures(baseline),
        "front": front,
        "search": {
            "algorithm": run.config.search.algorithm,
            "evaluations": outcome.evaluations,
            "seconds": outcome.seconds,
            "best_fitness": outcome.best[0].metrics["fitness"],
        },
        "seconds": time.monotonic() - run.began,
    }
    run.tracker.summarise(result)
    write_json(run.folder / "result.json", result)
    shutil.rmtree(run.folder / "checkpoints", ignore_errors=True)
