"""Recurrent nodes as trees (Rawal and Miikkulainen, 2018).

The leaves are b1 to b8, learned projections of the input and the previous output, the previous
memories, and x, the input's embedding. The tags `h`, `c` and `d` change no value: they mark the
output and the new memories.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any

ARITIES = {"add": 2, "mul": 2, "tanh": 1, "sigmoid": 1, "relu": 1, "sin": 1, "complement": 1}
"""The complement of z is 1 - z."""
PROJECTIONS = tuple(f"b{number}" for number in range(1, 9))
MEMORIES = {"c": "c_prev", "d": "d_prev"}
TAGS = ("h", *MEMORIES)
PLAIN_LEAVES = (*MEMORIES.values(), "x")
"""Those that cost no parameters."""
LEAVES = (*PROJECTIONS, *PLAIN_LEAVES)
SYMBOLS = ARITIES | dict.fromkeys(TAGS, 1) | dict.fromkeys(LEAVES, 0)
"""Every name, with its arity."""

MAX_HEIGHT = 15
MAX_SIZE = 64

Term = tuple[Any, ...]
"""A name, and then the terms of its arguments."""


@dataclass(frozen=True)
class Tree:
    symbols: tuple[str, ...]
    """In prefix order."""

    def __post_init__(self) -> None:
        if not is_valid(self.symbols):
            raise ValueError("not a recurrent node: it needs h(...) around a tree of projections")

    def __str__(self) -> str:
        return _formula(_term(iter(self.symbols)))

    @property
    def projections(self) -> list[str]:
        return [leaf for leaf in PROJECTIONS if leaf in self.symbols]

    @property
    def outputs(self) -> dict[str, Term]:
        """The term under each tag, without the tags in it."""
        return _outputs(self.symbols)


def parse(formula: str) -> Tree:
    """The inverse of `str`."""
    return normal(Tree(tuple(formula.translate(str.maketrans("(),", "   ")).split())))


def height(term: Term) -> int:
    """A leaf has height 1."""
    return 1 + max(map(height, term[1:]), default=0)


def is_valid(symbols: tuple[str, ...]) -> bool:
    if symbols[:1] != ("h",) or len(symbols) > MAX_SIZE or not set(symbols) <= set(SYMBOLS):
        return False
    open_slots = 1
    for name in symbols:
        if not open_slots:
            return False
        open_slots += SYMBOLS[name] - 1
    return (
        not open_slots
        and all(symbols.count(tag) <= 1 for tag in TAGS)
        and all(tag in symbols for tag, leaf in MEMORIES.items() if leaf in symbols)
        and any(leaf in symbols for leaf in PROJECTIONS)
        and height(_outputs(symbols)["h"]) <= MAX_HEIGHT
    )


@lru_cache(maxsize=4096)
def normal(tree: Tree) -> Tree:
    """Mirror images made equal, and without steps that change nothing."""

    def ordered(term: Term) -> Term:
        name, *arguments = term[0], *map(ordered, term[1:])
        inner = [argument[0] for argument in arguments]
        if name in MEMORIES and MEMORIES[name] not in tree.symbols:
            return arguments[0]
        if name == "relu" and inner in (["relu"], ["sigmoid"]):
            return arguments[0]
        if name == "complement" and inner == [name]:
            return arguments[0][1]
        return name, *sorted(arguments, key=lambda each: (_shape(_bare(each)), each))

    return Tree(_flat(ordered(_term(iter(tree.symbols)))))


def distance(one: Tree, other: Tree) -> float:
    """From 0 for the same shape to 1 for shapes that share only a root."""

    def shared(a: Term, b: Term) -> Term:
        pairs = zip(a[1:], b[1:], strict=True) if len(a) == len(b) else ()
        return a[0], *(shared(*pair) for pair in pairs)

    a, b = (normal(tree).outputs["h"] for tree in (one, other))
    halves = []
    for measure in (lambda term: len(_flat(term)), height):
        both = measure(a) + measure(b)
        halves.append((both - 2 * measure(shared(a, b))) / max(both - 2, 1) / 2)
    return sum(halves)


def features(tree: Tree) -> list[float]:
    """How often each kind of node feeds each other kind."""
    counts = dict.fromkeys(product((*TAGS, *ARITIES), (*ARITIES, "b", *PLAIN_LEAVES)), 0.0)
    for place, name in enumerate(tree.symbols):
        for argument in _term(iter(tree.symbols[place:]))[1:]:
            kind = _bare(argument)[0]
            counts[name, "b" if kind in PROJECTIONS else kind] += 1
    return list(counts.values())


def _term(symbols: Iterator[str]) -> Term:
    name = next(symbols)
    return name, *(_term(symbols) for _ in range(SYMBOLS[name]))


def _formula(term: Term) -> str:
    return f"{term[0]}({', '.join(map(_formula, term[1:]))})" if term[1:] else term[0]


def _flat(term: Term) -> tuple[str, ...]:
    return term[0], *(name for argument in term[1:] for name in _flat(argument))


def _bare(term: Term) -> Term:
    return _bare(term[1]) if term[0] in TAGS else (term[0], *map(_bare, term[1:]))


def _shape(term: Term) -> Term:
    return tuple(map(_shape, term[1:]))


@lru_cache(maxsize=4096)
def _outputs(symbols: tuple[str, ...]) -> dict[str, Term]:
    places = {tag: symbols.index(tag) for tag in TAGS if tag in symbols}
    return {tag: _bare(_term(iter(symbols[place:]))) for tag, place in places.items()}


LSTM = parse(
    "h(mul(sigmoid(b4), tanh(c(add(mul(sigmoid(b2), c_prev), mul(sigmoid(b1), tanh(b3)))))))"
)
_COUPLED = "c(add(mul(sigmoid(b2), c_prev), mul(complement(sigmoid(b2)), tanh({}))))".format
SEEDS = {
    "lstm": LSTM,
    "coupled_lstm": parse(f"h(mul(sigmoid(b4), tanh({_COUPLED('b3')})))"),
    "gru": parse(f"h({_COUPLED('add(b3, mul(sigmoid(b1), b4))')})"),
}
"""Textbook cells. The GRU takes four projections, since each of them sees input and output."""
