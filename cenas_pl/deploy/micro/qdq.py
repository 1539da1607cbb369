"""A quantised model as ONNX in QDQ form, with the numbers of its .tflite file."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..onnx_writer import OnnxWriter
from ..runtime import metadata_for, sealed
from ..seen import Seen
from .ops import Op, lower
from .quantised import Kernel, Quantised

_PLAIN = {
    "ADD": "Add",
    "MUL": "Mul",
    "MEAN": "GlobalAveragePool",
    "HARD_SWISH": "HardSwish",
    "LEAKY_RELU": "LeakyRelu",
    "LOGISTIC": "Sigmoid",
    "TANH": "Tanh",
}
_POOLS = {"MAX_POOL_2D": "MaxPool", "AVERAGE_POOL_2D": "AveragePool"}


def to_onnx_int8(model: Quantised, classes: Sequence[str], seen: Seen | None = None) -> bytes:
    """It has the float export's input and logits. All integers are 128 higher than in TFLite,
    since ONNX Runtime's signed weights overflow on x86 without VNNI."""
    ops, writer = lower(model.graph), OnnxWriter()

    def rounded(x: str, tensor: int) -> str:
        """Fused activations need no node, since they are the ends of their tensor's range."""
        grid = map(writer.constant, (model.scales[tensor], _unsigned(model.zero_points[tensor])))
        scale, zero_point = grid
        steps = writer.op("QuantizeLinear", x, scale, zero_point)
        return writer.op("DequantizeLinear", steps, scale, zero_point)

    grey = float(_unsigned(model.zero_points[0]) * model.scales[0])
    tensors = [rounded(writer.op("Sub", "images", grey), 0)]
    for number, op in enumerate(ops):
        inputs = [tensors[tensor] for tensor in op.inputs]
        if op.kind in ("PAD", "PADV2", "RESHAPE"):  # ONNX's ops pad for themselves.
            tensors.append(inputs[0])
            continue
        padded = number and ops[number - 1].kind in ("PAD", "PADV2")
        (top, bottom), (left, right) = (ops[number - 1] if padded else op).pads
        window: dict[str, Any] = {"strides": [op.stride] * 2, "pads": [top, left, bottom, right]}
        if op.weights:
            constants = _constants(writer, op, model.kernels[number], model.scales[op.inputs[0]])
            window["group"] = op.shape[-1] if op.kind == "DEPTHWISE_CONV_2D" else 1
            x = writer.op("Conv", *inputs, *constants, dilations=[op.dilation] * 2, **window)
        elif op.kind in _POOLS:
            window |= {"count_include_pad": 1} if padded and op.kind == "AVERAGE_POOL_2D" else {}
            x = writer.op(_POOLS[op.kind], *inputs, kernel_shape=list(op.window), **window)
        else:
            x = writer.op(_PLAIN[op.kind], *inputs)
        tensors.append(rounded(x, number + 1))
    writer.op("Flatten", tensors[-1])
    return sealed(writer.model(model.graph), metadata_for(classes, model.graph.input, seen))


def _constants(writer: OnnxWriter, op: Op, kernel: Kernel, reads: np.float32) -> list[str]:
    order = (3, 0, 1, 2) if op.kind == "DEPTHWISE_CONV_2D" else (0, 3, 1, 2)
    weights = kernel.weights[:, None, None] if kernel.weights.ndim == 2 else kernel.weights
    scales = kernel.scales.squeeze()
    zero_points = np.full(scales.shape, 128, np.uint8)
    return [
        writer.op("DequantizeLinear", *parts, axis=0)
        for parts in (
            (_unsigned(weights.transpose(order)), scales, zero_points),
            (kernel.bias, scales * reads),
        )
    ]


def _unsigned(values: np.ndarray) -> np.ndarray:
    return (values.astype(np.int16) + 128).astype(np.uint8)
