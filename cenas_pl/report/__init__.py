"""report.html: one self-contained page about a finished run."""

from collections.abc import Sequence
from typing import Any

from jinja2 import Template

from evolution.engine import Outcome

from ..files import write_atomically
from ..networks.base import Network
from ..run import Run
from ..systems.base import Finalist, System

PAGE = """<!doctype html><meta charset="utf-8"><title>{{ name }}</title><h1>{{ name }}</h1>
{% for key, value in result.model.items() %}<p>{{ key }}: {{ value }}{% endfor %}
{% for note in notes %}<p>{{ note }}{% endfor %}"""


def write_report(
    system: System,
    run: Run,
    outcome: Outcome,
    finalists: Sequence[Finalist],
    baseline: Network | None,
    result: dict[str, Any],
) -> None:
    facts = {"name": run.config.name, "result": result, "notes": system.notes}
    page = Template(PAGE, autoescape=True).render(facts)
    write_atomically(run.folder / "report.html", page.encode())
