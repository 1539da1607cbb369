"""curves.csv: every figure that a run logs by step."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger

from datamodules.disk import naming_path

from ..files import MAX_MODEL_BYTES, reading, write_atomically

FILE = "curves.csv"
HEADER = ("stage", "step", "metric", "value")


class CurvesLogger(Logger):
    """Appends a row for each `stage/metric`. Lightning's CSVLogger starts afresh on resuming."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.path = folder / FILE
        rows = self._read() if self.path.exists() else []
        self.earlier_stages = {row[0] for row in rows}
        write_atomically(self.path, _encoded([HEADER, *rows]))

    @property
    def name(self) -> str:
        return "curves"

    @property
    def version(self) -> int:
        return 0

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        named = ((*key.split("/", 1), value) for key, value in metrics.items())
        rows = [(stage, step, name, value) for stage, name, value in named if name != "step"]
        with naming_path(self.path), self.path.open("ab") as file:
            file.write(_encoded(rows))

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The run folder has config.yaml."""

    def rewind(self, stage: str, step: int) -> None:
        """Drop a stage's rows after `step`, since a resumed training takes those steps again."""
        if stage in self.earlier_stages:
            kept = [row for row in self._read() if row[0] != stage or int(row[1]) <= step]
            write_atomically(self.path, _encoded([HEADER, *kept]))

    def _read(self) -> list[list[str]]:
        """The rows, less a last one that a full disk or a kill has cut short."""
        with reading(self.path, MAX_MODEL_BYTES, "delete it") as content:
            rows = csv.reader(io.StringIO(content.rpartition(b"\n")[0].decode()))
            return [row for row in rows if len(row) == len(HEADER) and row[1].isdecimal()]


def _encoded(rows: Iterable[Sequence[object]]) -> bytes:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
