"""report.html: one self-contained page about a finished run."""

from pathlib import Path
from typing import Any

from ..files import write_atomically
from ..systems.base import Finalist, System
from .gather import gather
from .page import render


def write_report(system: System, folder: Path, winner: Finalist, result: dict[str, Any]) -> None:
    """`result` is what result.json will hold."""
    page = render(gather(system, folder, winner, result))
    # A file's name need not be valid Unicode.
    write_atomically(folder / "report.html", page.encode(errors="replace"))
