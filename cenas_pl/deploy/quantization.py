"""int8 ONNX, calibrated on images."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from torch import Tensor

from datamodules.images import Images

from .onnx_writer import labelled
from .outputs import outputs
from .runtime import Session

GOOD_ENOUGH = 0.02
"""The mean share of probability that may move between classes."""


def to_int8(model: bytes, images: Images) -> tuple[bytes, int]:
    """The model with int8 weights and activations, and how many first layers stayed in float.

    The first layers of MobileNet-like networks have channels of very different ranges, which one
    scale cannot serve, and hardly any weights. As few of them are spared as keeps the outputs.
    """
    session, nodes = Session(model), onnx.load_model_from_string(model).graph.node
    wanted = outputs(session, images).softmax(1)
    layers = [index for index, node in enumerate(nodes) if node.op_type in ("Conv", "Gemm")]
    tried = []
    for spared in (n for n in (0, 1, 2, 4, 8, 16, 32) if n <= len(layers) // 2):
        before = [node.name for node in nodes[: layers[spared]]]
        candidate = labelled(_quantized(model, images, before), session.classes)
        moved = _moved(outputs(Session(candidate), images).softmax(1), wanted)
        tried.append((moved, candidate, spared))
        if moved <= GOOD_ENOUGH:
            break
    return min(tried)[1:]


def _moved(probabilities: Tensor, wanted: Tensor) -> float:
    return float((probabilities - wanted).abs().sum(1).mean() / 2)


def _quantized(model: bytes, images: Images, spared: list[str]) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder, _quiet():
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        source.write_bytes(model)
        quantize_static(
            source,
            result,
            _Batches(images),
            per_channel=True,
            reduce_range=True,  # x86 without VNNI overflows on weights of the full eight bits.
            activation_type=QuantType.QUInt8,
            nodes_to_exclude=spared,
        )
        return onnx.load(result)


class _Batches(CalibrationDataReader):
    def __init__(self, images: Images) -> None:
        self.batches = images.batches(8)

    def get_next(self) -> dict[str, np.ndarray] | None:
        batch = next(self.batches, None)
        return batch and {"images": (batch[0] / 255).numpy()}  # type: ignore[return-value]


@contextmanager
def _quiet() -> Iterator[None]:
    """The quantiser logs advice for its own callers to the root logger."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
