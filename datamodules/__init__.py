"""Data as Lightning DataModules. Importing this package does not import torch."""

from pathlib import Path
from typing import NamedTuple


class DataError(ValueError):
    """Data that cannot be used. The message names the cause and the fix."""


class Skipped(NamedTuple):
    """A file that could not be used."""

    path: Path
    reason: str

    def __str__(self) -> str:
        return f"skipped {self.path}: {self.reason}"
