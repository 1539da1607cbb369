"""The figures of result.json, named, formatted and compared with the baseline's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

MISSING = "not measured"
NAMES = {
    "macs": "MACs",
    "params": "Parameters",
    "latency_ms": "Latency",
    "test_class_mean_accuracy": "Class-mean accuracy",
}
UNITS = {"latency_ms": " ms", "input_size": " px"}
BASELINES = {
    "cenas": "the source, plainly fine-tuned",
    "multitask": "separate networks of the same total size",
    "recurrent_node": "an LSTM at its best learning rate",
}
COSTS = ("macs", "params", "latency_ms", "connections")
SIZES = ("input_size", "units")


def finite(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def number(value: float) -> str:
    """Three significant digits, as in 285k and 4.98M."""
    if not finite(value):
        return MISSING
    value = float(f"{value:.3g}")
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def percent(value: float) -> str:
    if not finite(value):
        return MISSING
    # Rounding must not turn a score with mistakes into a perfect one.
    return f"{min(value, 0.999) if value < 1 else value:.1%}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{number(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def elided(text: str, length: int) -> str:
    """The middle goes, since names that share a prefix differ at their ends."""
    half = length // 2
    return text if len(text) <= length else f"{text[: length - half - 1]}…{text[-half:]}"


def title(key: str) -> str:
    return NAMES.get(key) or key.replace("_", " ").capitalize()


def formatted(key: str, value: Any) -> str:
    if not finite(value):
        return MISSING
    if "accurac" in key:
        return percent(value)
    if "perplexity" in key:
        return f"{value:.2f}"
    return number(round(value, 3)) + UNITS.get(key, "")


@dataclass(frozen=True)
class Figure:
    key: str
    title: str
    value: float
    baseline: float | None
    interval: list[float] | None = None

    @property
    def change(self) -> str:
        if self.baseline is None or not (finite(self.value) and finite(self.baseline)):
            return ""
        if self.value == self.baseline:
            return "the same"
        if "accurac" in self.key:
            return f"{100 * (self.value - self.baseline):+z.1f} points"
        if self.key in SIZES or min(self.value, self.baseline) <= 0:
            return ""
        ratio = self.value / self.baseline
        if 0.5 < ratio < 2:
            return f"{ratio - 1:+z.1%}"
        times = f"{number(max(ratio, 1 / ratio))}\N{MULTIPLICATION SIGN}"
        return f"{times} {'larger' if ratio > 1 else 'smaller'}"

    @property
    def verdict(self) -> str:
        """`better` or `worse`. A test figure is `level` unless its interval says otherwise."""
        unsure = (self.value, self.value) if self.key in COSTS else (-math.inf, math.inf)
        low, high = self.interval or unsure
        if self.baseline is None or not self.change or low <= self.baseline <= high:
            return "level"
        return "better" if (self.value > self.baseline) == ("accurac" in self.key) else "worse"


def headline(result: Mapping[str, Any]) -> list[Figure]:
    """The delivered model's test figures and then its costs."""
    model, baseline = result["model"], result.get("baseline") or {}
    tests = [key for key in model if key.startswith("test_") and not key.endswith("_interval")]
    costs = [key for key in COSTS + SIZES if model.get(key)]
    return [_figure(key, title(key), model, baseline) for key in tests + costs]


def per_task(result: Mapping[str, Any]) -> list[Figure]:
    """The first test figure of each task, for a model that has several."""
    key, others = headline(result)[0].key, (result.get("baseline") or {}).get("tasks", {})
    tasks = result["model"].get("tasks", {})
    return [
        _figure(key, f"{title(key)} on {name}", task, others.get(name, {}))
        for name, task in tasks.items()
    ]


def _figure(key: str, name: str, model: Mapping[str, Any], baseline: Mapping[str, Any]) -> Figure:
    return Figure(key, name, model[key], baseline.get(key), model.get(f"{key}_interval"))
