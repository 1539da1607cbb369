"""Exports, each checked against the PyTorch model on real images before it is written."""

import io
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from datamodules.images.images import Images
from datamodules.images.input import Input
from datamodules.images.splits import ImageSplits

from ..errors import UserError
from ..files import write_atomically
from ..models.base import ImageNetwork
from ..models.saved import Model
from .evaluation import testable
from .latency import onnx_latency_ms, quartile_ms
from .onnx_writer import to_onnx
from .origin import Origin
from .outputs import Forward, outputs
from .results import Export
from .runtime import Session, metadata_for

FILES = {"onnx": "model.onnx", "onnx-int8": "model.int8.onnx", "pt2": "model.pt2"}
CALIBRATION_IMAGES = 256
CHECK_IMAGES = 10_000
TOLERANCE = 1e-3
"""As a share of the largest logit, for the exports that compute in float."""
INT8_AGREEMENT = 0.95


@dataclass(frozen=True)
class _Data:
    test: Images
    train: Images | None
    notes: list[str]


def export(
    model: Model,
    format: str,
    data: str | Path | None,
    out: Path | None,
    data_dir: Path,
    cache_dir: Path,
) -> Export:
    network = model.classifier()
    if format not in FILES:
        raise UserError(f"unknown format {format!r}; choose from {', '.join(FILES)}")
    if out and out.exists():
        raise UserError(f"{out} exists; choose another --out")
    if out and out.suffix.lower() != (suffix := Path(FILES[format]).suffix):
        raise UserError(f"--format {format} writes a {suffix} file, not {out}; change one of them")
    found = _find_data(model, data, data_dir, cache_dir)
    notes = list(found.notes)

    forward: Forward
    if format == "pt2":
        content = _to_pt2(network, model.classes)
        forward = _from_pt2(content)
        latency = _torch_latency_ms(forward, network.example())
    else:
        content = to_onnx(network, model.classes)
        if format == "onnx-int8":
            content, more = _to_int8(content, found.train, network.input)
            notes += more
        forward, latency = Session(content), onnx_latency_ms(content)

    wanted, got = outputs(network, found.test), outputs(forward, found.test)
    agreement = _share(got.argmax(1) == wanted.argmax(1))
    difference = float((got.softmax(1) - wanted.softmax(1)).abs().max())
    if format != "onnx-int8":
        require_same(got, wanted)
    elif agreement < INT8_AGREEMENT:
        notes.append(f"int8 changes {1 - agreement:.0%} of the labels; consider --format onnx.")
    path = out or model.folder / FILES[format]
    write_atomically(path, content)
    accuracy, pytorch_accuracy = (
        None if found.train is None else _share(logits.argmax(1) == found.test.labels)
        for logits in (got, wanted)
    )
    figures = len(content), latency, len(found.test), agreement, difference
    return Export(path, format, *figures, accuracy, pytorch_accuracy, notes)


def require_same(exported: Tensor, wanted: Tensor) -> None:
    difference = float((exported - wanted).abs().max() / wanted.abs().max().clamp(min=1))
    if not difference <= TOLERANCE:
        raise RuntimeError(f"the export's logits differ from PyTorch's by {difference:.2%}")


def _share(hits: Tensor) -> float:
    return float(hits.double().mean())


def _find_data(model: Model, data: str | Path | None, data_dir: Path, cache_dir: Path) -> _Data:
    origin, input = Origin.read(model.folder), model.classifier().input
    if data is not None:
        kept, seed = (origin.input, origin.seed) if origin else (input, 0)
        splits = ImageSplits(data, size=kept, seed=seed, data_dir=data_dir, cache_dir=cache_dir)
    elif origin and origin.at_hand():
        splits = ImageSplits(
            origin.data,
            test=origin.test,
            size=origin.input,
            seed=origin.seed,
            per_class=origin.per_class,
            data_dir=Path(origin.data_dir),
            cache_dir=cache_dir,
        )
    else:
        note = "The run's images were not found, so accuracy is not measured; give them as --data."
        return _Data(_sample_photos(input), None, [note])
    splits.setup()
    test, notes = testable(splits.test, splits.classes, model.classes, origin)
    return _Data(test.sample(CHECK_IMAGES).resized(input), splits.train, notes)


def _sample_photos(input: Input) -> Images:
    """Tiles of the two photographs that scikit-learn ships."""
    from sklearn.datasets import load_sample_images

    photos = load_sample_images().images
    tiles = [
        tile for photo in photos for row in np.split(photo[:426], 2) for tile in np.split(row, 4, 1)
    ]
    return Images.from_arrays(np.stack(tiles), [0] * len(tiles), input)


def _to_int8(content: bytes, train: Images | None, input: Input) -> tuple[bytes, list[str]]:
    from .quantization import to_int8

    if train is None:
        raise UserError("int8 is calibrated on the run's images, which were not found; give --data")
    return to_int8(content, train.sample(CALIBRATION_IMAGES).resized(input))


def _to_pt2(network: ImageNetwork, classes: list[str]) -> bytes:
    # The example is saved in the file, and a batch of one would be taken as fixed.
    example = network.example().repeat(2, 1, 1, 1).to(network.device)
    program = torch.export.export(network, (example,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    file = io.BytesIO()
    extra = metadata_for(classes, network.input)
    torch.export.save(program, file, extra_files=extra)
    return file.getvalue()


def _from_pt2(content: bytes) -> Forward:
    with warnings.catch_warnings(action="ignore"):
        return torch.export.load(io.BytesIO(content)).module()


@torch.no_grad()
def _torch_latency_ms(forward: Forward, image: Tensor) -> float:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return quartile_ms(lambda: forward(image))
    finally:
        torch.set_num_threads(threads)
