"""Plots as geometry, in percent of the plotting area, so that they fit any screen."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np

from .facts import Facts, Memory
from .figures import costs, finite, formatted, headline, is_accuracy, number, title

MAX_DOTS = 2000
Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Mapping[float, str]
    warp: Callable[[float], float] = float

    def __call__(self, value: float) -> float:
        low, high = self.warp(self.low), self.warp(self.high)
        return round(100 * (self.warp(value) - low) / (high - low), 1)


@dataclass(frozen=True)
class Mark:
    kind: str
    x: float
    y: float
    hint: str
    interval: Sequence[float] | None = None


@dataclass
class Plot:
    x: Axis
    y: Axis
    paths: dict[str, str] = field(default_factory=dict)
    """SVG path data, by kind."""
    marks: list[Mark] = field(default_factory=list)
    budget: float | None = None
    labels: dict[str, bool] = field(default_factory=dict)
    """The kinds of mark that are labelled in place, and whether above or below."""
    outliers: int = 0
    """How many points lie under the plotted range."""

    def line(self, kind: str, points: Iterable[Point]) -> None:
        self.paths[kind] = "M" + "L".join(self._places(points))

    def dots(self, kind: str, points: Sequence[Point]) -> None:
        shown = points[:: max(1, math.ceil(len(points) / MAX_DOTS))]
        self.paths[kind] = "".join(f"M{place}h0" for place in self._places(shown))

    def _places(self, points: Iterable[Point]) -> Iterable[str]:
        return dict.fromkeys(f"{self.x(x):g} {max(0, self.y(y)):g}" for x, y in points)


def linear_axis(
    name: str, values: Sequence[float], label: Callable[[float], str] = "{:g}".format
) -> Axis:
    low, high = min(values), max(values)
    margin = max(0.06 * (high - low), 1e-3 * abs(high)) or 1
    low, high = low - margin, high + margin
    power = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = next(power * size for size in (1, 2, 5, 10, 20) if 6 * power * size >= high - low)
    ticks = [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return Axis(name, low, high, {tick: text for tick in ticks if (text := label(tick))})


def cost_axis(key: str, values: Sequence[float], zero: bool = False) -> Axis:
    """Logarithmic where the costs span enough for it."""
    if min(values) <= 0 or max(values) < 8 * min(values):
        return linear_axis(
            title(key), [0 if zero else 0.9 * min(values), 1.05 * max(values)], _count
        )
    low, high = min(values) / 1.3, max(values) * 1.3
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    sizes = (1, 2, 5) if high < 100 * low else (1, 3) if high < 1000 * low else (1,)
    ticks = [size * 10.0**decade for decade in decades for size in sizes]
    labels = {tick: number(tick) for tick in ticks if low <= tick <= high}
    return Axis(f"{title(key)} (log scale)", low, high, labels, math.log)


def _count(value: float) -> str:
    return number(value) if value >= 0 else ""


def _share(value: float) -> str:
    return f"{100 * value:g}%" if 0 <= value <= 1 + 1e-9 else ""


def models(result: Mapping[str, Any]) -> list[tuple[str, str, Mapping[str, Any]]]:
    """The kind, name and figures of each tested model, the delivered one first."""
    others = [entry for entry in result.get("front", []) if entry.get("path") != "."]
    return [
        ("delivered", "Delivered", result["model"]),
        *(("finalist", entry.get("path", "Finalist"), entry) for entry in others),
        *([("baseline", "Baseline", result["baseline"])] if result.get("baseline") else []),
    ]


def tradeoffs(facts: Facts) -> list[Plot]:
    """The first test figure against each of two costs, if there are models to compare."""
    score = headline(facts.result)[0].key
    plots = []
    for cost in _costs(facts):
        marks = [
            Mark(
                kind,
                model[cost],
                model[score],
                f"{name}: {formatted(score, model[score])} at {formatted(cost, model[cost])}",
                model.get(f"{score}_interval"),
            )
            for kind, name, model in reversed(models(facts.result))
            if finite(model.get(cost)) and finite(model.get(score))
        ]
        if len(marks) < 2:
            continue
        budget = facts.budget.get(cost)
        scores = [value for mark in marks for value in (mark.y, *(mark.interval or ()))]
        height = {mark.kind: mark.y for mark in marks}
        on_top = height.get("delivered", 0) >= height.get("baseline", 0)
        plot = Plot(
            cost_axis(cost, [mark.x for mark in marks] + ([budget] if budget else []), zero=True),
            linear_axis(title(score), scores, _share if is_accuracy(score) else "{:g}".format),
            marks=marks,
            budget=budget,
            labels={"delivered": on_top, "baseline": not on_top},
        )
        evolved = [(mark.x, mark.y) for mark in marks if mark.kind != "baseline"]
        plot.line("front", _front(evolved, 1 if is_accuracy(score) else -1))
        plots.append(plot)
    return plots[:2]


def progress(facts: Facts) -> Plot | None:
    """Each candidate's fitness in the order of evaluation, and the best so far."""
    points: list[Point] = [
        (count, metrics["fitness"])
        for count, metrics in enumerate(facts.evaluations, 1)
        if finite(metrics.get("fitness"))
    ]
    if not points:
        return None
    last = len(facts.evaluations)
    plot = _cloud(linear_axis("Evaluations", [0, max(last, 5)], _count), points)
    plot.line("best", _steps(points, last))
    return plot


