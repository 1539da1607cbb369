"""Any convolutional classifier becomes a `GraphNetwork`, by recording the torch calls it makes."""

import copy
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from datamodules.images.input import Input

from ....errors import UserError
from ....models.graph import ACTIVATIONS, INPUT, Graph, GraphNetwork, Layer, Op

Colour = tuple[float, float, float]

_SKIPPED = {"flatten", "view", "reshape", "squeeze", "unsqueeze", "expand_as", "contiguous"}
_SKIPPED |= {"dropout", "dropout2d", "clone", "softmax", "log_softmax"}
"""Calls that need no layer. The check at the end of `trace` catches one that did."""


def trace(module: nn.Module, title: str, size: int, mean: Colour, std: Colour) -> GraphNetwork:
    """The same function as `module` after normalising. What cannot be carried over is refused."""
    module = copy.deepcopy(module).cpu().float().eval()
    images = torch.rand(2, 3, size, size, generator=torch.Generator().manual_seed(0))
    normalised = (images - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)
    recorder = _Recorder(module, normalised)
    try:
        with torch.no_grad(), recorder:
            expected = module(normalised)
        if not isinstance(expected, Tensor):
            raise _Unsupported(f"it must return logits, not a {type(expected).__name__}")
        *layers, head = recorder.fused(expected)
        if head.op != "conv" or head.norm or head.activation or expected.shape[1:] != (head.width,):
            raise _Unsupported("the network must end in a linear layer that gives logits")
    except Exception as error:  # The module's own code can raise anything.
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise UserError(f"{title} cannot be a source: at layer {recorder.place}, {cause}") from None

    head_weights = recorder.weights[head.name]
    if head.window != (1, 1):  # a head over a whole map becomes a dense layer and an identity
        layers.append(head)
        head_weights = {"conv.weight": torch.eye(head.width)}
    graph = Graph(tuple(layers), head.width, Input(size, size), tuple(mean), tuple(std))
    network = GraphNetwork(graph).eval()
    for layer in layers:
        network.units[layer.name].load_state_dict(recorder.weights[layer.name])
    bias = head_weights.get("conv.bias", torch.zeros(head.width))
    network.head.load_state_dict({"weight": head_weights["conv.weight"].flatten(1), "bias": bias})
    with torch.no_grad():
        logits = network(images)
    versions = (logits, logits.softmax(1), logits.log_softmax(1))
    if not any(torch.allclose(version, expected, 1e-3, 1e-3) for version in versions):
        raise UserError(
            f"{title} cannot be a source: a reshape, softmax or dropout changes its values"
        )
    return network


class _Unsupported(Exception):
    pass


def _square(value: Any, what: str) -> int:
    values = set(value) if isinstance(value, tuple | list) else {value}
    if len(values) > 1:
        raise _Unsupported(f"its {what} {value} is not square")
    return values.pop()


