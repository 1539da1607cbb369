"""Image networks as ONNX: float32 `images` in 0..1 go in, and `logits` come out."""

import copy
import io
import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from ..models.base import ImageNetwork
from ..models.familiarity import Familiarity, Watched
from ..models.graph import INPUT, Graph, GraphNetwork, Shape
from ..models.grown import GrownNetwork, output_rows
from .runtime import familiar_path, metadata_for, sealed
from .seen import Seen

OPSET, IR_VERSION = 17, 8

_ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    "relu": ("Relu", {}),
    "leaky_relu": ("LeakyRelu", {"alpha": 0.01}),
    "hardswish": ("HardSwish", {}),
    "hardsigmoid": ("HardSigmoid", {"alpha": 1 / 6, "beta": 0.5}),
    "sigmoid": ("Sigmoid", {}),
    "tanh": ("Tanh", {}),
}
_PLAIN = {"add": "Add", "mul": "Mul", "mean": "GlobalAveragePool", "identity": "Identity"}


@torch.no_grad()
def to_onnx(
    network: ImageNetwork,
    classes: Sequence[str] = (),
    familiarity: Familiarity | None = None,
    seen: Seen | None = None,
) -> bytes:
    """With a `familiarity`, it has the second output `strangeness`."""
    if isinstance(network, GraphNetwork):
        model = _written(network, familiarity)
    else:
        model = _traced(network, familiarity)
    return sealed(model, metadata_for(classes, network.input, seen))


def onnx_files(
    path: Path,
    network: ImageNetwork,
    classes: Sequence[str],
    familiarity: Familiarity | None,
    seen: Seen,
    budget: Mapping[str, float],
) -> dict[Path, bytes]:
    """The strangeness takes time, so under a limit on latency it gets a second file."""
    whole = to_onnx(network, classes, familiarity, seen)
    if familiarity and "latency_ms" in budget:
        return {path: to_onnx(network, classes, seen=seen), familiar_path(path): whole}
    return {path: whole}


def _traced(network: ImageNetwork, familiarity: Familiarity | None) -> onnx.ModelProto:
    """By the TorchScript exporter, which takes a tenth of the time of the newer one."""
    file: Any = io.BytesIO()
    own, names = copy.deepcopy(network).cpu(), ["logits", *["strangeness"] * bool(familiarity)]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            (Watched(own, familiarity) if familiarity else own).eval(),
            (network.example(),),
            file,
            input_names=["images"],
            output_names=names,
            dynamic_axes={name: {0: "batch"} for name in ("images", *names)},
            opset_version=OPSET,
            dynamo=False,
        )
    return onnx.load_model_from_string(file.getvalue())


def _written(network: GraphNetwork, familiarity: Familiarity | None) -> onnx.ModelProto:
    """Layer by layer, with the norms folded in, which takes milliseconds."""
    graph, writer = network.architecture, OnnxWriter()
    outputs = {INPUT: writer.op("Mul", writer.op("Sub", "images", network.mean), 1 / network.std)}
    shapes = graph.shapes()
    for layer in graph.layers:
        inputs = [outputs[name] for name in layer.inputs]
        x = writer.unit(network.units[layer.name], inputs, shapes[layer.inputs[0]])
        outputs[layer.name] = x = writer.activate(x, layer.activation)
    if familiarity:
        maps = [outputs[name.removeprefix("units.")] for name in familiarity.layers]
        writer.strangeness(maps, familiarity)
    rows: Tensor = network.head.weight
    if isinstance(network, GrownNetwork):
        taps = [outputs[graph.layers[tap].name] for tap in network.architecture.taps]
        x = writer.op("Concat", x, *(writer.op("GlobalAveragePool", tap) for tap in taps), axis=1)
        rows = output_rows(network, network.head.in_features + network.side.in_features)
    writer.op("Gemm", writer.op("Flatten", x), rows, network.head.bias, transB=1)
    return writer.model(graph)


class OnnxWriter:
    """An ONNX graph in the making."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def op(self, kind: str, *inputs: str | Tensor | np.ndarray | float, **attributes: Any) -> str:
        """Add a node over earlier outputs and constants, and return its output's name."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def constant(self, value: Tensor | np.ndarray | float) -> str:
        """NumPy's values keep their type, and the others become float32."""
        if isinstance(value, np.ndarray | np.generic):
            array = np.asarray(value)
        else:
            array = torch.as_tensor(value).detach().float().cpu().numpy()
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def strangeness(self, maps: list[str], familiarity: Familiarity) -> None:
        """Add the output of `Familiarity.strangeness`."""
        op, axes = self.op, self.constant(familiarity.axes)
        centred = [op("Sub", x, op("GlobalAveragePool", x)) for x in maps]
        x = op("Concat", *(op("GlobalAveragePool", op("Mul", x, x)) for x in centred), axis=1)
        x = op("Mul", op("Log", op("Add", op("Flatten", x), familiarity.floor)), familiarity.scale)
        x = op("Sub", x, op("Gemm", op("Gemm", x, axes), axes, transB=1))
        x = op("Sub", op("Unsqueeze", x, np.array([1], np.int64)), familiarity.centres)
        x = op("Div", op("ReduceSumSquare", x, axes=[2], keepdims=0), familiarity.limits)
        op("ReduceMin", x, axes=[1], keepdims=0)
        self.nodes[-1].output[0] = "strangeness"

    def model(self, graph: Graph) -> onnx.ModelProto:
        """The finished model, whose last node gives the logits."""

        def port(name: str, *shape: int) -> list[onnx.ValueInfoProto]:
            return [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])]

        self.nodes[-1].output[0] = "logits"
        height, width, colours = graph.input.shape
        watched = any(node.output[0] == "strangeness" for node in self.nodes)
        results = port("logits", graph.classes) + port("strangeness") * watched
        ports = port("images", colours, height, width), results
        return helper.make_model(
            helper.make_graph(self.nodes, "cenas", *ports, self.constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="cenas-pl",
        )

    def unit(self, unit: Any, inputs: list[str], shape: Shape) -> str:
        layer = unit.layer
        (top, bottom), (left, right) = layer.pads(shape)
        window = {
            "kernel_shape": list(layer.window),
            "strides": [layer.stride] * 2,
            "pads": [top, left, bottom, right],
        }
        if unit.conv:
            scale, shift = unit.affine()
            weight = unit.conv.weight * scale.view(-1, 1, 1, 1)
            window["dilations"] = [layer.dilation] * 2
            return self.op("Conv", inputs[0], weight, shift, group=unit.conv.groups, **window)
        if layer.op == "max":
            x = self.op("MaxPool", *inputs, **window)
        elif layer.op == "avg":
            counted = int(layer.padding != "same")
            x = self.op("AveragePool", *inputs, count_include_pad=counted, **window)
        else:
            x = self.op(_PLAIN[layer.op], *inputs)
        if unit.norm:
            scale, shift = (values.view(-1, 1, 1) for values in unit.affine())
            x = self.op("Add", self.op("Mul", x, scale), shift)
        return x

    def activate(self, x: str, activation: str | None) -> str:
        match activation:
            case None:
                return x
            case "relu6":
                return self.op("Clip", x, 0.0, 6.0)
            case "silu":
                return self.op("Mul", x, self.op("Sigmoid", x))
            case "gelu":
                gate = self.op("Add", self.op("Erf", self.op("Div", x, math.sqrt(2))), 1.0)
                return self.op("Mul", self.op("Mul", x, gate), 0.5)
        kind, attributes = _ACTIVATIONS[activation]
        return self.op(kind, x, **attributes)
