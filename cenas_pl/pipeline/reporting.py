"""Collects the facts of a finished run for its report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from datamodules.images.images import Images
from evolution import journal

from ..deploy.micro.footprint import footprint
from ..files import write_atomically
from ..models.base import Network
from ..report.facts import Facts, ImageFacts, Memory, Mistake
from ..report.page import render
from ..systems.base import Finalist, Prepared, System
from ..systems.images import ImageTask
from .suspects import Suspect, name_of

MISTAKES, SUSPECTS = 12, 18


def write_report(
    system: System,
    prepared: Prepared,
    folder: Path,
    winner: Finalist,
    result: dict[str, Any],
    suspects: Sequence[Suspect] = (),
) -> None:
    """`result` is what result.json will hold."""
    page = render(gather(system, prepared, folder, winner, result, suspects))
    # A file's name need not be valid Unicode.
    write_atomically(folder / "report.html", page.encode(errors="replace"))


def gather(
    system: System,
    prepared: Prepared,
    folder: Path,
    winner: Finalist,
    result: Mapping[str, Any],
    suspects: Sequence[Suspect],
) -> Facts:
    config = system.config
    data = [config.target.data] if isinstance(config.target.data, str) else config.target.data
    records = journal.read(folder / "journal.jsonl", msgspec.Raw)
    return Facts(
        name=config.name,
        system=config.system,
        data=", ".join(Path(path).name or path for path in data),
        result=result,
        budget=config.budget.limits,
        baseline=system.baseline_description,
        licences=prepared.licences(winner),
        classes=system.classes,
        notes=[*system.notes, *prepared.findings],
        evaluations=[record.metrics for record in records],
        winner=winner.record.metrics,
        drawings=system.drawings(winner.network),
        explanation=prepared.explanation(winner),
        images=_image_facts(system, winner.network, suspects)
        if isinstance(system, ImageTask)
        else None,
        memory=_memory(winner.network) if "float_test_accuracy" in result["model"] else None,
    )


def _memory(network: Network) -> Memory:
    needs = footprint(network.architecture)
    return Memory(needs.bookkeeping, needs.layers)


def _image_facts(system: ImageTask, network: Network, suspects: Sequence[Suspect]) -> ImageFacts:
    data = system.data
    predicted, confidence = (values.numpy() for values in system.answers(network))
    labels = data.test.labels.numpy()
    wrong = np.flatnonzero((predicted != labels) & (predicted >= 0))
    worst = wrong[np.argsort(-confidence[wrong], kind="stable")[:MISTAKES]].tolist()
    return ImageFacts(
        labels,
        predicted,
        np.bincount(data.train.labels.numpy(), minlength=len(data.classes)),
        [_mistake(data.test, i, int(predicted[i]), float(confidence[i])) for i in worst],
        [(str(path), reason) for path, reason in data.skipped],
        [_mistake(data.train, *suspect) for suspect in suspects[:SUSPECTS]],
        len(suspects),
    )


def _mistake(images: Images, index: int, predicted: int, confidence: float) -> Mistake:
    pixels = images.take(torch.tensor([index]))[0][0].permute(1, 2, 0).cpu().numpy()
    name = Path(name_of(images, index)).name
    return Mistake(pixels, name, int(images.labels[index]), predicted, confidence)
