"""The int8 exports. A run's are all made from one quantised model, which it keeps."""

from pathlib import Path

import numpy as np
from torch import Tensor

from datamodules.disk import READ_ONLY
from datamodules.images.images import Images

from ..errors import UserError
from ..models.card import read_card
from ..models.graph import GraphNetwork
from ..models.saved import Model
from .export_data import Draft, ExportData
from .latency import onnx_latency_ms, quartile_ms
from .micro.c_source import to_c
from .micro.flatbuffer import to_tflite
from .micro.footprint import footprint
from .micro.labels import LABELS, labels_file
from .micro.litert import Runner, damage, tflite_logits
from .micro.ops import require_graph
from .micro.qdq import to_onnx_int8
from .micro.quantised import Quantised
from .micro.quantising import quantise
from .micro.storing import FILE, load_quantised, save_quantised
from .onnx_writer import to_onnx
from .origin import seen_of
from .outputs import outputs
from .runtime import Session

MOST_DAMAGE = 0.1
MOST_ACCURACY_LOST = 0.05
"""Beyond two standard errors."""


def draft_int8(model: Model, format: str, path: Path, data: ExportData, wanted: Tensor) -> Draft:
    """The export, if it is near enough to the float network, whose logits are `wanted`."""
    network, seen = model.classifier(), seen_of(model.folder)
    if format == "onnx-int8" and not isinstance(network, GraphNetwork):
        from .quantization import to_int8

        content = to_int8(to_onnx(network, model.classes, seen=seen), _training_images(data))
        draft = _onnx(content, path, data)
        _refuse_collapse(0.0, draft.logits, wanted, data)
        return draft

    quantised = stored = load_quantised(model.folder, require_graph(network))
    if quantised is None:
        quantised = quantise(network, _training_images(data))
    if format == "onnx-int8":
        draft = _onnx(to_onnx_int8(quantised, model.classes, seen), path, data)
    else:
        draft = _tflite(quantised, model.classes, format, path, data)
    _refuse_collapse(quantised.damage, draft.logits, wanted, data)
    if stored is None:
        _keep(model.folder, quantised)
    return draft


def _training_images(data: ExportData) -> Images:
    if data.train is None or data.wanted:
        raise UserError(f"int8 is made from {data.wanted}; give their place now as --data")
    return data.train


def _onnx(content: bytes, path: Path, data: ExportData) -> Draft:
    logits = outputs(Session(content), data.test)
    return Draft({path: content}, len(content), logits, onnx_latency_ms(content))


def _tflite(
    quantised: Quantised, classes: list[str], format: str, path: Path, data: ExportData
) -> Draft:
    content, graph = to_tflite(quantised), quantised.graph
    if format == "c":
        files = to_c(quantised, content, classes, path)
    else:
        files = {path: content, path.with_name(LABELS): labels_file(classes)}
    run, blank = Runner(content), np.zeros(graph.input.shape, np.uint8)
    logits, latency = tflite_logits(content, data.test), quartile_ms(lambda: run(blank))
    return Draft(files, len(content), logits, latency, footprint(graph).ram)


def _refuse_collapse(in_training: float, logits: Tensor, wanted: Tensor, data: ExportData) -> None:
    """Stand-in photos can lie outside every range, so the training images speak for them."""
    collapsed = in_training > MOST_DAMAGE
    if data.train is not None:
        before, after = ((x.argmax(1) == data.test.labels).double() for x in (wanted, logits))
        lost = before - after
        surely_lost = lost.mean() - 2 * lost.std(correction=0) / len(lost) ** 0.5
        collapsed |= bool(surely_lost > MOST_ACCURACY_LOST) or damage(logits, wanted) > MOST_DAMAGE
    if collapsed:
        changed = float((logits.argmax(1) != wanted.argmax(1)).double().mean())
        raise UserError(
            f"this model collapses in int8, which changes {changed:.0%} of its labels, so nothing "
            f"was written; use --format onnx, or delete any {FILE} and give more images as --data"
        )


def _keep(folder: Path, quantised: Quantised) -> None:
    """Not if the network was changed after loading, or the run cannot be written to."""
    try:
        if quantised.made_from == read_card(folder).weights_sha256:
            save_quantised(folder, quantised)
    except OSError as error:
        if error.errno not in READ_ONLY:
            raise
