"""Exports, each checked against the PyTorch model on real images before it is written."""

import io
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from datamodules.images.images import Images

from ..errors import UserError
from ..files import write_atomically
from ..models.base import ImageNetwork
from ..models.familiarity import Watched
from ..models.saved import Model
from .export_data import Draft, find_data
from .latency import onnx_latency_ms, quartile_ms
from .micro.c_source import c_paths
from .micro.labels import LABELS, labels_file
from .micro.ops import require_graph
from .onnx_writer import onnx_files
from .origin import seen_of
from .outputs import Forward, outputs, require_same
from .results import Export
from .runtime import Session, familiar_path, metadata_for

FILES = {
    "onnx": "model.onnx",
    "onnx-int8": "model.int8.onnx",
    "pt2": "model.pt2",
    "tflite": "model.tflite",
    "c": "model.c",
}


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
    if format in ("tflite", "c"):
        require_graph(network)
    if out:
        _require_free(out, format, model.classes)
    path, found = out or model.folder / FILES[format], find_data(model, data, data_dir, cache_dir)

    wanted = outputs(network, found.test)
    if format in ("onnx", "pt2"):
        draft = _draft_float(model, format, path, found.test)
        require_same(draft.logits, wanted)
    else:
        from .export_int8 import draft_int8  # It imports Lightning.

        draft = draft_int8(model, format, path, found, wanted)
    for file, content in draft.files.items():
        write_atomically(file, content)

    accuracy, pytorch_accuracy = (
        None if found.train is None else _share(logits.argmax(1) == found.test.labels)
        for logits in (draft.logits, wanted)
    )
    return Export(
        path=path,
        format=format,
        bytes=draft.size,
        latency_ms=draft.latency_ms,
        images=len(found.test),
        agreement=_share(draft.logits.argmax(1) == wanted.argmax(1)),
        max_difference=float((draft.logits.softmax(1) - wanted.softmax(1)).abs().max()),
        accuracy=accuracy,
        pytorch_accuracy=pytorch_accuracy,
        notes=found.notes,
        files=list(draft.files),
        arena_bytes=draft.arena_bytes,
    )


def _require_free(out: Path, format: str, classes: list[str]) -> None:
    """Neither `out` nor a file beside it may replace something of the user's."""
    _require_absent(out)
    if out.suffix.lower() != (suffix := Path(FILES[format]).suffix):
        raise UserError(f"--format {format} writes a {suffix} file, not {out}; change one of them")
    for path in c_paths(out) if format == "c" else [familiar_path(out)]:
        _require_absent(path)
    labels = out.with_name(LABELS)
    if format == "tflite" and labels.exists() and labels.read_bytes() != labels_file(classes):
        raise UserError(f"{labels} exists, with other classes; choose another folder for --out")


def _require_absent(path: Path) -> None:
    if path.exists():
        raise UserError(f"{path} exists; choose another --out")


def _draft_float(model: Model, format: str, path: Path, images: Images) -> Draft:
    network, familiarity, seen = model.classifier(), model.familiarity, seen_of(model.folder)
    if format == "pt2":
        metadata = metadata_for(model.classes, network.input, seen)
        files = {path: _to_pt2(network, network, metadata)}
        if familiarity:
            files[familiar_path(path)] = _to_pt2(Watched(network, familiarity), network, metadata)
        forward = _from_pt2(files[path])
        latency = _torch_latency_ms(forward, network.example())
    else:
        files = onnx_files(path, network, model.classes, familiarity, seen, model.budget)
        forward, latency = Session(files[path]), onnx_latency_ms(files[path])
    return Draft(files, len(files[path]), outputs(forward, images), latency)


def _share(hits: Tensor) -> float:
    return float(hits.double().mean())


def _to_pt2(module: nn.Module, network: ImageNetwork, metadata: dict[str, str]) -> bytes:
    # The example is saved in the file, and a batch of one would be taken as fixed.
    example = network.example().repeat(2, 1, 1, 1).to(network.device)
    program = torch.export.export(module, (example,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    file = io.BytesIO()
    torch.export.save(program, file, extra_files=metadata)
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
