"""The end of a run: test, save, export and report. The models are chosen by now."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evolution.engine import Outcome

from ..deploy.exporting import require_same
from ..deploy.latency import latency_ms
from ..deploy.onnx_writer import to_onnx
from ..deploy.origin import Origin
from ..deploy.outputs import outputs, sample
from ..deploy.runtime import Session, onnx_latency_ms
from ..deploy.statistics import Statistics
from ..files import write_atomically, write_json
from ..networks.base import ImageNetwork, Network
from ..report import write_report
from ..saved.model import save_model
from ..systems.base import Finalist, System
from ..systems.images import ImageSystem, ImageTask
from .run import Run

CHECK_IMAGES = 16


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
        front.append(figures(finalist.network))
        if isinstance(finalist.network, ImageNetwork) and isinstance(system, ImageSystem):
            exported = _equip(run.folder / path, finalist.network, system)
            front[-1]["latency_ms"] = onnx_latency_ms(exported)
        for name, (task, part) in system.parts(finalist.network).items():
            save_model(run.folder / path / "tasks" / name, part, task.classes, task.preprocessing())
            _equip(run.folder / path / "tasks" / name, part, task)
        front[-1]["path"] = path

    plain = None if baseline is None else figures(baseline)
    if plain and isinstance(baseline, ImageNetwork):
        plain["latency_ms"] = latency_ms(baseline)
    result = {
        "model": {key: value for key, value in front[0].items() if key != "path"},
        "baseline": plain,
        "front": front,
        "search": {
            "algorithm": run.config.search.algorithm,
            "evaluations": outcome.evaluations,
            "seconds": outcome.seconds,
            "best_fitness": outcome.best[0].metrics["fitness"],
        },
        "seconds": time.monotonic() - run.began,
    }
    write_report(system, run.folder, finalists[0], result)
    result["seconds"] = time.monotonic() - run.began
    run.tracker.summarise(result)
    write_json(run.folder / "result.json", result)


def _equip(folder: Path, network: ImageNetwork, system: ImageTask) -> bytes:
    """Write what predict, evaluate, export and add-class need, and return the ONNX file."""
    train, config = system.data.train, system.config
    Statistics.measure(network, train, config.finetune.flip, config.trainer).write(folder)
    Origin.of(config, train.size, train.keys).write(folder)

    exported, few = (
        to_onnx(network, system.classes),
        sample(train, CHECK_IMAGES).resized(network.size),
    )
    require_same(outputs(Session(exported), few), outputs(network.cpu(), few))
    write_atomically(folder / "model.onnx", exported)
    return exported
