"""Facts become HTML. Every value is escaped, and the page may load nothing."""

from functools import cache

from jinja2 import Template

from . import candidates, classes, figures, layout, pictures, plots
from .facts import Facts
from .templates import escaping_environment


def render(facts: Facts) -> str:
    return _template().render(facts=facts)


@cache
def _template() -> Template:
    environment = escaping_environment()
    environment.globals.update(
        candidates=candidates,
        classes=classes,
        figures=figures,
        layout=layout,
        pictures=pictures,
        plots=plots,
    )
    environment.filters.update(
        number=figures.number,
        elided=figures.elided,
        percent=figures.percent,
        duration=figures.duration,
        commas="{:,}".format,
    )
    environment.tests.update(finite=figures.finite)
    return environment.get_template("page.html")
