"""report.html: one self-contained page about a finished run."""

from collections.abc import Sequence
from typing import Any

from ..files import write_atomically
from ..running.run import Run
from ..systems.base import Finalist, System
from .gather import gather
from .page import render


def write_report(
    system: System,
    run: Run,
    finalists: Sequence[Finalist],
    result: dict[str, Any],
) -> None:
    """`finalists[0]` is the delivered model, and `result` is what result.json will hold."""
    page = render(gather(system, run.folder, finalists[0], result))
    # A file's name need not be valid Unicode.
    write_atomically(run.folder / "report.html", page.encode(errors="replace"))
