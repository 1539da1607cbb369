"""Distinct evaluations that each algorithm needs to reach the top 0.1% of a table.

python -m benchmarks.tables FILE COLUMN

FILE is a CSV, gzipped or not, whose `arch` column has one character per gene. More is better in
COLUMN, and no other column is read.
"""

import argparse
import csv
import gzip
import json
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from evolution import Candidate, Evaluation, SearchSettings, Space
from evolution.engine import search

TOP = 0.001


@dataclass(frozen=True)
class Row:
    arch: str


class Reached(Exception):
    """Ends a search at its first architecture in the top."""


class Table(Space[Row]):
    """Rows as genomes. A mutation changes one gene, and a look-up is the evaluation."""

    genome_type = Row

    def __init__(self, values: dict[str, float], aliases: bool = True, counts: bool = True) -> None:
        self.values, self.counts = values, counts
        self.alphabets = [sorted(set(genes)) for genes in zip(*values, strict=True)]
        self.symbols = sorted(set().union(*self.alphabets))
        self.names = merge_aliases(values) if aliases else {arch: arch for arch in values}
        self.archs = sorted(values)
        distinct = sorted((values[arch] for arch in set(self.names.values())), reverse=True)
        self.size = len(distinct)
        self.goal = distinct[math.ceil(TOP * self.size) - 1]
        self.mutations = {"change_gene": self.change_gene}
        self.features = self.describe
        self.lookups = 0

    def sample(self, rng: Random) -> Row:
        return Row(rng.choice(self.archs))

    def change_gene(self, row: Row, rng: Random) -> Row:
        place = rng.randrange(len(row.arch))
        others = [gene for gene in self.alphabets[place] if gene != row.arch[place]]
        arch = row.arch[:place] + rng.choice(others or [row.arch[place]]) + row.arch[place + 1 :]
        return Row(arch) if arch in self.values else row

    def repair(self, genome: Row) -> Row:
        return Row(self.names[genome.arch])

    def describe(self, row: Row) -> list[float]:
        """Each gene one-hot, then how often each symbol occurs."""
        pairs = zip(row.arch, self.alphabets, strict=True)
        one_hot = [float(gene == symbol) for gene, symbols in pairs for symbol in symbols]
        return one_hot + [0.7 * row.arch.count(symbol) for symbol in self.symbols if self.counts]

    def evaluate(self, candidates: Sequence[Candidate[Row]]) -> list[Evaluation]:
        values = [self.values[each.genome.arch] for each in candidates]
        for value in values:
            self.lookups += 1
            if value >= self.goal:
                raise Reached
        return [Evaluation({"fitness": value}) for value in values]

    def cost(self, settings: SearchSettings, seed: int) -> int:
        """Look-ups up to the first in the top. A search that gives up costs the whole table."""
        self.lookups = 0
        try:
            search(self, settings, seed=seed)
        except Reached:
            return self.lookups
        return self.size


def merge_aliases(values: dict[str, float]) -> dict[str, str]:
    """Rows are one network if swapping two neighbouring genes leaves the very same value."""
    names: dict[str, str] = {}
    for arch in sorted(values):
        swaps = (arch[:i] + arch[i + 1] + arch[i] + arch[i + 2 :] for i in range(len(arch) - 1))
        twins = (names[each] for each in swaps if each in names and values[each] == values[arch])
        names[arch] = min(twins, default=arch)
    return names


def read_column(path: Path, column: str) -> dict[str, float]:
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file)
        if missing := {"arch", column} - set(rows.fieldnames or ()):
            raise SystemExit(f"{path} has no column {' or '.join(missing)}.")
        values = {row["arch"]: float(row[column] or "nan") for row in rows}
    return {arch: value for arch, value in values.items() if math.isfinite(value)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("column")
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--algorithms", nargs="+", default=["random", "aging", "surrogate"])
    parser.add_argument("--no-aliases", action="store_true", help="count every row as distinct")
    parser.add_argument("--no-counts", action="store_true", help="give only one-hot features")
    args = parser.parse_args()
    table = Table(read_column(args.file, args.column), not args.no_aliases, not args.no_counts)
    medians = {}
    for algorithm in args.algorithms:
        settings = SearchSettings(algorithm, evaluations=table.size)
        costs = [table.cost(settings, seed) for seed in range(args.seeds)]
        medians[algorithm] = statistics.median(costs)
    print(json.dumps(medians))


if __name__ == "__main__":
    main()
