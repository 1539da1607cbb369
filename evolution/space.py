"""What a search space gives the engine, and what the engine gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from statistics import stdev
from typing import Any, Generic, TypeVar

G = TypeVar("G", bound=Hashable)

Metrics = dict[str, float]
Mutation = Callable[[G, Random], G]
Crossover = Callable[[G, G, Random], G]


class SearchError(ValueError):
    """A search that cannot work as configured. The message names the cause and the fix."""


@dataclass(frozen=True)
class Candidate(Generic[G]):
    """A genome on its way to evaluation."""

    genome: G
    seed: int = 0
    """The only randomness that its evaluation may use."""
    inherited: tuple[bytes, ...] = ()
    """The weights that its parents' evaluations returned, first parent first."""
    cutoff: float | None = None
    """A `fitness` below this cannot survive, so an evaluation may stop early with a bound."""
    span: tuple[float, float] = (0.0, 1.0)
    """The part of its training that is due now, under successive halving. After the first part,
    `inherited` holds the weights that its own last evaluation returned."""
    heir: bool = False
    """Whether its first part inherited weights. Only later parts say so."""


@dataclass(frozen=True)
class Evaluation:
    """Named metrics, and for a space that trains its candidates, the weights to pass on."""

    metrics: Metrics
    weights: bytes | None = None
    folds: tuple[float, ...] = ()
    """The fitness on each of a few fixed parts of the validation data, to tell gain from noise."""


Evaluate = Callable[[Sequence[Candidate[Any]]], list[Evaluation]]


@dataclass(frozen=True)
class Record(Generic[G]):
    """One line of the journal."""

    id: int
    genome: G
    parents: tuple[int, ...]
    operator: str
    metrics: Metrics
    folds: tuple[float, ...] = ()
    trained: float = 1.0
    """The share of its training that it got before successive halving dropped it."""

    def standard_error(self, other: "Record[G]") -> float:
        """Of the difference in fitness, from their paired folds. Without folds it is 0."""
        gaps = [a - b for a, b in zip(self.folds, other.folds, strict=False)]
        return stdev(gaps) / len(gaps) ** 0.5 if len(gaps) > 1 else 0.0


class Space(ABC, Generic[G]):
    """Genomes, the operators on them, and their evaluation.

    A genome is a frozen dataclass of plain values and tuples. Operators are pure functions of
    their arguments, and `evaluate` of its candidates, so a search can be replayed from its
    journal and a pickled space can score candidates on another machine.
    """

    genome_type: type[G]

    mutations: Mapping[str, Mutation[G]]
    """By name. A mutation that does not apply returns the genome as it was."""

    rates: Mapping[str, float] = {}
    """By name, how often operators are drawn unless the settings say otherwise. Else 1."""

    crossovers: Mapping[str, Crossover[G]] = {}
    """By name. The first argument is the fitter parent, where that is known."""

    cacheable: bool = True
    """Whether a genome always gets the same metrics, whoever its parents were."""

    pausable: bool = False
    """Whether `evaluate` heeds `Candidate.span`, as successive halving needs."""

    features: Callable[[G], Sequence[float]] | None = None
    """A vector of fixed length in which like genomes lie close: what a surrogate learns from."""

    distance: Callable[[G, G], float] | None = None
    """What speciation needs."""

    def seeds(self) -> Sequence[G]:
        """Genomes that the first population starts with, before any are sampled."""
        return ()

    @abstractmethod
    def sample(self, rng: Random) -> G:
        """A random genome."""

    def repair(self, genome: G) -> G:
        """The nearest genome that meets the space's constraints. Every new genome passes here."""
        return genome

    @abstractmethod
    def evaluate(self, candidates: Sequence[Candidate[G]]) -> list[Evaluation]:
        """Score a batch. Metrics hold `fitness`, where more is better, and any costs."""