class _Recorder(TorchFunctionMode):
    """One layer for each call. Its `on_*` methods take the arguments of torch's functions."""

    def __init__(self, module: nn.Module, images: Tensor) -> None:
        super().__init__()
        self.layers: dict[str, Layer] = {}
        self.weights: dict[str, dict[str, Tensor]] = {}
        # Holding each tensor keeps its id from being used again.
        self.known = {id(images): (INPUT, images)}
        self.shapes = {INPUT: images.shape}
        self.path: list[str] = []
        for name, part in module.named_modules():
            part.register_forward_pre_hook(lambda *_, name=name: self.path.append(name))
            part.register_forward_hook(lambda *_: self.path.__delitem__(-1))

    @property
    def place(self) -> str:
        return (self.path and self.path[-1]) or "(top level)"

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        self.result = result = func(*args, **(kwargs or {}))
        if not isinstance(result, Tensor | list | tuple) or isinstance(result, torch.Size):
            return result
        call = func.__name__.strip("_").replace("iadd", "add").replace("imul", "mul")
        if call in _SKIPPED:
            name = self.name_of(args[0])
        elif hasattr(self, f"on_{call}"):
            name = getattr(self, f"on_{call}")(*args, **(kwargs or {}))
        elif call in ACTIVATIONS:
            name = self.record("identity", args[:1], activation=call)
        else:
            raise _Unsupported(f"the operation {call} is not supported")
        self.known[id(result)] = name, result  # type: ignore[assignment]
        return result

    def name_of(self, value: Any) -> str:
        if id(value) not in self.known:
            raise _Unsupported("arithmetic with a constant is not supported")
        return self.known[id(value)][0]

    def record(self, op: Op, inputs: tuple, weights: dict | None = None, **fields: Any) -> str:
        name = f"{self.place if self.path[-1] else op}_{len(self.layers)}".replace(".", "_")
        names = tuple(map(self.name_of, inputs))
        self.layers[name] = layer = Layer(name, op, names, self.result.shape[1], **fields)
        is_map = "kernel" in fields and self.result.ndim == 4
        if is_map and layer.output_shape(inputs[0].shape[2:]) != self.result.shape[2:]:
            raise _Unsupported("a window that rounds up, dilates or pads unevenly is not supported")
        self.weights[name] = {k: v for k, v in (weights or {}).items() if v is not None}
        self.shapes[name] = self.result.shape
        return name

    def on_hardtanh(self, x: Tensor, min_val: float = -1, max_val: float = 1, **_: Any) -> str:
        if (min_val, max_val) != (0, 6):
            raise _Unsupported("hardtanh is only supported as ReLU6")
        return self.record("identity", (x,), activation="relu6")

    def on_leaky_relu(self, x: Tensor, negative_slope: float = 0.01, **_: Any) -> str:
        if negative_slope != 0.01:
            raise _Unsupported(f"a leaky ReLU's slope must be 0.01, not {negative_slope}")
        return self.record("identity", (x,), activation="leaky_relu")

    def on_conv2d(  # type: ignore[no-untyped-def]
        self, x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1
    ) -> str:
        if groups > 1 and not groups == x.shape[1] == len(weight):
            raise _Unsupported("grouped convolutions other than depthwise are not supported")
        kernel, dilation = _square(weight.shape[2:], "kernel"), _square(dilation, "dilation")
        padding = {"valid": 0, "same": dilation * (kernel // 2)}.get(padding, padding)
        return self.record(
            "depthwise" if groups > 1 else "conv",
            (x,),
            {"conv.weight": weight, "conv.bias": bias},
            kernel=kernel,
            stride=_square(stride, "stride"),
            padding=_square(padding, "padding"),
            dilation=dilation,
            bias=bias is not None,
        )

    def on_linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> str:
        if x.ndim != 2:
            raise _Unsupported("linear layers over tokens or pixels are not supported")
        channels, *sides = self.shapes[self.name_of(x)][1:]
        return self.on_conv2d(x, weight.view(len(weight), channels, *(sides or (1, 1))), bias)

    def on_batch_norm(  # type: ignore[no-untyped-def]
        self, x, mean, var, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5
    ) -> str:
        if training or x.shape[1] != self.shapes[self.name_of(x)][1]:
            raise _Unsupported("batch norm needs running statistics, one for each channel")
        weights = {
            "norm.running_mean": mean,
            "norm.running_var": var,
            "norm.weight": torch.ones_like(mean) if weight is None else weight,
            "norm.bias": torch.zeros_like(mean) if bias is None else bias,
            "norm.num_batches_tracked": torch.tensor(0),
        }
        return self.record("identity", (x,), weights, norm=eps)

    def on_add(self, a: Tensor, b: Tensor) -> str:
        return self.join("add", a, b)

    def on_mul(self, a: Tensor, b: Tensor) -> str:
        return self.join("mul", a, b)

    def join(self, op: Op, *inputs: Tensor) -> str:
        """The larger map comes first, so a gate is always the second input."""
        shapes = {id(x): self.shapes[self.name_of(x)] for x in inputs}
        if len({shape[1] for shape in shapes.values()}) > 1:
            raise _Unsupported("broadcasting over channels is not supported")
        return self.record(op, tuple(sorted(inputs, key=lambda x: -shapes[id(x)].numel())))

    def on_mean(self, x: Tensor, *_: Any, **__: Any) -> str:
        if self.result.shape[:2] != x.shape[:2] or self.result.numel() != x.shape[:2].numel():
            raise _Unsupported("only global averages over the image are supported")
        return self.record("mean", (x,))

    on_adaptive_avg_pool2d = on_mean

    def pool(  # type: ignore[no-untyped-def]
        self, op, x, kernel_size, stride=None, padding=0, *_, **__
    ) -> str:
        return self.record(
            op,
            (x,),
            kernel=_square(kernel_size, "kernel"),
            stride=_square(stride or kernel_size, "stride"),
            padding=_square(padding, "padding"),
        )

    def on_max_pool2d(self, *args: Any, **kwargs: Any) -> str:
        return self.pool("max", *args, **kwargs)

    def on_avg_pool2d(  # type: ignore[no-untyped-def]
        self, x, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, *_
    ) -> str:
        if _square(padding, "padding") and not count_include_pad:
            raise _Unsupported("average pooling that leaves out its padding is not supported")
        return self.pool("avg", x, kernel_size, stride, padding)

    def fused(self, output: Tensor) -> list[Layer]:
        """The layers that `output` needs, with norms and activations joined to what they follow."""
        needed = {self.name_of(output)}
        for layer in reversed(self.layers.values()):
            if layer.name in needed:
                needed.update(layer.inputs)
        live = [layer for layer in self.layers.values() if layer.name in needed]
        readers = Counter(name for layer in live for name in layer.inputs)
        layers: dict[str, Layer] = {}
        joined: dict[str, str] = {}
        for layer in live:
            inputs = tuple(joined.get(name, name) for name in layer.inputs)
            host = layers.get(inputs[0])
            alone = layer.op == "identity" and readers[layer.inputs[0]] == 1
            if host and alone and not host.activation and not (host.norm and layer.norm):
                norm = host.norm or layer.norm
                layers[host.name] = replace(host, norm=norm, activation=layer.activation)
                self.weights[host.name] |= self.weights[layer.name]
                joined[layer.name] = host.name
            else:
                layers[layer.name] = replace(layer, inputs=inputs)
        return list(layers.values())
