"""int8 ONNX by ONNX Runtime's own calibration, for networks that are not a `Graph`."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from datamodules.images.images import Images

from .runtime import Session, metadata_for, sealed

CALIBRATION_IMAGES = 256


def to_int8(content: bytes, images: Images) -> bytes:
    """In QDQ form, with a scale for each channel of the weights and for each activation."""
    original = Session(content)
    with tempfile.TemporaryDirectory() as folder, _quiet():
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        source.write_bytes(content)
        quantize_static(
            source,
            result,
            _Batches(images.sample(CALIBRATION_IMAGES).resized(original.input)),
            per_channel=True,
            reduce_range=True,  # x86 without VNNI overflows on weights of the full eight bits.
            activation_type=QuantType.QUInt8,
        )
        return sealed(
            onnx.load(result), metadata_for(original.classes, original.input, original.seen)
        )


class _Batches(CalibrationDataReader):
    def __init__(self, images: Images) -> None:
        self.batches = images.batches(8)

    def get_next(self) -> dict[str, np.ndarray] | None:
        batch = next(self.batches, None)
        return batch and {"images": (batch[0] / 255).numpy()}


@contextmanager
def _quiet() -> Iterator[None]:
    """The quantiser logs advice for its own callers to the root logger."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
