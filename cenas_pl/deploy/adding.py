"""A saved model gains a class from a few images, with no old images and no backpropagation."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from datamodules import Skipped
from datamodules.images.cache import pixel_key
from datamodules.images.catalogue import MAX_NAME_LENGTH, class_name, match_classes
from datamodules.images.images import Images
from datamodules.images.reader import read_images

from ..errors import UserError
from ..files import blaming, write_atomically, write_json
from ..models.base import ImageNetwork
from ..models.grown import output_rows, tapped, with_row
from ..models.saved import Model, save_model
from .latency import onnx_latency_ms
from .new_row import solve_row
from .onnx_writer import to_onnx
from .origin import Origin
from .outputs import outputs
from .results import input_figures
from .statistics import FILE, Statistics

MAX_IMAGES = 1000
MIRROR_BELOW = 100
"""Mirror images help only while there are few."""


def add_class(model: Model, name: str, files: Sequence[Path], out: Path) -> list[Skipped]:
    """Write the new run, and return the files that could not be read."""
    began, network, name = time.monotonic(), model.classifier(), class_name(name)
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise UserError(f"a class name needs 1 to {MAX_NAME_LENGTH} characters")
    if match_classes([name], model.classes)[0] >= 0:
        raise UserError(f"{model.folder} already has the class {name!r}; choose another name")
    _require_new(out, model.folder)
    old = Statistics.read(model.folder, network)
    origin = Origin.read(model.folder)

    files = [files[i] for i in np.unique(np.linspace(0, len(files) - 1, MAX_IMAGES).astype(int))]
    decoded = dict(zip(files, read_images(files, network.input), strict=True))
    skipped = [Skipped(path, image) for path, image in decoded.items() if isinstance(image, str)]
    readable = {path: image for path, image in decoded.items() if not isinstance(image, str)}
    if not readable:
        raise UserError(f"no readable images ({skipped[0]})")
    images = Images.from_arrays(np.stack([*readable.values()]), [0] * len(readable), network.input)

    with blaming(model.folder / FILE):
        grown, statistics = with_class(network, old, images)
    classes = [*model.classes, name]
    exported = to_onnx(grown, classes)
    figures: dict[str, float | None] = dict.fromkeys(["test_accuracy", "test_class_mean_accuracy"])
    figures |= grown.cost() | input_figures(grown.input) | {"latency_ms": onnx_latency_ms(exported)}
    with _appearing_whole(out) as folder:
        save_model(folder, grown, classes, model.preprocessing, model.licences)
        write_atomically(folder / "model.onnx", exported)
        statistics.write(folder)
        if origin:
            again = () if origin.input == images.input else read_images(readable, origin.input)
            keys = [pixel_key(image) for image in again if not isinstance(image, str)]
            origin.with_images(np.array(keys) if keys else images.keys).write(folder)
        result = {
            "model": figures,
            "baseline": None,
            "front": [figures | {"path": "."}],
            "search": None,
            "added": {"class": name, "images": len(images)},
            "seconds": time.monotonic() - began,
        }
        write_json(folder / "result.json", result)
    return skipped


def with_class(
    network: ImageNetwork, old: Statistics, images: Images
) -> tuple[ImageNetwork, Statistics]:
    """A copy of the network with one more output, for the class that the images show."""
    mirror = old.flip and len(images) < MIRROR_BELOW

    def describe(x: Tensor) -> Tensor:
        x = torch.cat([x, x.flip(3)]) if mirror else x
        return tapped(network, old.taps, x.to(network.device))

    features = outputs(describe, images)
    rows, biases = output_rows(network, features.shape[1]), network.head.bias
    row, bias = solve_row(features, old, rows.detach().cpu(), biases.detach().cpu())
    return with_row(network, old.taps, row, bias), old.with_class(features)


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
