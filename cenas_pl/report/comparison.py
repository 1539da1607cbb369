"""The page of a comparison. Every value is escaped, and the page may load nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from jinja2 import Template

from . import differences, figures
from .comparison_facts import ArmFacts, Group, RunFacts
from .plots import Plot, linear_axis
from .templates import escaping_environment

MAX_CURVES = 8
"""There are this many colours. Of more arms, the best are drawn."""
POINTS = 200
START = 0.1
"""The plot's height is for what comes after this share of the search, since it starts far lower."""


@dataclass(frozen=True)
class Curve:
    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def render(name: str, groups: Sequence[Group], notes: Sequence[str]) -> str:
    return _template().render(name=name, groups=groups, notes=notes)


def drawn(group: Group) -> list[ArmFacts]:
    """The arms that get a curve, in the order of their colours."""
    arms = [arm for arm in group.arms if arm.by_seed("best_fitness")]
    means = [np.mean(list(arm.by_seed("best_fitness").values())) for arm in arms]
    return [arms[index] for index in np.sort(np.argsort(means, kind="stable")[-MAX_CURVES:])]


def progress(arms: Sequence[ArmFacts]) -> list[Plot]:
    """The best fitness so far, against evaluations and against time."""
    return [
        _plot("Evaluations", arms, lambda run: np.arange(1, len(run.best) + 1), whole=True),
        _plot("Seconds of search", arms, lambda run: run.seconds, whole=False),
    ]


def curve(runs: Sequence[RunFacts], clock: Callable[[RunFacts], np.ndarray]) -> Curve:
    """From when every run has a score until the last one ends. One that has ended stays level.

    The band is the mean's interval, cut to the range of the runs.
    """
    clocks = [clock(run) for run in runs]
    start = max(at[np.isfinite(run.best).argmax()] for at, run in zip(clocks, runs, strict=True))
    x = np.unique(np.concatenate(clocks))
    x = x[x >= start]
    if len(x) > POINTS:
        x = np.linspace(start, x[-1], POINTS)
    steps = (np.searchsorted(at, x, side="right") - 1 for at in clocks)
    best = np.array([run.best[step] for run, step in zip(runs, steps, strict=True)])
    mean, margin = best.mean(axis=0), differences.margins(best)
    low, high = (np.clip(mean + side * margin, best.min(0), best.max(0)) for side in (-1, 1))
    return Curve(x, mean, low, high)


def _plot(
    name: str, arms: Sequence[ArmFacts], clock: Callable[[RunFacts], np.ndarray], whole: bool
) -> Plot:
    curves = [curve(arm.runs, clock) for arm in arms]
    floors = [each.mean[np.searchsorted(each.x, START * each.x[-1])] for each in curves]
    heights = [*floors, *(edge[-1] for each in curves for edge in (each.low, each.high))]
    end = max(float(each.x[-1]) for each in curves)

    def label(tick: float) -> str:
        return figures.number(tick) if tick >= 0 and (tick == int(tick) or not whole) else ""

    y = linear_axis("Best fitness so far", list(map(float, heights)))
    plot = Plot(linear_axis(name, [0, end], label), y)
    for colour, each in enumerate(curves):
        x = np.repeat(each.x, 2)[1:]  # A staircase.
        mean, low, high = (np.repeat(v, 2)[:-1] for v in (each.mean, each.low, each.high))
        edge = zip([*x, *x[::-1]], [*high, *low[::-1]], strict=True)
        plot.paths[f"band arm{colour}"] = "M" + "L".join(
            f"{plot.x(at):g} {min(100, max(0, plot.y(value))):g}" for at, value in edge
        )
        first = max(0, int((mean >= y.low).argmax()) - 1)
        plot.line(f"arm{colour}", zip(x[first:], mean[first:], strict=True))
    return plot


@cache
def _template() -> Template:
    environment = escaping_environment()
    environment.globals.update(differences=differences, drawn=drawn, progress=progress)
    environment.filters.update(commas="{:,}".format)
    return environment.get_template("comparison.html")
