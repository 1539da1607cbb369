"""A model in int8, and its file in a run folder."""

import hashlib
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import safetensors.numpy

from ...errors import UserError
from ...files import MAX_MODEL_BYTES, reading, write_atomically
from ...models.base import ImageNetwork
from ...models.card import read_card
from ...models.graph import Graph, GraphNetwork
from .ops import lower

FILE = "int8.safetensors"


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


def require_graph(network: ImageNetwork) -> GraphNetwork:
    if not isinstance(network, GraphNetwork):
        raise UserError(
            f"int8 is for models of the system cenas, and this one is a {type(network).__name__}; "
            "use --format onnx"
        )
    return network


def save_quantised(folder: Path, model: Quantised) -> None:
    """Keep it beside the float model that it was made from, which must be saved first."""
    arrays = {
        name: np.asarray(getattr(model, name)) for name in ("scales", "zero_points", "damage")
    }
    for number, kernel in model.kernels.items():
        arrays |= {f"{number}/{name}": values for name, values in vars(kernel).items()}
    arrays["made_from"] = _float_checksum(folder)
    write_atomically(folder / FILE, safetensors.numpy.save(arrays | {"sha256": _checksum(arrays)}))


def load_quantised(folder: Path, graph: Graph) -> Quantised | None:
    """None if the folder has none, or only one of other float weights."""
    if not (folder / FILE).exists():
        return None
    with reading(folder / FILE, MAX_MODEL_BYTES, "delete it to quantise again") as content:
        arrays, ops = safetensors.numpy.load(content), lower(graph)
        if not np.array_equal(arrays.pop("sha256"), _checksum(arrays)):
            raise ValueError("its checksum is wrong")
        if not np.array_equal(arrays["made_from"], _float_checksum(folder)):
            return None
        kernels = {
            number: Kernel(*(arrays[f"{number}/{part.name}"] for part in fields(Kernel)))
            for number, op in enumerate(ops)
            if op.weights
        }
        scales, zero_points = arrays["scales"], arrays["zero_points"]
        fitting = all(ops[n].weights == kernel.weights.shape for n, kernel in kernels.items())
        if not (fitting and len(scales) == len(zero_points) == len(ops) + 1):
            raise ValueError("it does not fit model.json")
        return Quantised(graph, scales, zero_points, kernels, arrays["damage"].item())


def _float_checksum(folder: Path) -> np.ndarray:
    return np.frombuffer(read_card(folder).weights_sha256.encode(), np.uint8)


def _checksum(arrays: dict[str, np.ndarray]) -> np.ndarray:
    content = b"".join(arrays[name].tobytes() for name in sorted(arrays))
    return np.frombuffer(hashlib.sha256(content).digest(), np.uint8)
