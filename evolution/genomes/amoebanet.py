"""A normal and a reduction cell of the NASNet search space."""

from dataclasses import dataclass, replace
from random import Random

OPS = ("identity", "sep3", "sep5", "sep7", "dil3", "avg3", "max3", "1x7-7x1")
BLOCKS = 5

Pair = tuple[int, str]
"""An earlier state, and the op that is applied to it."""

Cell = tuple[Pair, ...]
"""States 0 and 1 are the inputs, older first. Each two pairs add up to the next state."""


@dataclass(frozen=True)
class Cells:
    normal: Cell
    reduction: Cell

    @property
    def pairs(self) -> Cell:
        return self.normal + self.reduction


# fmt: off
AMOEBANET_A = Cells(
    normal=(
        (0, "avg3"), (1, "max3"),
        (0, "sep3"), (2, "sep5"),
        (0, "sep3"), (3, "avg3"),
        (1, "sep3"), (1, "identity"),
        (0, "identity"), (1, "avg3"),
    ),
    reduction=(
        (0, "avg3"), (1, "sep3"),
        (0, "max3"), (2, "sep7"),
        (0, "sep7"), (1, "avg3"),
        (0, "max3"), (1, "max3"),
        (0, "1x7-7x1"), (5, "sep3"),
    ),
)
# fmt: on


def outputs(cell: Cell) -> list[int]:
    """The states that nothing reads, which the cell concatenates."""
    return sorted(set(range(2 + len(cell) // 2)) - {state for state, _ in cell})


def sample(rng: Random) -> Cells:
    return _cells([(rng.choice(_readable(i)), rng.choice(OPS)) for i in range(4 * BLOCKS)])


def change_input(genome: Cells, rng: Random) -> Cells:
    pairs = list(genome.pairs)
    index = rng.randrange(len(pairs))
    state, op = pairs[index]
    pairs[index] = rng.choice([other for other in _readable(index) if other != state]), op
    return _cells(pairs)


def change_op(genome: Cells, rng: Random) -> Cells:
    pairs = list(genome.pairs)
    index = rng.randrange(len(pairs))
    state, op = pairs[index]
    pairs[index] = state, rng.choice([other for other in OPS if other != op])
    return _cells(pairs)


def swap_reduction(first: Cells, second: Cells, rng: Random) -> Cells:
    return replace(first, reduction=second.reduction)


def mix_pairs(first: Cells, second: Cells, rng: Random) -> Cells:
    return _cells([rng.choice(both) for both in zip(first.pairs, second.pairs, strict=True)])


MUTATIONS = {"change_input": change_input, "change_op": change_op}
CROSSOVERS = {"swap_reduction": swap_reduction, "mix_pairs": mix_pairs}


def features(genome: Cells) -> list[float]:
    """Each pair's input and op, one-hot."""
    vector = []
    for index, (state, op) in enumerate(genome.pairs):
        vector += [float(state == other) for other in _readable(index)]
        vector += [float(op == other) for other in OPS]
    return vector


def distance(first: Cells, second: Cells) -> float:
    """The share of inputs and ops that differ."""
    both = list(zip(first.pairs, second.pairs, strict=True))
    return sum((a[0] != b[0]) + (a[1] != b[1]) for a, b in both) / (2 * len(both))


def _readable(index: int) -> range:
    return range(2 + index % (2 * BLOCKS) // 2)


def _cells(pairs: list[Pair]) -> Cells:
    return Cells(tuple(pairs[: 2 * BLOCKS]), tuple(pairs[2 * BLOCKS :]))
