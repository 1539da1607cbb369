"""The end of a run: test, save, export and report. The models are chosen by now."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evolution.engine import Outcome

from ..console import say
from ..deploy.exporting import require_same
from ..deploy.latency import latency_ms, onnx_latency_ms
from ..deploy.micro.footprint import footprint
from ..deploy.micro.ops import require_graph
from ..deploy.onnx_writer import to_onnx
from ..deploy.origin import Origin
from ..deploy.outputs import outputs
from ..deploy.runtime import Session
from ..deploy.statistics import Statistics
from ..files import write_atomically, write_json
from ..models.base import ImageNetwork, Network
from ..models.saved import save_model
from ..running.run import Run
from ..systems.base import Finalist, Prepared, System
from ..systems.images import ImageTask
from .int8 import deliver_int8
from .reporting import write_report

CHECK_IMAGES = 16


def deliver(
    system: System,
    prepared: Prepared,
    run: Run,
    outcome: Outcome,
    finalists: Sequence[Finalist],
    baseline: Network | None,
) -> None:
    paths = [".", *(f"front/{place}" for place in range(1, len(finalists)))]
    models = [
        _save(system, prepared, finalist, run.folder / path)
        for finalist, path in zip(finalists, paths, strict=True)
    ]
    result = {
        "model": models[0],
        "baseline": None if baseline is None else _baseline_figures(system, baseline),
        "front": [model | {"path": path} for model, path in zip(models, paths, strict=True)],
        "search": {
            "algorithm": run.config.search.algorithm,
            "evaluations": outcome.evaluations,
            "seconds": outcome.seconds,
            "best_fitness": outcome.best[0].metrics["fitness"],
        },
        "seconds": time.monotonic() - run.began,
    }
    for warning in models[0].get("warnings", ()):
        say(f"Warning: {warning}")
    write_report(system, prepared, run.folder, finalists[0], result)
    result["seconds"] = time.monotonic() - run.began
    run.tracker.summarise(result)
    write_json(run.folder / "result.json", result)


def _save(system: System, prepared: Prepared, finalist: Finalist, folder: Path) -> dict[str, Any]:
    """Write a finalist and any classifiers within it, and return its figures."""
    network, licences, config = finalist.network, prepared.licences(finalist), prepared.config
    save_model(folder, network, system.classes, system.preprocessing(), licences)
    figures = system.test(network) | network.cost()
    if isinstance(network, ImageNetwork) and isinstance(system, ImageTask):
        figures["latency_ms"] = onnx_latency_ms(
            _write_for_deployment(folder, network, system, config.finetune.flip)
        )
        if config.budget.for_microcontroller:
            figures |= deliver_int8(folder, require_graph(network), system, figures)
    for name, (task, part) in system.parts(network).items():
        save_model(folder / "tasks" / name, part, task.classes, {}, licences)
        _write_for_deployment(folder / "tasks" / name, part, task, config.finetune.flip)
    return figures


def _baseline_figures(system: System, network: Network) -> dict[str, Any]:
    figures = system.test(network) | network.cost()
    if isinstance(network, ImageNetwork):
        figures["latency_ms"] = latency_ms(network)
    if system.config.budget.for_microcontroller:
        needs = footprint(network.architecture)
        figures |= {"ram": needs.ram, "flash": needs.flash}
    return figures


def _write_for_deployment(
    folder: Path, network: ImageNetwork, task: ImageTask, flip: bool
) -> bytes:
    """Write what predict, evaluate, export and add-class need, and return the ONNX file."""
    train, config = task.data.train, task.config
    Statistics.measure(network, train, flip, config.trainer).write(folder)
    Origin.of(config, train.input, train.keys).write(folder)

    exported = to_onnx(network, task.classes)
    few = train.sample(CHECK_IMAGES).resized(network.input)
    require_same(outputs(Session(exported), few), outputs(network.cpu(), few))
    write_atomically(folder / "model.onnx", exported)
    return exported
