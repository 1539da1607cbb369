"""int8 ONNX, calibrated on images."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from torch import Tensor

from datamodules.images import Images

from .onnx_writer import labelled
from .outputs import outputs
from .runtime import Session

GOOD_ENOUGH = 0.03
"""The mean share of probability that may move between classes."""
SPARED = (0, 4, 16)


def to_int8(model: bytes, images: Images) -> tuple[bytes, list[str]]:
    """The most thorough int8 form that keeps the outputs on `images`, and notes on what is not.

    In MobileNets a layer's channels have very different ranges, which one scale cannot serve.
    That is worst in the first layers, which have hardly any weights, and in the activations.
    """
    session, nodes = Session(model), onnx.load_model_from_string(model).graph.node
    wanted = outputs(session, images).softmax(1)
    layers = [index for index, node in enumerate(nodes) if node.op_type in ("Conv", "Gemm")]
    tried = []
    for activations, spared in product((True, False), (n for n in SPARED if 2 * n < len(layers))):
        before = [node.name for node in nodes[: layers[spared]]]
        result = _quantized(model, images, before) if activations else _weights_only(model, before)
        candidate = labelled(result, session.classes)
        moved = _moved(outputs(Session(candidate), images).softmax(1), wanted)
        kept = ["the activations"] * (not activations) + [f"the first {spared} layers"] * (
            spared > 0
        )
        notes = (
            [f"int8 changed the outputs, so {' and '.join(kept)} stay in float."] if kept else []
        )
        tried.append((moved, candidate, notes))
        if moved <= GOOD_ENOUGH:
            break
    return min(tried)[1:]


def _weights_only(content: bytes, spared: list[str]) -> onnx.ModelProto:
    """Weights stored as int8 with a scale for each channel, which runtimes expand on loading."""
    model = onnx.load_model_from_string(content)
    graph, expansions = model.graph, []
    layers = [n for n in graph.node if n.op_type in ("Conv", "Gemm") and n.name not in spared]
    names = {layer.input[1] for layer in layers}
    for tensor in [tensor for tensor in graph.initializer if tensor.name in names]:
        name, weight = tensor.name, numpy_helper.to_array(tensor)
        largest = np.abs(weight).max(tuple(range(1, weight.ndim)), keepdims=True)
        scale = np.maximum(largest, np.float32(1e-30)) / 127
        steps = np.rint(weight / scale).astype(np.int8)
        tensor.CopyFrom(numpy_helper.from_array(steps, f"{name}_int8"))
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}_scale"))
        expansions += [
            helper.make_node("Cast", [tensor.name], [f"{name}_steps"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Mul", [f"{name}_steps", f"{name}_scale"], [name]),
        ]
    for node in reversed(expansions):
        graph.node.insert(0, node)
    return model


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
