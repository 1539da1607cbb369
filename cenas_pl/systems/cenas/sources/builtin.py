"""The source networks that are trained here and not downloaded."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import nn

from datamodules.images.input import Input

from ....models.graph import INPUT, Graph, GraphNetwork, Layer, Op

EPSILON = 1e-5


class _Chain(list[Layer]):
    """Layers that each read the one before."""

    def then(self, op: Op, width: int = 0, **fields: Any) -> None:
        inputs = (self[-1].name if self else INPUT,)
        self.append(Layer(f"{op}{len(self)}", op, inputs, width or self[-1].width, **fields))


def cifarnet(classes: int, input: Input) -> Graph:
    chain = _Chain()
    for width in (32, 64):
        chain.then("conv", width, kernel=5, padding=2, bias=True, activation="relu")
        chain.then("max", kernel=2, stride=2)
    chain.then(
        "conv", 128, kernel=(input.height // 4, input.width // 4), bias=True, activation="relu"
    )
    return Graph(tuple(chain), classes, input, mean=(0.0,), std=(1.0,))


def keras_initialised(network: GraphNetwork) -> GraphNetwork:
    """Glorot's uniform weights and biases of zero, as the paper's networks had."""
    areas = network.architecture.areas()
    for name, parameter in network.named_parameters():
        if parameter.ndim > 1:
            dense = name == "head.weight" or areas[name.split(".")[1]] == 1
            nn.init.xavier_uniform_(parameter.flatten(1) if dense else parameter)
        elif name.endswith("bias"):
            nn.init.zeros_(parameter)
    return network


def convnet(widths: Sequence[int], classes: int, input: Input) -> Graph:
    """Eight 3x3 convolutions with batch norm in three stages, with max pooling between them."""
    chain = _Chain()
    for width, depth in zip(widths, (2, 3, 3), strict=True):
        for _ in range(depth):
            chain.then("conv", width, kernel=3, padding=1, norm=EPSILON, activation="relu")
        chain.then("max", kernel=2, stride=2)
    chain.then("mean")
    return Graph(tuple(chain), classes, input)


def scratch(classes: int, input: Input) -> Graph:
    """Seven 3x3 convolutions with batch norm. The second and the fourth have a stride of two."""
    chain = _Chain()
    for depth, width in enumerate((48, 64, 64, 128, 160, 160, 192)):
        shape: Any = {"kernel": 3, "stride": 1 + (depth in (1, 3)), "padding": "same"}
        chain.then("conv", width, norm=EPSILON, activation="relu", **shape)
    chain.then("mean")
    return Graph(tuple(chain), classes, input)


BUILT_IN: dict[str, Callable[[int, Input], Graph]] = {
    "cifarnet": cifarnet,
    "convnet": partial(convnet, (48, 96, 160)),
    "convnet_small": partial(convnet, (32, 56, 88)),
    "convnet_tiny": partial(convnet, (24, 40, 64)),
}
