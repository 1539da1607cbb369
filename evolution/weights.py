"""The weights that evaluations return, on disk for as long as their records are in use."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

from .space import Record, SearchError


class WeightStore:
    """One file per record.

    Only a record that something still refers to can become a parent or a result, so Python's
    own reference counts tell which files may go, whatever the algorithm.
    """

    def __init__(self, folder: Path | None) -> None:
        if folder is None:
            folder = Path(tempfile.mkdtemp(prefix="evolution-weights-"))
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.folder = folder
        self.held: weakref.WeakValueDictionary[int, Record[Any]] = weakref.WeakValueDictionary()
        self._unused: set[Path] = set()

    def write(self, id: int, weights: bytes) -> None:
        self.folder.mkdir(exist_ok=True)
        partial = self.folder / "partial"
        try:
            with partial.open("wb") as file:
                file.write(weights)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self._path(id))
        finally:
            partial.unlink(missing_ok=True)
        self._unused.discard(self._path(id))

    def read(self, record: Record[Any]) -> bytes | None:
        """The weights that the record's evaluation returned, if any."""
        if record.id not in self.held:
            return None
        try:
            return self._path(record.id).read_bytes()
        except FileNotFoundError as error:
            raise SearchError(
                f"{error.filename} is missing, and the search needs it. "
                f"Put it back, or start again in a new folder."
            ) from error

    def sweep(self) -> None:
        """Delete what was already unused at the last sweep, so the last batch can be redone."""
        unused = set(self.folder.glob("*.bin")) - {self._path(id) for id in self.held}
        for path in unused & self._unused:
            path.unlink()
        self._unused = unused

    def _path(self, id: int) -> Path:
        return self.folder / f"{id}.bin"
