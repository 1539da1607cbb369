"""Small spaces of each kind, whose optima are known, and shorthands to search them."""

import math
import random
import re
from dataclasses import dataclass, replace

import numpy as np

from evolution import Evaluation, SearchSettings, Space, journal
from evolution.engine import search


@dataclass(frozen=True)
class Digits:
    genes: tuple[int, ...]


def redraw(genome, rng):
    genes = list(genome.genes)
    genes[rng.randrange(len(genes))] = rng.randrange(4)
    return replace(genome, genes=tuple(genes))


def swap(genome, rng):
    genes = list(genome.genes)
    i, j = rng.sample(range(len(genes)), 2)
    genes[i], genes[j] = genes[j], genes[i]
    return replace(genome, genes=tuple(genes))


def splice(one, other, rng):
    cut = rng.randrange(1, len(one.genes))
    return Digits(one.genes[:cut] + other.genes[cut:])


class Plain(Space):
    """Only what a space must have. Fitness is the digits' weighted sum, and params their sum."""

    genome_type = Digits
    mutations = {"redraw": redraw}  # noqa: RUF012

    def __init__(self, length=10):
        self.length = length

    def sample(self, rng):
        return Digits(tuple(rng.randrange(4) for _ in range(self.length)))

    def metrics(self, genome):
        fitness = sum(gene * place for place, gene in enumerate(genome.genes, 1))
        return {"fitness": fitness, "params": sum(genome.genes)}

    def evaluate(self, candidates):
        return [Evaluation(self.metrics(each.genome)) for each in candidates]


class Full(Plain):
    """Seeds, crossover, features, distance and a constraint: the first gene is at most 2."""

    mutations = {"redraw": redraw, "swap": swap}  # noqa: RUF012
    crossovers = {"splice": splice}  # noqa: RUF012

    def seeds(self):
        return [Digits((gene,) * self.length) for gene in (0, 1)]

    def repair(self, genome):
        return Digits((min(genome.genes[0], 2), *genome.genes[1:]))

    def features(self, genome):
        return [gene / 3 for gene in genome.genes]

    def distance(self, one, other):
        return math.dist(self.features(one), self.features(other))


class Trained(Full):
    """Noisy, careless with the global generators, and children build on inherited weights."""

    cacheable = False

    def evaluate(self, candidates):
        results = []
        for each in candidates:
            random.seed(each.seed)
            np.random.seed(each.seed)
            skill = max(map(float, each.inherited), default=0.0) / 2 + random.random()
            metrics = self.metrics(each.genome)
            metrics["fitness"] += skill
            results.append(Evaluation(metrics, repr(skill).encode()))
        return results


class Fragile(Full):
    """About one genome in four scores NaN or infinity."""

    def metrics(self, genome):
        metrics = super().metrics(genome)
        broken = {1: math.nan, 5: math.inf}.get(metrics["params"] % 8)
        return metrics | {"fitness": broken or metrics["fitness"]}


def run(space, algorithm="paper", seed=0, population=6, **keywords):
    own = {
        k: keywords.pop(k) for k in ("folder", "evaluate", "deadline", "report") if k in keywords
    }
    return search(space, SearchSettings(algorithm, population, **keywords), seed=seed, **own)


def history(folder):
    return list(journal.read(folder / "journal.jsonl", Digits))


def untimed(path):
    """A file's bytes, without the times that a journal gives its evaluations."""
    return re.sub(rb',"seconds":[^,}]+', b"", path.read_bytes())
