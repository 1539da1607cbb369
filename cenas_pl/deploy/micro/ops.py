"""A graph as the TFLite ops that compute it. The file, its footprint and its training share them.

Every `Graph` is supported. A `GrownGraph` may add to the logits any linear function of the
means of its `taps`; each tap then costs three ops, and a weight for each channel and class.
"""

from typing import Any, Literal, NamedTuple

from ...errors import UserError
from ...models.base import ImageNetwork
from ...models.graph import INPUT, Graph, GraphNetwork, Layer, Shape
from ...models.grown import GrownGraph

HEAD = "head"
COPYING = ("PAD", "PADV2", "RESHAPE", "MAX_POOL_2D", "AVERAGE_POOL_2D")
"""Their output has the scale and zero point of their input."""
FIXED_GRIDS = {"LOGISTIC": (1 / 256, -128), "TANH": (1 / 128, 0)}
"""The scale and zero point that TFLite demands of their output."""
GELU_GAIN = 1.702
"""TFLite Micro has no GELU, and x sigmoid(1.702 x) is within 0.021 of it."""

_KINDS = {
    "conv": "CONV_2D",
    "depthwise": "DEPTHWISE_CONV_2D",
    "max": "MAX_POOL_2D",
    "avg": "AVERAGE_POOL_2D",
    "add": "ADD",
    "mul": "MUL",
    "hardswish": "HARD_SWISH",
    "leaky_relu": "LEAKY_RELU",
    "sigmoid": "LOGISTIC",
    "tanh": "TANH",
}
_FUSED = ("relu", "relu6", "hardsigmoid")
_NO_PADS = ((0, 0), (0, 0))


class Op(NamedTuple):
    """Tensor 0 is the image, and op `n` writes tensor `n + 1`."""

    kind: str
    """The name of a TFLite builtin operator."""
    layer: str
    inputs: tuple[int, ...]
    shape: tuple[int, ...]
    """Of the output: height, width and channels, or the length of a vector."""
    weights: tuple[int, ...] = ()
    """Their shape in the file."""
    source: Literal["layer", "norm", "ones", "gelu", "head", "tap"] = "layer"
    """Which of the float network's weights it has."""
    fused: str | None = None
    """An activation that costs no op. A hard sigmoid is an output that saturates at 0 and 1."""
    window: Shape = (1, 1)
    stride: int = 1
    dilation: int = 1
    pads: tuple[Shape, Shape] = _NO_PADS
    """Any but a PAD's are those of TFLite's SAME."""

    @property
    def scales(self) -> int:
        """How many scales the weights have. One for each channel costs up to 16 bytes of flash,
        so only depthwise layers and those that read the image have that."""
        first = self.kind == "CONV_2D" and self.weights[-1] <= 3
        return self.shape[-1] if first or self.kind == "DEPTHWISE_CONV_2D" else 1

    @property
    def same(self) -> bool:
        return self.pads != _NO_PADS


def require_graph(network: ImageNetwork) -> GraphNetwork:
    if not isinstance(network, GraphNetwork):
        raise UserError(
            "TFLite is for models of the system cenas, and this is a network of the type "
            f"{type(network).__name__}; use --format onnx or onnx-int8"
        )
    return network


def tensor_shapes(graph: Graph, ops: list[Op]) -> list[tuple[int, ...]]:
    return [graph.input.shape, *(op.shape for op in ops)]


def shape_constants(op: Op) -> list[tuple[Any, ...]]:
    """The axes, padding or shape that an op reads from a tensor."""
    match op.kind:
        case "MEAN":
            return [(1, 2)]
        case "PAD" | "PADV2":
            return [((0, 0), *op.pads, (0, 0))]
        case "RESHAPE":
            return [(1, *op.shape)]
    return []


def lower(graph: Graph) -> list[Op]:
    """The ops in the order in which they run. The last one writes the logits."""
    lowering, tensors = _Lowering(graph), {INPUT: 0}
    if any(INPUT in layer.inputs and not layer.weighted for layer in graph.layers):
        tensors[INPUT] = lowering.scale(0, "ones")  # Only weights can take in the normalisation.
    for layer in graph.layers:
        tensors[layer.name] = lowering.layer(layer, [tensors[name] for name in layer.inputs])
    lowering.head(tensors[graph.layers[-1].name])
    return lowering.ops


