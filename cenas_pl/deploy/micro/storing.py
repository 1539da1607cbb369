"""The quantised model in a run folder."""

import hashlib
from dataclasses import fields
from pathlib import Path

import numpy as np
import safetensors.numpy

from ...files import MAX_MODEL_BYTES, reading, write_atomically
from ...models.graph import GraphNetwork
from ...training.checkpoints import to_bytes
from .ops import lower
from .quantised import Kernel, Quantised

FILE = "int8.safetensors"


def save_quantised(folder: Path, model: Quantised) -> None:
    arrays = {
        name: np.asarray(getattr(model, name)) for name in ("scales", "zero_points", "damage")
    }
    for number, kernel in model.kernels.items():
        arrays |= {f"{number}/{name}": values for name, values in vars(kernel).items()}
    arrays["made_from"] = np.frombuffer(model.made_from.encode(), np.uint8)
    write_atomically(folder / FILE, safetensors.numpy.save(arrays | {"sha256": _checksum(arrays)}))


def load_quantised(folder: Path, network: GraphNetwork) -> Quantised | None:
    """None if the folder has none, or only one of other float weights."""
    graph = network.architecture
    if not (folder / FILE).exists():
        return None
    with reading(folder / FILE, MAX_MODEL_BYTES, "delete it to quantise again") as content:
        arrays, ops = safetensors.numpy.load(content), lower(graph)
        if not np.array_equal(arrays.pop("sha256"), _checksum(arrays)):
            raise ValueError("its checksum is wrong")
        if (made_from := arrays["made_from"].tobytes().decode()) != weights_sha256(network):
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
        return Quantised(graph, scales, zero_points, kernels, arrays["damage"].item(), made_from)


def weights_sha256(network: GraphNetwork) -> str:
    """As model.json has it."""
    return hashlib.sha256(to_bytes(network.state_dict())).hexdigest()


def _checksum(arrays: dict[str, np.ndarray]) -> np.ndarray:
    content = b"".join(arrays[name].tobytes() for name in sorted(arrays))
    return np.frombuffer(hashlib.sha256(content).digest(), np.uint8)
