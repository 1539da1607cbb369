"""The .tflite file. Equal parts are written once, and only the input and output have names."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from .footprint import ALIGNMENT
from .ops import Op, lower, shape_constants, tensor_shapes
from .quantised import Quantised

VERSIONS = {
    "CONV_2D": 3,
    "DEPTHWISE_CONV_2D": 3,
    "FULLY_CONNECTED": 4,
    "HARD_SWISH": 1,
    "RESHAPE": 1,
}
"""The first version of each op that takes int8, where that is not 2."""
_FUSED = {None: "NONE", "relu": "RELU", "relu6": "RELU6", "hardsigmoid": "RELU"}
_TYPES = {"int8": schema.TensorType.INT8, "int32": schema.TensorType.INT32}


def to_tflite(model: Quantised) -> bytes:
    """The input is int8 [1, height, width, colours], each pixel less 128. The output is logits."""
    ops, file = lower(model.graph), _File()
    for number, shape in enumerate(tensor_shapes(model.graph, ops)):
        name = {0: "pixels", len(ops): "logits"}.get(number)
        grid = file.quantisation(model.scales[[number]], int(model.zero_points[number]))
        file.tensor((1, *shape), "int8", grid, name=name)
    kinds = list(dict.fromkeys(op.kind for op in ops))
    operators = []
    for number, op in enumerate(ops):
        options, fields = _options(op)
        operator = file.table(
            "Operator",
            OpcodeIndex=kinds.index(op.kind),
            Inputs=file.integers([*op.inputs, *_constants(file, model, number, op)]),
            Outputs=file.integers([number + 1]),
            BuiltinOptions=file.table(options, **fields) if options else 0,
            BuiltinOptionsType=getattr(schema.BuiltinOptions, options or "NONE"),
        )
        operators.append(operator)
    return file.finish(kinds, operators)


def _constants(file: "_File", model: Quantised, number: int, op: Op) -> list[int]:
    """The tensors that an op reads after its inputs."""
    source = op.inputs[0]
    if op.weights:
        kernel, axis = model.kernels[number], 3 * (op.kind == "DEPTHWISE_CONV_2D")
        return [
            file.constant(kernel.weights, file.quantisation(kernel.scales, axis=axis)),
            file.constant(kernel.bias, file.quantisation(kernel.scales * model.scales[source])),
        ]
    constants = [file.constant(np.array(values, np.int32)) for values in shape_constants(op)]
    if op.kind == "PADV2":
        grid = file.quantisation(model.scales[[source]], int(model.zero_points[source]))
        constants.append(file.constant(np.array([-128], np.int8), grid))
    return constants


def _options(op: Op) -> tuple[str | None, dict[str, Any]]:
    fused = {"FusedActivationFunction": getattr(schema.ActivationFunctionType, _FUSED[op.fused])}
    padding = schema.Padding.SAME if op.same or op.window == (1, 1) else schema.Padding.VALID
    sliding = {"StrideH": op.stride, "StrideW": op.stride, "Padding": padding}
    dilated = {"DilationHFactor": op.dilation, "DilationWFactor": op.dilation}
    match op.kind:
        case "CONV_2D":
            return "Conv2DOptions", dilated | sliding | fused
        case "DEPTHWISE_CONV_2D":
            return "DepthwiseConv2DOptions", {"DepthMultiplier": 1} | dilated | sliding | fused
        case "MAX_POOL_2D" | "AVERAGE_POOL_2D":
            window = {"FilterHeight": op.window[0], "FilterWidth": op.window[1]}
            return "Pool2DOptions", window | sliding
        case "FULLY_CONNECTED" | "ADD" | "MUL":
            return op.kind.title().replace("_", "") + "Options", fused
        case "MEAN":
            return "ReducerOptions", {}
        case "LEAKY_RELU":
            return "LeakyReluOptions", {"Alpha": 0.01}
    return None, {}


class _File:
    """A flatbuffer in the making. Methods return offsets in it, or the numbers of tensors."""

    def __init__(self) -> None:
        self.builder = flatbuffers.Builder()
        self.written: dict[object, int] = {}
        self.tensors: list[int] = []
        self.buffers = [self.table("Buffer")]  # The first one stands for "no data".

    def table(self, kind: str, **fields: Any) -> int:
        key = kind, *fields.items()
        if key not in self.written:
            getattr(schema, f"{kind}Start")(self.builder)
            for name, value in fields.items():
                getattr(schema, f"{kind}Add{name}")(self.builder, value)
            self.written[key] = getattr(schema, f"{kind}End")(self.builder)
        return self.written[key]

    def vector(self, values: np.ndarray) -> int:
        key = values.dtype.name, values.tobytes()
        if key not in self.written:
            self.written[key] = self.builder.CreateNumpyVector(values)
        return self.written[key]

    def integers(self, values: Sequence[int]) -> int:
        return self.vector(np.array(values, np.int32))

    def tables(self, offsets: Sequence[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return self.builder.EndVector()

    def quantisation(self, scales: np.ndarray, zero_point: int = 0, axis: int = 0) -> int:
        return self.table(
            "QuantizationParameters",
            Scale=self.vector(scales.astype(np.float32)),
            ZeroPoint=self.vector(np.full(len(scales), zero_point, np.int64)),
            QuantizedDimension=axis,
        )

    def tensor(
        self, shape: Sequence[int], type: str, grid: int, buffer: int = 0, name: str | None = None
    ) -> int:
        tensor = self.table(
            "Tensor",
            Shape=self.integers(shape),
            Buffer=buffer,
            Name=self.builder.CreateString(name) if name else 0,
            Quantization=grid,
            Type=_TYPES[type],
        )
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def constant(self, values: np.ndarray, grid: int = 0) -> int:
        """Those with no `grid` are shapes, which ops share."""
        content = values.tobytes()
        key = "constant", values.shape, content
        if grid or key not in self.written:
            self.builder.Prep(ALIGNMENT, len(content))
            self.buffers.append(self.table("Buffer", Data=self.builder.CreateByteVector(content)))
            tensor = self.tensor(values.shape, values.dtype.name, grid, len(self.buffers) - 1)
            if grid:
                return tensor
            self.written[key] = tensor
        return self.written[key]

    def finish(self, kinds: list[str], operators: list[int]) -> bytes:
        codes = []
        for kind in kinds:
            code, version = getattr(schema.BuiltinOperator, kind), VERSIONS.get(kind, 2)
            codes.append(
                self.table(
                    "OperatorCode", BuiltinCode=code, Version=version, DeprecatedBuiltinCode=code
                )
            )
        subgraph = self.table(
            "SubGraph",
            Tensors=self.tables(self.tensors),
            Inputs=self.integers([0]),
            Outputs=self.integers([len(operators)]),
            Operators=self.tables(operators),
        )
        model = self.table(
            "Model",
            Version=3,
            OperatorCodes=self.tables(codes),
            Subgraphs=self.tables([subgraph]),
            Buffers=self.tables(self.buffers),
        )
        self.builder.Finish(model, b"TFL3")
        return bytes(self.builder.Output())
