"""The CENAS paper's operators on the conceptual-expansion genome."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random

from ..space import Crossover, Mutation
from .expansion import Added, Filters, Genome, Term
from .expansion_operators import ExpansionOperators, by_name

FILTER_COUNTS = (2, 4, 8, 16, 32)
MAX_ALPHA = 2.0


class PaperOperators(ExpansionOperators):
    """The seven mutations and the crossover of the CENAS paper."""

    def architecture_mutations(self) -> dict[str, Mutation[Genome]]:
        return by_name(self.add_layer, self.delete_layer, self.add_filters, self.delete_filters)

    def mutations(self) -> dict[str, Mutation[Genome]]:
        of_weights = by_name(self.scale_alpha, self.replace_filter, self.add_term)
        return self.architecture_mutations() | of_weights

    def crossovers(self) -> dict[str, Crossover[Genome]]:
        return by_name(self.single_point)

    def add_layer(self, genome: Genome, rng: Random) -> Genome:
        if not (sites := self._sites(genome)):
            return genome
        layer = Added(rng.choice(sites), rng.choice((3, 5)), Filters(rng.choice((32, 64))))
        return self._with_layer(genome, layer, rng)

    def add_filters(self, genome: Genome, rng: Random) -> Genome:
        """New filters are the source's next ones, starting over at its first."""
        if not (parts := [part for part in self._convolutions(genome) if part]):
            return genome
        part = rng.choice(parts)
        filters = genome.parts[part]
        return genome.with_parts({part: filters.resized(filters.width + rng.choice(FILTER_COUNTS))})

    def delete_filters(self, genome: Genome, rng: Random) -> Genome:
        """Random ones. The last filter fills each gap, and one always stays."""
        part = rng.choice(self._convolutions(genome) or [0])
        filters, available = genome.parts[part], self._available(genome, part)
        for _ in range(min(rng.choice(FILTER_COUNTS), filters.width - 1)):
            last = filters.at(filters.width - 1, available)
            gap = rng.randrange(filters.width)
            filters = filters.edited(replace(last, position=gap)).resized(filters.width - 1)
        return genome.with_parts({part: filters})

    def scale_alpha(self, genome: Genome, rng: Random) -> Genome:
        def scale(term: Term, _: int) -> Sequence[Term]:
            alpha = term[0] * rng.uniform(-MAX_ALPHA, MAX_ALPHA)
            return [(max(-MAX_ALPHA, min(MAX_ALPHA, alpha)), term[1])]

        return self._change_term(genome, rng, scale)

    def replace_filter(self, genome: Genome, rng: Random) -> Genome:
        return self._change_term(genome, rng, lambda term, other: [(term[0], other)])

    def add_term(self, genome: Genome, rng: Random) -> Genome:
        alpha = rng.uniform(-MAX_ALPHA, MAX_ALPHA)
        return self._change_term(genome, rng, lambda term, other: [term, (alpha, other)])

    def _change_term(
        self, genome: Genome, rng: Random, change: Callable[[Term, int], Sequence[Term]]
    ) -> Genome:
        """Put `change(term, random source filter)` in the place of a random term."""
        part = rng.choice(list(genome.live_parts()))
        filters, available = genome.parts[part], self._available(genome, part)
        old = filters.at(rng.randrange(filters.width), available)
        at = rng.randrange(len(old.terms))
        new = change(old.terms[at], rng.randrange(available))
        terms = (*old.terms[:at], *new, *old.terms[at + 1 :])
        return genome.with_parts({part: filters.edited(replace(old, terms=terms))})

    def _available(self, genome: Genome, part: int) -> int:
        return self.skeletons[genome.source].available(genome, part)
