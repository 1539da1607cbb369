"""A table's rows as a search space."""

from collections import Counter
from collections.abc import Mapping, Sequence
from random import Random

import numpy as np

from datamodules.tables.architectures import Genes
from evolution.space import Candidate, Evaluation, Space


class Rows(Space[Genes]):
    """Each gene is a choice among unordered values, and an evaluation is a look-up.

    The operators and features see the genes alone, so they suit any table equally.
    """

    genome_type = Genes

    def __init__(self, genomes: Sequence[Genes], metrics: Mapping[str, np.ndarray]) -> None:
        self.genomes, self.metrics = genomes, metrics
        self.row_of = {genes: row for row, genes in enumerate(genomes)}
        self.choices = [sorted(set(values)) for values in zip(*genomes, strict=True)]
        self.mutations = {"change_gene": self.change_gene}
        self.crossovers = {"uniform": self.uniform}
        self.features, self.distance = self.encoded, self.share_different
        self._variable = [place for place, values in enumerate(self.choices) if len(values) > 1]
        takers = Counter(value for place in self._variable for value in self.choices[place])
        self._shared = [value for value, count in takers.items() if count > 1]
        self._codes: np.ndarray | None = None

    def sample(self, rng: Random) -> Genes:
        return rng.choice(self.genomes)

    def change_gene(self, genes: Genes, rng: Random) -> Genes:
        """If the table lacks the result, one of the nearest rows that have the new gene."""
        if not self._variable:
            return genes
        place = rng.choice(self._variable)
        value = rng.choice([each for each in self.choices[place] if each != genes[place]])
        changed = (*genes[:place], value, *genes[place + 1 :])
        if changed in self.row_of:
            return changed
        return self.genomes[rng.choice(self._nearest(changed, keeping=place))]

    def uniform(self, fitter: Genes, other: Genes, rng: Random) -> Genes:
        return tuple(map(rng.choice, zip(fitter, other, strict=True)))

    def repair(self, genome: Genes) -> Genes:
        return genome if genome in self.row_of else self.genomes[self._nearest(genome)[0]]

    def encoded(self, genes: Genes) -> list[float]:
        """The genes one-hot, and then how often each value occurs that several genes can have."""
        pairs = zip(genes, self.choices, strict=True)
        one_hot = [float(gene == value) for gene, values in pairs for value in values]
        return one_hot + [float(genes.count(value)) for value in self._shared]

    def share_different(self, one: Genes, other: Genes) -> float:
        return sum(a != b for a, b in zip(one, other, strict=True)) / len(one)

    def evaluate(self, candidates: Sequence[Candidate[Genes]]) -> list[Evaluation]:
        rows = (self.row_of[candidate.genome] for candidate in candidates)
        return [
            Evaluation({name: float(values[row]) for name, values in self.metrics.items()})
            for row in rows
        ]

    def _nearest(self, genes: Genes, keeping: int | None = None) -> list[int]:
        """The rows that differ in the fewest genes, of those that share the gene at `keeping`."""
        if self._codes is None:
            columns = zip(*self.genomes, strict=True)
            self._codes = np.array(list(map(np.searchsorted, self.choices, columns)), np.int16)
        pairs = zip(genes, self.choices, strict=True)
        wanted = [values.index(gene) if gene in values else -1 for gene, values in pairs]
        differs = self._codes != np.array(wanted, np.int16)[:, None]
        distances = differs.sum(axis=0)
        if keeping is not None:
            distances[differs[keeping]] = len(genes) + 1
        return np.flatnonzero(distances == distances.min()).tolist()
