"""Results as text for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from .deploy.results import Evaluation, Export
from .text import one_line

_INTERVAL = "test_accuracy_interval"


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[one_line(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in cells
    )


def run_summary(result: Mapping[str, Any]) -> str:
    """The delivered model beside the baseline."""
    models = {"evolved": result["model"], "baseline": result["baseline"]}
    models = {title: figures for title, figures in models.items() if figures}
    keys = [
        key
        for key, value in result["model"].items()
        if isinstance(value, int | float) or key == _INTERVAL
        if key != "input_size" or "input_height" not in result["model"]
    ]
    rows = [
        [
            "95% interval" if key == _INTERVAL else key.replace("_", " "),
            *(_figure(key, figures.get(key)) for figures in models.values()),
        ]
        for key in keys
    ]
    return table([["", *models], *rows])


def evaluation_summary(evaluation: Evaluation) -> str:
    rows = [[name, c.images, _percent(c.accuracy)] for name, c in evaluation.classes.items()]
    without = f"\naccuracy without {evaluation.copies:,} copies of training images "
    without += _percent(evaluation.accuracy_without_copies)
    return (
        f"{table([['class', 'images', 'accuracy'], *rows])}\n\n"
        f"accuracy {evaluation.accuracy:.2%} on {evaluation.images:,} images "
        f"(95% interval {_interval(*evaluation.accuracy_interval)}), "
        f"mean over classes {evaluation.class_mean_accuracy:.2%}"
        f"{without if evaluation.copies else ''}"
    )


def export_summary(export: Export) -> str:
    arena = export.arena_bytes
    figures = table(
        [
            ["size", f"{export.bytes:,} bytes"],
            *([["RAM in TFLite Micro", f"{arena:,} bytes"]] if arena else []),
            ["latency on one core", f"{export.latency_ms:.3g} ms"],
            ["images checked", f"{export.images:,}"],
            ["same label as PyTorch", _percent(export.agreement)],
            ["accuracy", _percent(export.accuracy)],
            ["accuracy in PyTorch", _percent(export.pytorch_accuracy)],
        ]
    )
    return "\n".join([*map(str, export.files), figures])


def _percent(share: float | None) -> str:
    return "not measured" if share is None else f"{share:.2%}"


def _interval(low: float, high: float) -> str:
    return f"{low:.1%} to {high:.1%}"


def _figure(key: str, value: Any) -> str:
    if value and key == _INTERVAL:
        return _interval(*value)
    if value is None or "accuracy" in key:
        return _percent(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
