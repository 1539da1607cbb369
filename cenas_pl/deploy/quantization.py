"""int8 ONNX, calibrated on images."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from datamodules.images.images import Images

from .outputs import outputs
from .runtime import Session, metadata_for, sealed

MOST_MOVED = 0.05
"""The mean share of probability that int8 activations may move between classes."""
QUANTIZED = ["Conv", "Gemm", "Add", "Concat", "Relu", "Clip", "MaxPool", "AveragePool"]
"""Gates and smooth activations stay in float, where they would be computed anyway."""
FLOAT_BLOCKS = 2


def to_int8(content: bytes, images: Images) -> tuple[bytes, list[str]]:
    """The model, and a note if its activations had to stay in float to keep its outputs."""
    session = Session(content)
    calibrated = _finished(_calibrated(content, images), session)
    got, wanted = (outputs(each, images).softmax(1) for each in (Session(calibrated), session))
    if (got - wanted).abs().sum(1).mean() / 2 <= MOST_MOVED:
        return calibrated, []
    note = "int8 activations changed the outputs, so only the weights are int8."
    return _finished(onnx.load_model_from_string(content), session), [note]


def _calibrated(content: bytes, images: Images) -> onnx.ModelProto:
    """In QDQ form, with a scale for each channel of the weights and for each activation."""
    spared = _sensitive(onnx.load_model_from_string(content).graph)
    with tempfile.TemporaryDirectory() as folder, _quiet():
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        source.write_bytes(content)
        quantize_static(
            source,
            result,
            _Batches(images),
            per_channel=True,
            reduce_range=True,  # x86 without VNNI overflows on weights of the full eight bits.
            activation_type=QuantType.QUInt8,
            op_types_to_quantize=QUANTIZED,
            nodes_to_exclude=spared,
        )
        return onnx.load(result)


def _sensitive(graph: onnx.GraphProto) -> list[str]:
    """Depthwise convolutions, what feeds them, and the narrow first blocks of such networks.

    A depthwise layer mixes no channel with another, so training leaves the ranges of its inputs
    a hundredfold apart, and one scale for all would round the small ones away.
    """
    makers = {output: node for node in graph.node for output in node.output}

    def feeding(reader: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
        yield reader
        for node in (makers[name] for name in reader.input if name in makers):
            if node.op_type == "Conv":
                yield node
            elif node.op_type not in ("Add", "Concat"):
                yield from feeding(node)

    places = [place for place, node in enumerate(graph.node) if _depthwise(node)]
    first = graph.node[: max(places[: FLOAT_BLOCKS + 1], default=0)]
    return [node.name for node in chain(first, *(feeding(graph.node[place]) for place in places))]


def _depthwise(node: onnx.NodeProto) -> bool:
    return any(attribute.name == "group" and attribute.i > 1 for attribute in node.attribute)


def _finished(model: onnx.ModelProto, original: Session) -> bytes:
    """Dense layers that compute in float also store int8 weights, which are expanded on loading."""
    graph = model.graph
    dense = [n for n in graph.node if n.op_type in ("Conv", "Gemm") and not _depthwise(n)]
    weights = {node.input[1] for node in dense}
    for tensor in [tensor for tensor in graph.initializer if tensor.name in weights]:
        name, weight = tensor.name, numpy_helper.to_array(tensor)
        largest = np.abs(weight).max(tuple(range(1, weight.ndim)), keepdims=True)
        scale = np.maximum(largest, np.float32(1e-30)) / 127
        steps = np.rint(weight / scale).astype(np.int8)
        tensor.CopyFrom(numpy_helper.from_array(steps, f"{name}_int8"))
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}_scale"))
        for node in (
            helper.make_node("Mul", [f"{name}_steps", f"{name}_scale"], [name]),
            helper.make_node("Cast", [tensor.name], [f"{name}_steps"], to=onnx.TensorProto.FLOAT),
        ):
            graph.node.insert(0, node)
    del graph.value_info[:]
    return sealed(model, metadata_for(original.classes, original.input))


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