class _Lowering:
    """Each method appends ops, and returns the number of the tensor that holds their result."""

    def __init__(self, graph: Graph) -> None:
        self.ops: list[Op] = []
        self.shapes: list[tuple[int, ...]] = [graph.input.shape]
        self.classes, self.name = graph.classes, INPUT
        taps = graph.taps if isinstance(graph, GrownGraph) else ()
        self.tapped = {graph.layers[tap].name for tap in taps}
        self.tap_logits: int | None = None

    def emit(self, kind: str, inputs: tuple[int, ...], shape: tuple[int, ...], **more: Any) -> int:
        self.ops.append(Op(kind, self.name, inputs, shape, **more))
        self.shapes.append(shape)
        return len(self.ops)

    def layer(self, layer: Layer, inputs: list[int]) -> int:
        self.name, activation = layer.name, layer.activation
        fused = activation if activation in _FUSED else None
        if layer.weighted:
            x = self.convolve(layer, inputs[0], fused)
        elif layer.op in ("add", "mul") and layer.norm is None and fused != "hardsigmoid":
            x = self.join(_KINDS[layer.op], *inputs, fused=fused)
        else:
            x = self.unweighted(layer, inputs)
            if layer.norm is not None or fused:
                x = self.scale(x, "ones" if layer.norm is None else "norm", fused)
        if activation in ("silu", "gelu"):
            gate = self.scale(x, "gelu") if activation == "gelu" else x
            x = self.join("MUL", x, self.emit("LOGISTIC", (gate,), self.shapes[gate]))
        elif activation and not fused:
            x = self.emit(_KINDS[activation], (x,), self.shapes[x])
        if layer.name in self.tapped:  # At once, so that the map need not be kept.
            self.tap_logits = self.classify(self.mean(x), "tap")
        return x

    def head(self, x: int) -> int:
        self.name = HEAD
        return self.classify(x, "head")

    def classify(self, x: int, source: str) -> int:
        """Logits from this vector, added to those of the taps so far."""
        weights = self.classes, self.shapes[x][-1]
        x = self.emit("FULLY_CONNECTED", (x,), weights[:1], weights=weights, source=source)
        return x if self.tap_logits is None else self.join("ADD", x, self.tap_logits)

    def convolve(self, layer: Layer, x: int, fused: str | None) -> int:
        *sides, reads = self.shapes[x]
        weights: tuple[int, ...] = layer.width, *layer.window, reads
        if layer.op == "depthwise":
            weights = 1, *layer.window, reads
        elif sides in ([], [1, 1]) and layer.window == (1, 1) and layer.padding in (0, "same"):
            # Unlike a convolution, it keeps nothing for each channel in the arena.
            weights = layer.width, reads
            return self.emit("FULLY_CONNECTED", (x,), weights[:1], weights=weights, fused=fused)
        return self.slide(layer, x, weights=weights, fused=fused, dilation=layer.dilation)

    def unweighted(self, layer: Layer, inputs: list[int]) -> int:
        match layer.op:
            case "add" | "mul":
                return self.join(_KINDS[layer.op], *inputs)
            case "max" | "avg":
                return self.slide(layer, inputs[0])
            case "mean":
                return self.mean(inputs[0])
        return inputs[0]

    def slide(self, layer: Layer, x: int, **more: Any) -> int:
        """An op with a window, after a PAD if TFLite cannot pad as the layer does."""
        x = self.as_map(x)
        height, width, channels = self.shapes[x]
        shape, pads = (height, width, layer.width), _NO_PADS
        if layer.kernel != 1 or layer.stride != 1 or layer.padding:
            shape = *layer.output_shape((height, width)), layer.width
            pads = layer.pads((height, width))
        if pads != _NO_PADS and not _pads_as_tflite(layer, (height, width), pads):
            padded = height + sum(pads[0]), width + sum(pads[1]), channels
            x = self.emit("PADV2" if layer.op == "max" else "PAD", (x,), padded, pads=pads)
            pads = _NO_PADS
        kind = _KINDS[layer.op]
        return self.emit(
            kind, (x,), shape, window=layer.window, stride=layer.stride, pads=pads, **more
        )

    def join(self, kind: str, *inputs: int, fused: str | None = None) -> int:
        shape = max((self.shapes[x] for x in inputs), key=lambda shape: (len(shape), shape))
        return self.emit(kind, inputs, shape, fused=fused)

    def mean(self, x: int) -> int:
        shape = self.shapes[x]
        return x if len(shape) == 1 else self.emit("MEAN", (x,), shape[-1:])

    def scale(self, x: int, source: str, fused: str | None = None) -> int:
        """A weight and a bias for each channel."""
        x = self.as_map(x)
        shape = self.shapes[x]
        weights = 1, 1, 1, shape[-1]
        return self.emit(
            "DEPTHWISE_CONV_2D", (x,), shape, weights=weights, source=source, fused=fused
        )

    def as_map(self, x: int) -> int:
        shape = self.shapes[x]
        return self.emit("RESHAPE", (x,), (1, 1, *shape)) if len(shape) == 1 else x


def _pads_as_tflite(layer: Layer, shape: Shape, pads: tuple[Shape, Shape]) -> bool:
    if layer.padding == "same":
        return True
    same = Layer("", layer.op, (), 0, layer.kernel, layer.stride, "same", layer.dilation)
    return layer.op != "avg" and same.pads(shape) == pads  # TFLite's mean leaves the padding out.
