"""What the page of a comparison is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .figures import finite


@dataclass(frozen=True)
class RunFacts:
    figures: Mapping[str, Any]
    """As in its row of runs.csv."""
    best: np.ndarray
    """The best fitness after each evaluation; NaN while all have failed."""
    seconds: np.ndarray
    """The search's time at the end of each evaluation."""


@dataclass(frozen=True)
class ArmFacts:
    name: str
    runs: Sequence[RunFacts]

    def by_seed(self, key: str) -> dict[int, float]:
        rows = (run.figures for run in self.runs)
        return {row["seed"]: row[key] for row in rows if finite(row.get(key))}


@dataclass(frozen=True)
class Group:
    """Arms that met the same task."""

    task: str
    keys: Sequence[str]
    """The keys in which they differ."""
    arms: Sequence[ArmFacts]
    same_fitness: bool = True
    """Whether one system scored them all."""