def candidates(facts: Facts) -> Plot | None:
    """Each candidate's fitness against the first cost in which they differ."""
    for cost in _costs(facts):
        points = [
            (metrics[cost], metrics["fitness"])
            for metrics in facts.evaluations
            if finite(metrics.get(cost)) and finite(metrics.get("fitness"))
        ]
        if len({x for x, _ in points}) < 2:
            continue
        winner = facts.winner.get(cost, math.nan), facts.winner.get("fitness", math.nan)
        marks = [Mark("delivered", *winner, "Delivered")] if all(map(finite, winner)) else []
        plot = _cloud(cost_axis(cost, [x for x, _ in points]), points, marks)
        plot.line("best", _steps(points, max(x for x, _ in points)))
        return plot
    return None


def widths(layers: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The frame for a bar for each layer, and the runs of layers that share a resolution."""
    top = max(1, *(max(layer["before"], layer["after"]) for layer in layers))
    ticks = [0, *(4**n for n in range(1, 10) if top / 100 < 4**n <= top), top]
    ticks = [tick for tick in ticks if tick == top or tick < 0.75 * top]
    y = Axis("Channels (square-root scale)", 0, 1.15 * top, {t: str(t) for t in ticks}, math.sqrt)
    stages = [(side, len(list(run))) for side, run in groupby(_stage_sides(layers))]
    return {"plot": Plot(Axis("", 0, len(layers), {}), y), "stages": stages}


def memory(memory: Memory, limit: float | None) -> Plot:
    """The frame for a bar for each layer."""
    peak = memory.bookkeeping + max(memory.layers.values())
    axis = linear_axis("RAM (kB)", [0, peak, limit or 0], lambda size: f"{size / 1000:g}")
    return Plot(Axis("", 0, len(memory.layers), {}), replace(axis, low=0))


def _stage_sides(layers: Sequence[Mapping[str, Any]]) -> list[int | None]:
    """A removed layer, or a gate of one pixel between maps, counts with the layer before it."""
    sides = [layer["side"] if layer["after"] else None for layer in layers]
    last_map = max((place for place, side in enumerate(sides) if side and side > 1), default=0)
    own = [None if side == 1 and place < last_map else side for place, side in enumerate(sides)]
    return list(accumulate(own, lambda before, side: side or before))


def _costs(facts: Facts) -> list[str]:
    """Those with a budget first."""
    return sorted(costs(facts.result["model"]), key=lambda cost: cost not in facts.budget)


def _cloud(x: Axis, points: Sequence[Point], marks: Sequence[Mark] = ()) -> Plot:
    """Far outliers are left out, since they would flatten everything else."""
    first, top = np.quantile([y for _, y in points], [0.15, 1])
    floor = min([first - 2 * (top - first) if top > first else -math.inf, *(m.y for m in marks)])
    shown = [point for point in points if point[1] >= floor]
    y = linear_axis("Fitness", [y for _, y in shown])
    plot = Plot(x, y, marks=list(marks), outliers=len(points) - len(shown))
    plot.dots("cloud" if len(shown) > 150 else "cloud sparse", shown)
    return plot


def _front(points: Sequence[Point], sign: int = 1) -> list[Point]:
    """The points that beat all to their left. With a `sign` of -1, less is better."""
    front: list[Point] = []
    for x, y in sorted(points, key=lambda point: (point[0], -sign * point[1])):
        if not front or sign * y > sign * front[-1][1]:
            front.append((x, y))
    return front


def _steps(points: Sequence[Point], end: float) -> list[Point]:
    """The best so far, as a staircase from the left to `end`."""
    treads = pairwise([*_front(points), (end, math.nan)])
    return [(x, y) for (left, y), (right, _) in treads for x in (left, right)]
