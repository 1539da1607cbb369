"""What the page is made from: plain values, with no network or data set behind them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from evolution.space import Metrics

if TYPE_CHECKING:
    from ..models.base import Box


@dataclass(frozen=True)
class Mistake:
    """An image whose label a classifier disputes."""

    pixels: np.ndarray
    """uint8, [height, width, colours]."""
    name: str
    label: int
    predicted: int
    confidence: float


@dataclass(frozen=True)
class ImageFacts:
    """The delivered classifier on the test images."""

    labels: np.ndarray
    predicted: np.ndarray
    """-1 where the outputs were not finite."""
    training_counts: np.ndarray
    mistakes: Sequence[Mistake] = ()
    skipped: Sequence[tuple[str, str]] = ()
    """Files, and the reason for each."""
    suspects: Sequence[Mistake] = ()
    """Training images whose labels look wrong, the likeliest first."""
    suspect_count: int = 0
    """How many suspects.csv lists."""


@dataclass(frozen=True)
class Memory:
    """The RAM of an int8 model, in bytes."""

    bookkeeping: int
    """What is held throughout."""
    layers: Mapping[str, int]
    """The maps that are alive while each layer runs."""


@dataclass(frozen=True)
class Facts:
    name: str
    system: str
    data: str
    result: Mapping[str, Any]
    """As in result.json."""
    budget: Mapping[str, float] = field(default_factory=dict)
    baseline: str = ""
    """What the baseline is."""
    licences: Mapping[str, str | None] = field(default_factory=dict)
    """By name, the trained networks that the model comes from or learned from."""
    classes: Sequence[str] = ()
    notes: Sequence[str] = ()
    evaluations: Sequence[Metrics] = ()
    """In the order of the journal."""
    winner: Metrics = field(default_factory=dict)
    """What the search measured of the delivered model, before its final training."""
    drawings: Mapping[str, Sequence[Box]] = field(default_factory=dict)
    explanation: Mapping[str, Any] = field(default_factory=dict)
    """From `System.explanation`. The page shows any of these:

    source: {name, licence, size}
    layers: [{name, before, after, side}], with a width of 0 where a layer was added or removed
    built_from: {class: [[source class, share]]}, the largest share first
    candidates: [{id, parent, operator, source, input, layers, recipe, trained, metrics}], with
        lineage: the ids from the winner's seed to the winner, and teachers: their names
    boundary: {axes: [[name, [min, max]]], grid, points: [[x, y, label]]}, where the grid's rows
        run from the lowest y and hold class indices (int) or the probability of class 1 (float)
    """
    images: ImageFacts | None = None
    memory: Memory | None = None
    """Of a model for a microcontroller, whose figures in `result` are its int8 file's."""
