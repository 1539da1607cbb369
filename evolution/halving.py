"""Successive halving: candidates train in stages, and the worse half stops at each rung."""

import math
import time
from bisect import bisect_right, insort
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .individual import PENALTY, Objectives
from .journal import as_metrics
from .settings import SearchSettings
from .space import Candidate, Evaluate, Evaluation, SearchError


@dataclass
class Trial:
    """A candidate's training so far."""

    candidate: Candidate[Any]
    evaluation: Evaluation = field(default_factory=lambda: Evaluation({"fitness": math.nan}))
    rungs: list[float] = field(default_factory=list)
    """Its main objective at each rung that it reached, signed so that more is better."""
    trained: float = 0.0
    seconds: float = 0.0

    def until(self, stop: float) -> Candidate[Any]:
        """The request that carries its training on."""
        candidate = replace(self.candidate, span=(self.trained, stop))
        if not self.trained:
            return candidate
        own = (self.evaluation.weights,) if self.evaluation.weights else ()
        return replace(candidate, inherited=own, heir=bool(candidate.inherited))


class Halving:
    """Compares a candidate with those of its generation so far, so it suits any algorithm.

    With no rungs, every candidate is evaluated once and in full.
    """

    def __init__(self, settings: SearchSettings) -> None:
        self.stops, self.objectives = settings.rungs, Objectives(settings)
        self._generation = -1
        self._scores: list[list[float]] = []

    def enter(self, generation: int) -> None:
        """A new generation starts afresh, since inherited weights put it ahead of the last."""
        if generation != self._generation:
            self._generation, self._scores = generation, [[] for _ in self.stops]

    def recall(self, rungs: Sequence[float]) -> None:
        """Take in the scores of a candidate from the journal."""
        for scores, score in zip(self._scores, rungs, strict=False):
            insort(scores, score)

    def run(self, evaluate: Evaluate, candidates: Sequence[Candidate[Any]]) -> list[Trial]:
        trials = running = [Trial(candidate) for candidate in candidates]
        for stop, scores in zip(self.stops, self._scores, strict=True):
            _advance(running, stop, evaluate)
            for trial in running:
                trial.rungs.append(self.objectives(as_metrics(trial.evaluation.metrics))[0])
                insort(scores, trial.rungs[-1])
            running = [trial for trial in running if _in_better_half(trial.rungs[-1], scores)]
        _advance(running, 1.0, evaluate)
        return trials


def _advance(trials: Sequence[Trial], stop: float, evaluate: Evaluate) -> None:
    if not trials:
        return
    began = time.monotonic()
    evaluations = evaluate([trial.until(stop) for trial in trials])
    if len(evaluations) != len(trials):
        raise SearchError(f"evaluate gave {len(evaluations)} results for {len(trials)} genomes.")
    seconds = (time.monotonic() - began) / len(trials)
    for trial, evaluation in zip(trials, evaluations, strict=True):
        trial.evaluation, trial.trained = evaluation, stop
        trial.seconds += seconds


def _in_better_half(score: float, ascending: Sequence[float]) -> bool:
    better = len(ascending) - bisect_right(ascending, score)
    return score > PENALTY and better < len(ascending) / 2
