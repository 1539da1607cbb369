"""The figures of result.json, named, formatted and compared with the baseline's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

MISSING = "not measured"
NAMES = {
    "macs": "MACs",
    "params": "Parameters",
    "latency_ms": "Latency on one core",
    "test_class_mean_accuracy": "Class-mean accuracy",
    "test_accuracy_without_copies": "Accuracy without copies",
    "ram": "RAM",
}
UNITS = {"latency_ms": " ms", "input_size": " px"}
DEVICE_COSTS = ("ram", "flash")
COSTS = ("macs", "params", "latency_ms", *DEVICE_COSTS)
SIZES = ("input_size", "units")
TIMING_NOISE = 0.1
"""Latencies that differ by less than this share are taken as level."""


def finite(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def is_accuracy(key: str) -> bool:
    """Accuracies are shares, and the only figures of which more is better."""
    return "accuracy" in key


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
    if is_accuracy(key):
        return percent(value)
    if key in DEVICE_COSTS:
        return f"{value / 1000:,.1f} kB"
    if "perplexity" in key:
        return f"{value:.2f}"
    return number(round(value, 3)) + UNITS.get(key, "")


@dataclass(frozen=True)
class Figure:
    key: str
    title: str
    value: float
    baseline: float | None
    interval: list[float] | None
    baseline_interval: list[float] | None

    @property
    def change(self) -> str:
        if self.baseline is None or not (finite(self.value) and finite(self.baseline)):
            return ""
        if self.value == self.baseline:
            return "the same"
        if is_accuracy(self.key):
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
        """`better` or `worse`, or `level` for a difference that may be chance."""
        if self.baseline is None or not self.change:
            return "level"
        above = self.value > self.baseline
        if self.key in COSTS:
            margin = TIMING_NOISE * self.baseline if self.key == "latency_ms" else 0.0
        elif self.interval and self.baseline_interval:
            # Newcombe's interval for a difference, from the two ends that face each other.
            ours, theirs = self.interval[not above], self.baseline_interval[above]
            margin = math.hypot(self.value - ours, self.baseline - theirs)
        else:
            margin = math.inf
        if abs(self.value - self.baseline) <= margin:
            return "level"
        return "better" if above == is_accuracy(self.key) else "worse"


def costs(model: Mapping[str, Any]) -> list[str]:
    """Those that it has. Where each weight is used once, MACs would only repeat parameters."""
    repeated = "macs" if model.get("macs") == model.get("params") else None
    return [key for key in COSTS if model.get(key) and key != repeated]


def headline(result: Mapping[str, Any]) -> list[Figure]:
    """The delivered model's test figures and then its costs."""
    model, baseline = result["model"], result.get("baseline") or {}
    tests = [key for key in model if key.startswith("test_") and not key.endswith("_interval")]
    sizes = [key for key in SIZES if model.get(key)]
    return [_figure(key, title(key), model, baseline) for key in tests + costs(model) + sizes]


def per_task(result: Mapping[str, Any]) -> list[Figure]:
    """The first test figure of each task, for a model that has several."""
    key, others = headline(result)[0].key, (result.get("baseline") or {}).get("tasks", {})
    tasks = result["model"].get("tasks", {})
    return [
        _figure(key, f"{title(key)} on {name}", task, others.get(name, {}))
        for name, task in tasks.items()
    ]


def _figure(key: str, name: str, model: Mapping[str, Any], baseline: Mapping[str, Any]) -> Figure:
    intervals = model.get(f"{key}_interval"), baseline.get(f"{key}_interval")
    return Figure(key, name, model[key], baseline.get(key), *intervals)
