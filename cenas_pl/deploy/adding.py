"""A saved model gains a class from a few images, with no old images and no backpropagation."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from datamodules import Skipped
from datamodules.images.catalogue import MAX_NAME_LENGTH, class_name, match_classes
from datamodules.images.images import Images
from datamodules.images.reader import read_images

from ..errors import UserError
from ..files import blaming, write_atomically, write_json
from ..models.base import ImageNetwork
from ..models.graph import GraphNetwork
from ..models.grown import with_row
from ..models.saved import Model, save_model
from .familiar import with_centre
from .latency import latency_ms
from .new_row import solve_row
from .onnx_writer import onnx_files
from .origin import Origin
from .results import input_figures
from .room import costs_of, with_room
from .seen import Seen
from .stand_ins import FILE, StandIns

MAX_IMAGES = 1000
KEPT_VIEWS = 300
"""Of the new class, as its stand-ins for later additions."""


@dataclass(frozen=True)
class Grown:
    network: ImageNetwork
    stand_ins: StandIns
    lost: float
    """An estimate of the class-mean accuracy that the old classes lose."""


def add_class(
    model: Model, name: str, files: Sequence[Path], out: Path
) -> tuple[float, list[Skipped]]:
    """Write the new run. Returns the old classes' estimated loss, and the unreadable files."""
    began, network, name = time.monotonic(), model.classifier(), class_name(name)
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise UserError(f"a class name needs 1 to {MAX_NAME_LENGTH} characters")
    if match_classes([name], model.classes)[0] >= 0:
        raise UserError(f"{model.folder} already has the class {name!r}; choose another name")
    _require_new(out, model.folder)
    old, origin = StandIns.read(model.folder, network), Origin.read(model.folder)

    files = [files[i] for i in np.unique(np.linspace(0, len(files) - 1, MAX_IMAGES).astype(int))]
    decoded = dict(zip(files, read_images(files, network.input), strict=True))
    skipped = [Skipped(path, image) for path, image in decoded.items() if isinstance(image, str)]
    readable = {path: image for path, image in decoded.items() if not isinstance(image, str)}
    if not readable:
        raise UserError(f"no readable images ({skipped[0]})")
    images = Images.from_arrays(np.stack([*readable.values()]), [0] * len(readable), network.input)

    with blaming(model.folder / FILE):
        grown = with_class(network, old, images, model.budget)
    network, classes = grown.network, [*model.classes, name]
    familiarity = model.familiarity and with_centre(model.familiarity, network, images)
    seen = Seen.of(images) | (origin.seen if origin else Seen())
    figures: dict[str, Any] = dict.fromkeys(["test_accuracy", "test_class_mean_accuracy"])
    is_graph = isinstance(network, GraphNetwork)
    figures |= costs_of(network.architecture, model.budget) if is_graph else network.cost()
    figures |= input_figures(network.input) | {"latency_ms": latency_ms(network)}
    with _appearing_whole(out) as folder:
        facts = model.preprocessing, model.licences, model.budget, familiarity
        save_model(folder, network, classes, *facts)
        exports = onnx_files(
            folder / "model.onnx", network, classes, familiarity, seen, model.budget
        )
        for path, content in exports.items():
            write_atomically(path, content)
        grown.stand_ins.write(folder)
        if origin:
            origin.with_class(name, [*readable], seen).write(folder)
        result = {
            "model": figures,
            "baseline": None,
            "front": [figures | {"path": "."}],
            "search": None,
            "added": {"class": name, "images": len(images), "estimated_loss": grown.lost},
            "seconds": time.monotonic() - began,
        }
        write_json(folder / "result.json", result)
    return grown.lost, skipped


def with_class(
    network: ImageNetwork, old: StandIns, images: Images, budget: Mapping[str, float] | None = None
) -> Grown:
    """A copy of the network with one more output, for the class that the images show."""
    before = old.accuracy(network)
    network, old = with_room(network, old, budget or {})
    lost_to_room = max(0.0, before - old.accuracy(network))
    label = network.head.out_features
    views = StandIns.views(network, old.taps, images.relabelled([label] * len(images)))
    row = solve_row(network, views.features[: len(images)], old)
    kept = views.where(slice(None, None, 1 + len(views.labels) // KEPT_VIEWS))
    larger = with_row(network, old.taps, row.weights, row.bias)
    return Grown(larger, old.joined(kept), lost_to_room + row.lost)


def _require_new(out: Path, original: Path) -> None:
    if os.path.lexists(out) and not (out.is_dir() and not any(out.iterdir())):
        raise UserError(f"{out} exists; choose another --out")
    if out.resolve().is_relative_to(original.resolve()):
        raise UserError(f"{out} is inside the original run; choose another --out")


@contextmanager
def _appearing_whole(out: Path) -> Iterator[Path]:
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=out.parent))
    try:
        yield scratch / "run"
        if out.is_dir():
            out.rmdir()
        (scratch / "run").rename(out)
    finally:
        shutil.rmtree(scratch)
