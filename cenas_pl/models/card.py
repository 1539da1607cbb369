"""model.json. It imports no torch."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from ..errors import UserError
from ..files import MAX_JSON_BYTES, reading

FORMAT = 1
MAX_INPUT_SIZE = 1024


@dataclass(frozen=True)
class Card:
    """All that a saved model needs beside its weights."""

    format: int
    network: str
    classes: list[str]
    preprocessing: dict[str, Any]
    weights_sha256: str
    architecture: Any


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
        return msgspec.json.decode(content, type=Card)
