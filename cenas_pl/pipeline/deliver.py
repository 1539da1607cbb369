"""The end of a run: calibrate, test, save, export and report. The models are chosen by now."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evolution.engine import Outcome

from ..console import say
from ..deploy.latency import latency_ms
from ..deploy.micro.footprint import footprint
from ..deploy.micro.ops import require_graph
from ..files import write_json
from ..models.base import ImageNetwork, Network
from ..models.saved import save_model
from ..running.run import Run
from ..systems.base import Finalist, Prepared, System
from ..systems.images import ImageTask
from ..text import one_line
from .classifier import Classifier
from .int8 import QUANTISING_EXAMPLES, deliver_int8
from .reporting import write_report
from .results import search_figures
from .suspects import Suspect, find_suspects, write_suspects

DEPLOYMENT_EXAMPLES = 2000
"""About how many images are run for add-class and `familiar`."""


def delivery_examples(system: System) -> int:
    """About how many examples pass through a network at the end, beside the test set."""
    if not isinstance(system, ImageTask):
        return 0
    count, int8 = len(system.data.train), system.config.budget.for_microcontroller
    return count + min(5 * count, DEPLOYMENT_EXAMPLES) + int8 * QUANTISING_EXAMPLES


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
    suspects = _suspects(system, finalists[0].network, run.folder)
    result = {
        "model": models[0],
        "baseline": None if baseline is None else _baseline_figures(system, baseline),
        "front": [model | {"path": path} for model, path in zip(models, paths, strict=True)],
        "search": search_figures(run.config.search, outcome),
        "seconds": time.monotonic() - run.began,
    }
    for warning in models[0].get("warnings", ()):
        say(f"Warning: {one_line(warning)}")
    write_report(system, prepared, run.folder, finalists[0], result, suspects)
    result["seconds"] = time.monotonic() - run.began
    run.tracker.summarise(result)
    write_json(run.folder / "result.json", result)


def _save(system: System, prepared: Prepared, finalist: Finalist, folder: Path) -> dict[str, Any]:
    """Write a finalist and any classifiers within it, and return its figures."""
    network, licences = finalist.network, prepared.licences(finalist)
    classifiers = _classifiers(system, finalist, folder)
    for classifier in classifiers:
        classifier.calibrate()
    # First, so that nothing that follows can cost the user the model.
    save_model(folder, network, system.classes, system.preprocessing(), licences)
    figures: dict[str, Any] = system.test(network) | network.cost()
    problems = [p for each in classifiers for p in each.write(system.preprocessing(), licences)]
    if isinstance(network, ImageNetwork) and isinstance(system, ImageTask):
        figures["latency_ms"] = latency_ms(network)
        if system.config.budget.for_microcontroller:
            figures |= deliver_int8(folder, require_graph(network), system, figures)
    if problems:
        figures["warnings"] = [*figures.get("warnings", ()), *problems]
    return figures


def _classifiers(system: System, finalist: Finalist, folder: Path) -> list[Classifier]:
    network, earlier = finalist.network, finalist.validated
    if isinstance(network, ImageNetwork) and isinstance(system, ImageTask):
        assert earlier is None or isinstance(earlier, ImageNetwork)
        return [Classifier(system, network, earlier, folder)]
    before = {name: part for name, (_, part) in system.parts(earlier).items()} if earlier else {}
    return [
        Classifier(task, part, before.get(name), folder / "tasks" / name)
        for name, (task, part) in system.parts(network).items()
    ]


def _suspects(system: System, network: Network, folder: Path) -> list[Suspect]:
    if not (isinstance(network, ImageNetwork) and isinstance(system, ImageTask)):
        return []
    train, classes = system.data.train, system.classes
    suspects = find_suspects(system.impartial_features(network), train.labels, len(classes))
    write_suspects(folder, suspects, train, classes)
    return suspects


def _baseline_figures(system: System, network: Network) -> dict[str, Any]:
    figures = system.test(network) | network.cost()
    if isinstance(network, ImageNetwork):
        figures["latency_ms"] = latency_ms(network)
    if system.config.budget.for_microcontroller:
        needs = footprint(network.architecture)
        figures |= {"ram": needs.ram, "flash": needs.flash}
    return figures
