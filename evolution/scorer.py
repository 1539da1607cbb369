"""Scores an algorithm's batches, keeps the best, reports progress and calls the end."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .archive import Archive
from .individual import Individual, Objectives
from .ledger import Ledger
from .settings import SearchSettings
from .space import Metrics, Record

PATIENCE = 200
"""After this many individuals in a row that were all scored before, the search is over."""


class Finished(BaseException):
    """Unwinds an algorithm, past any `except Exception`, when the search is over."""


@dataclass(frozen=True)
class Progress:
    """How the search stands after a batch."""

    generation: int
    evaluations: int
    total: int
    """The evaluations expected in all. A deadline or cached genomes can make them fewer."""
    best: Metrics
    """The metrics of the best genome so far. Empty while all have failed."""
    mean: Metrics
    """The means over this generation's evaluations so far."""
    replayed: bool
    """Whether the batch came from the journal, and so may have been reported before."""


class Scorer:
    """The state of one search that lies outside its algorithm."""

    def __init__(
        self, ledger: Ledger, settings: SearchSettings, report: Callable[[Progress], None] | None
    ) -> None:
        self.ledger, self.settings, self.report = ledger, settings, report
        self.objectives = Objectives(settings)
        self.archive = Archive()
        self.generation = 0
        self.total = 0
        self.cut_short: list[Individual] = []
        """What was scored of a batch that a limit ended."""
        self._repeats = 0
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._counts: Counter[str] = Counter()

    def next_generation(self) -> int:
        if self.generation == self.settings.last_generation:
            raise Finished
        self.generation += 1
        self._sums.clear()
        self._counts.clear()
        return self.generation

    def score(
        self, batch: Sequence[Individual], rivals: Sequence[Individual]
    ) -> list[tuple[str, bool]]:
        """Score in place. Return each new child's operator, and whether it beat its parents."""
        if self._repeats >= PATIENCE or self.ledger.count == self.ledger.limit:
            raise Finished
        cutoff = self._cutoff(rivals)
        new = self._still_unscored(batch)
        done, replayed = 0, self.ledger.replaying
        results = []
        for record in self.ledger.enter(new, self.generation, cutoff):
            individual = new[done]
            parents = [self.objectives(parent.metrics) for parent in individual.parents]
            self._assign(individual, record)
            self._note(individual)
            if parents:
                results.append((record.operator, individual.fitness.wvalues > max(parents)))
            done += 1
        self._repeats = 0 if new else self._repeats + max(len(batch), 1)
        if done and self.report:
            self.report(self._progress(replayed))
        if done < len(new):
            self.cut_short = new[:done]
            raise Finished
        self._still_unscored(batch)  # Twins within the batch are in the cache by now.
        return results

    def _still_unscored(self, batch: Sequence[Individual]) -> list[Individual]:
        """Score what needs no evaluation, and return what does."""
        new: dict[object, Individual] = {}
        for each in batch:
            if record := each.record or self.ledger.recall(each):
                self._assign(each, record)
            else:
                new.setdefault(each.key if self.ledger.cacheable else id(each), each)
        return list(new.values())

    def _assign(self, individual: Individual, record: Record[Any]) -> None:
        individual.record, individual.parents = record, ()  # Lets the parents' weights go.
        individual.fitness.wvalues = self.objectives(record.metrics)

    def _cutoff(self, rivals: Sequence[Individual]) -> float | None:
        if self.settings.objectives != ["fitness"]:
            return None
        if not rivals or any(each.failed or not each.record for each in rivals):
            return None
        return min(each.metrics["fitness"] for each in rivals)

    def _note(self, individual: Individual) -> None:
        self.archive.add(individual)
        for name, value in individual.metrics.items():
            if not math.isnan(value):
                self._sums[name] += value
                self._counts[name] += 1

    def _progress(self, replayed: bool) -> Progress:
        best = dict(self.archive.best[0].metrics) if self.archive.best else {}
        mean = {name: total / self._counts[name] for name, total in self._sums.items()}
        count = self.ledger.count
        return Progress(self.generation, count, max(self.total, count), best, mean, replayed)
