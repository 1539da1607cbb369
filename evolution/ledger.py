"""Turns individuals into records: from the cache, from the journal, or by evaluating them."""

import math
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from .halving import Halving
from .individual import Individual
from .journal import Journal, Line, as_metrics, encode
from .randomness import derive
from .space import Candidate, Evaluate, Record
from .weights import WeightStore

_decode = msgspec.json.Decoder(Line[None]).decode


class Ledger:
    """Every evaluation of one search, within its limits."""

    def __init__(
        self,
        evaluate: Evaluate,
        halving: Halving,
        *,
        cacheable: bool,
        seed: int,
        folder: Path | None,
        limit: int | None,
        deadline: float | None,
    ) -> None:
        self.evaluate, self.cacheable, self.seed = evaluate, cacheable, seed
        self.limit, self.deadline = limit, deadline
        self.halving = halving
        self.count = 0
        self.journal = Journal(folder / "journal.jsonl") if folder else None
        self.weights = WeightStore(folder / "weights" if folder else None)
        self._seconds_each: float | None = None
        # A nameless database spills to a temporary file, so memory stays flat.
        self._cache = sqlite3.connect("")
        self._cache.execute("PRAGMA cache_size = -512")
        self._cache.execute("CREATE TABLE seen (key BLOB PRIMARY KEY, line BLOB) WITHOUT ROWID")

    @property
    def replaying(self) -> bool:
        return self.journal is not None and self.journal.replaying

    def knows(self, individual: Individual) -> bool:
        return self._cached(individual) is not None

    def recall(self, individual: Individual) -> Record[Any] | None:
        """The record of this genome's earlier evaluation, in a space that may be cached."""
        if (text := self._cached(individual)) is None:
            return None
        line = _decode(text)
        return self.weights.held.get(line.id) or line.record(individual.genome)

    def enter(
        self, individuals: Sequence[Individual], generation: int, cutoff: float | None
    ) -> Iterator[Record[Any]]:
        """Their records in order, as far as the limits allow."""
        self.halving.enter(generation)
        room = None if self.limit is None else self.limit - self.count
        jobs = [
            (each, self._request(id, each, generation, cutoff))
            for id, each in enumerate(individuals[:room], self.count)
        ]
        while jobs and self.journal and self.journal.replaying:
            individual, asked = jobs.pop(0)
            line = self.journal.replay(asked)
            self.halving.recall(line.rungs)
            yield self._keep(individual, line)
        if jobs and self.weights.held:
            self.weights.sweep()
        while size := min(len(jobs), self._affordable(len(jobs))):
            chunk, jobs = jobs[:size], jobs[size:]
            self._run(chunk)
            yield from [self._keep(individual, line) for individual, line in chunk]

    def close(self) -> None:
        self._cache.close()

    def _cached(self, individual: Individual) -> bytes | None:
        row = self._cache.execute("SELECT line FROM seen WHERE key = ?", [individual.key])
        return next(row, [None])[0]

    def _request(
        self, id: int, each: Individual, generation: int, cutoff: float | None
    ) -> Line[Any]:
        genome, parents = msgspec.Raw(encode(each.genome)), tuple(p.id for p in each.parents)
        return Line(id, genome, parents, each.operator, derive(self.seed, id), generation, cutoff)

    def _affordable(self, wanted: int) -> int:
        """How many evaluations to start now. The very first is never refused."""
        if self.deadline is None:
            return wanted
        left = self.deadline - time.monotonic()
        if left <= 0:
            return int(self.count == 0)
        # Half of what should fit, since genomes differ in cost.
        return max(1, int(left / self._seconds_each / 2)) if self._seconds_each else 1

    def _run(self, jobs: Sequence[tuple[Individual, Line[Any]]]) -> None:
        """Evaluate, fill in the lines, and put weights and then lines on disk."""
        candidates = [
            Candidate(each.genome, line.seed, self._inherited(each), line.cutoff)
            for each, line in jobs
        ]
        start = time.monotonic()
        trials = self.halving.run(self.evaluate, candidates)
        self._seconds_each = max(time.monotonic() - start, 1e-6) / len(jobs)
        for (_, line), trial in zip(jobs, trials, strict=True):
            evaluation = trial.evaluation
            line.metrics = dict(as_metrics(evaluation.metrics))
            if all(map(math.isfinite, evaluation.folds)):
                line.folds = tuple(map(float, evaluation.folds))
            line.rungs, line.trained = tuple(trial.rungs), trial.trained
            line.seconds = round(trial.seconds, 6)
            if evaluation.weights is not None:
                self.weights.write(line.id, evaluation.weights)
                line.weights = True
        if self.journal:
            self.journal.append([line for _, line in jobs])

    def _inherited(self, individual: Individual) -> tuple[bytes, ...]:
        found = map(self.weights.read, individual.parents)
        return tuple(weights for weights in found if weights is not None)

    def _keep(self, individual: Individual, line: Line[Any]) -> Record[Any]:
        record = line.record(individual.genome)
        self.count += 1
        if line.weights:
            self.weights.held[record.id] = record
        if self.cacheable:
            text = encode(msgspec.structs.replace(line, genome=None))
            self._cache.execute("INSERT INTO seen VALUES (?, ?)", [individual.key, text])
        return record
