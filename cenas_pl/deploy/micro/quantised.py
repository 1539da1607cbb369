"""A model in int8."""

from dataclasses import dataclass

import numpy as np

from ...models.graph import Graph


@dataclass(frozen=True)
class Kernel:
    """The constants of one op."""

    weights: np.ndarray
    """int8, in TFLite's layout."""
    scales: np.ndarray
    """float32: one for all the weights, or one for each output channel."""
    bias: np.ndarray
    """int32, at the scale of the input times that of the weights."""


@dataclass(frozen=True)
class Quantised:
    """The numbers for the ops of `lower(graph)`. An integer q means scale * (q - zero_point)."""

    graph: Graph
    scales: np.ndarray
    """float32, for each tensor."""
    zero_points: np.ndarray
    """int8, for each tensor."""
    kernels: dict[int, Kernel]
    """By the number of the op."""
    damage: float = 0.0
    """How far it is from the float network on training images. See `litert.damage`."""
    made_from: str = ""
    """The SHA-256 of the float network's weights."""
