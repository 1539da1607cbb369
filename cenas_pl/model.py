"""A saved model: model.json and model.safetensors."""

import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from safetensors.torch import load_file

from .files import write_atomically, write_json
from .networks import NETWORKS
from .networks.base import Network
from .training.checkpoints import to_bytes

FORMAT = 1


def save_model(
    folder: Path, network: Network, classes: Sequence[str], preprocessing: dict[str, Any]
) -> None:
    kinds = {path: kind for kind, path in NETWORKS.items()}
    write_atomically(folder / "model.safetensors", to_bytes(network.state_dict()))
    card = {
        "format": FORMAT,
        "network": kinds[f"{type(network).__module__}:{type(network).__name__}"],
        "classes": classes,
        "preprocessing": preprocessing,
        "architecture": network.architecture,
    }
    write_json(folder / "model.json", card)


def load(folder: str | Path) -> Network:
    card = msgspec.json.decode(Path(folder, "model.json").read_bytes())
    network_type = pkgutil.resolve_name(NETWORKS[card["network"]])
    network = network_type(msgspec.convert(card["architecture"], network_type.architecture_type))
    network.load_state_dict(load_file(Path(folder, "model.safetensors")))
    return network.eval()
