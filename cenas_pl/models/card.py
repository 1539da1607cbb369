"""model.json. It imports no torch."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from ..errors import UserError
from ..files import MAX_JSON_BYTES, reading

FORMAT = 2
_IMAGE_NETWORKS_OF_FORMAT_1 = ("graph", "grown", "amoebanet", "codeepneat", "routed", "multitask")


@dataclass(frozen=True)
class SavedFamiliarity:
    """See `Familiarity`."""

    layers: tuple[str, ...]
    tensors: bytes
    """In the safetensors format."""


@dataclass(frozen=True)
class Card:
    """All that a saved model needs beside its weights."""

    format: int
    network: str
    classes: list[str]
    preprocessing: dict[str, Any]
    weights_sha256: str
    architecture: Any
    licences: dict[str, str | None] = field(default_factory=dict)
    """By name, the trained networks that it comes from or learned from, and their licences."""
    budget: dict[str, float] = field(default_factory=dict)
    """The limits of its run, which an added class keeps to."""
    familiarity: SavedFamiliarity | None = None


@dataclass(frozen=True)
class _Version:
    format: int


def read_card(folder: Path) -> Card:
    path = folder / "model.json"
    if not os.path.lexists(path):
        problem = "has no model.json" if os.path.lexists(folder) else "does not exist"
        raise UserError(f"{folder} {problem}; give the folder of a finished run")
    with reading(path, MAX_JSON_BYTES) as content:
        version = msgspec.json.decode(content, type=_Version).format
        if version > FORMAT:
            raise UserError(f"{path} has the newer format {version}; upgrade cenas-pl")
        card = msgspec.json.decode(content, type=Card)
        return _from_format_1(card) if version < 2 else card


def input_of_format_1(size: int) -> dict[str, Any]:
    """An `Input` as JSON. Format 1 gave only the side of the central square, in colour."""
    return {"height": size, "width": size, "fit": "crop"}


def _from_format_1(card: Card) -> Card:
    if card.network not in _IMAGE_NETWORKS_OF_FORMAT_1:
        return card
    architecture = dict(card.architecture)
    input = input_of_format_1(architecture.pop("size"))
    if card.network == "multitask":
        architecture["inputs"] = [input for _ in architecture["names"]]
    else:
        architecture["input"] = input
    return replace(card, architecture=architecture)
