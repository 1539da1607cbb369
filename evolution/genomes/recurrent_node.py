"""Recurrent nodes as `deap.gp` trees (Rawal and Miikkulainen, 2018).

The leaves are b1 to b8, learned projections of the input and the previous output, and the previous
memories. The tags `h`, `c` and `d` change no value: they mark the output and the new memories.
"""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, wraps
from itertools import product
from random import Random
from typing import Any

from deap import gp

ARITIES = {"add": 2, "mul": 2, "tanh": 1, "sigmoid": 1, "relu": 1, "sin": 1}
PROJECTIONS = tuple(f"b{number}" for number in range(1, 9))
MEMORIES = {"c": "c_prev", "d": "d_prev"}
TAGS = ("h", *MEMORIES)
LEAVES = (*PROJECTIONS, *MEMORIES.values())

MAX_HEIGHT = 15
MAX_SIZE = 64
TRIES = 30

Term = tuple[Any, ...]
"""A name, and then the terms of its arguments."""


def _primitives(arities: dict[str, int]) -> gp.PrimitiveSet:
    primitives = gp.PrimitiveSet("node", len(LEAVES))
    primitives.renameArguments(**{f"ARG{index}": leaf for index, leaf in enumerate(LEAVES)})
    for name, arity in arities.items():
        primitives.addPrimitive(None, arity, name)
    return primitives


_VARIED = _primitives(ARITIES)
_ALL = _primitives(ARITIES | dict.fromkeys(TAGS, 1))


@dataclass(frozen=True)
class Tree:
    symbols: tuple[str, ...]
    """In prefix order."""

    def __post_init__(self) -> None:
        if not _is_valid(self.symbols):
            raise ValueError("not a recurrent node: it needs h(...) around a tree of projections")

    def __str__(self) -> str:
        return str(_as_gp(self))

    @property
    def projections(self) -> list[str]:
        return [leaf for leaf in PROJECTIONS if leaf in self.symbols]

    @property
    def outputs(self) -> dict[str, Term]:
        """The term under each tag, without the tags in it."""
        return _outputs(self.symbols)


def parse(formula: str) -> Tree:
    """The inverse of `str`. DEAP's own parser would evaluate a name that it does not know."""
    return _normal(Tree(tuple(formula.translate(str.maketrans("(),", "   ")).split())))


def height(term: Term) -> int:
    """A leaf has height 1."""
    return 1 + max(map(height, term[1:]), default=0)


def _term(symbols: Iterator[str]) -> Term:
    name = next(symbols)
    return name, *(_term(symbols) for _ in range(_ALL.mapping[name].arity))


def _flat(term: Term) -> tuple[str, ...]:
    return term[0], *(name for argument in term[1:] for name in _flat(argument))


def _bare(term: Term) -> Term:
    return _bare(term[1]) if term[0] in TAGS else (term[0], *map(_bare, term[1:]))


@lru_cache(maxsize=4096)
def _outputs(symbols: tuple[str, ...]) -> dict[str, Term]:
    places = {tag: symbols.index(tag) for tag in TAGS if tag in symbols}
    return {tag: _bare(_term(iter(symbols[place:]))) for tag, place in places.items()}


def _is_valid(symbols: tuple[str, ...]) -> bool:
    if symbols[:1] != ("h",) or len(symbols) > MAX_SIZE or not set(symbols) <= set(_ALL.mapping):
        return False
    open_slots = 1
    for name in symbols:
        if not open_slots:
            return False
        open_slots += _ALL.mapping[name].arity - 1
    return (
        not open_slots
        and all(symbols.count(tag) <= 1 for tag in TAGS)
        and all(tag in symbols for tag, leaf in MEMORIES.items() if leaf in symbols)
        and any(leaf in symbols for leaf in PROJECTIONS)
        and height(_outputs(symbols)["h"]) <= MAX_HEIGHT
    )


def _shape(term: Term) -> Term:
    return tuple(map(_shape, term[1:]))


def _normal(tree: Tree) -> Tree:
    """Mirror images made equal, and without the tags of memories that nothing reads."""

    def ordered(term: Term) -> Term:
        if term[0] in MEMORIES and MEMORIES[term[0]] not in tree.symbols:
            return ordered(term[1])
        return term[0], *sorted(map(ordered, term[1:]), key=lambda t: (_shape(_bare(t)), t))

    return Tree(_flat(ordered(_term(iter(tree.symbols)))))


def _as_gp(tree: Tree) -> gp.PrimitiveTree:
    return gp.PrimitiveTree(_ALL.mapping[name] for name in tree.symbols)


LSTM = parse(
    "h(mul(sigmoid(b4), tanh(c(add(mul(sigmoid(b2), c_prev), mul(sigmoid(b1), tanh(b3)))))))"
)


def _operator(change: Callable[..., object]) -> Callable[..., Tree]:
    """Turns an edit of DEAP trees, which draws from the global generator, into a pure function."""

    @wraps(change)
    def operator(*arguments: Any) -> Tree:
        *parents, rng = arguments
        outer = random.getstate()
        random.seed(rng.getrandbits(64))
        try:
            for _ in range(TRIES):
                trees = [_as_gp(parent) for parent in parents]
                change(*trees)
                symbols = tuple(getattr(node, "value", node.name) for node in trees[0])
                if _is_valid(symbols) and (child := _normal(Tree(symbols))) != parents[0]:
                    return child
            return parents[0]
        finally:
            random.setstate(outer)

    return operator


def _wrap(tree: gp.PrimitiveTree, *prefix: str) -> None:
    """Make a random subtree the last argument of `prefix`."""
    place = tree.searchSubtree(random.randrange(1, len(tree)))
    tree[place] = [_ALL.mapping[name] for name in prefix] + tree[place]


@_operator
def swap(tree: gp.PrimitiveTree) -> None:
    """Another primitive of the same arity, or another leaf."""
    gp.mutNodeReplacement(tree, _VARIED)


@_operator
def insert(tree: gp.PrimitiveTree) -> None:
    gp.mutInsert(tree, _VARIED)


@_operator
def shrink(tree: gp.PrimitiveTree) -> None:
    gp.mutShrink(tree)


@_operator
def branch(tree: gp.PrimitiveTree) -> None:
    """Add a function of a leaf to a subtree, or gate the subtree by it."""
    unary, binary = ([name for name in ARITIES if ARITIES[name] == arity] for arity in (1, 2))
    _wrap(tree, random.choice(binary), random.choice(unary), random.choice(LEAVES))


@_operator
def remember(tree: gp.PrimitiveTree) -> None:
    """Move a memory's tag, or start to use the memory."""
    tag = random.choice(list(MEMORIES))
    if _ALL.mapping[tag] in tree:
        tree.remove(_ALL.mapping[tag])
    else:
        _wrap(tree, "add", "mul", "sigmoid", random.choice(PROJECTIONS), MEMORIES[tag])
    _wrap(tree, tag)


@_operator
def homologous(tree: gp.PrimitiveTree, other: gp.PrimitiveTree) -> None:
    """One-point crossover within the region where both trees have the same shape."""
    places = []
    pending = [(1, 1)]
    while pending:
        ours, theirs = pending.pop()
        while tree[ours].name in TAGS:
            ours += 1
        while other[theirs].name in TAGS:
            theirs += 1
        places.append((ours, theirs))
        if tree[ours].arity == other[theirs].arity:
            pending += zip(_arguments(tree, ours), _arguments(other, theirs), strict=True)
    ours, theirs = random.choice(places[1:] or places)
    tree[tree.searchSubtree(ours)] = other[other.searchSubtree(theirs)]


def _arguments(tree: gp.PrimitiveTree, index: int) -> Iterator[int]:
    start = index + 1
    for _ in range(tree[index].arity):
        yield start
        start = tree.searchSubtree(start).stop


MUTATIONS = {each.__name__: each for each in (swap, insert, shrink, branch, remember)}


def sample(rng: Random) -> Tree:
    """A few mutations away from the LSTM."""
    tree = LSTM
    for _ in range(rng.randint(1, 3)):
        tree = rng.choice(list(MUTATIONS.values()))(tree, rng)
    return tree


def distance(one: Tree, other: Tree) -> float:
    """From 0 for the same shape to 1 for shapes that share only a root."""

    def shared(a: Term, b: Term) -> Term:
        pairs = zip(a[1:], b[1:], strict=True) if len(a) == len(b) else ()
        return a[0], *(shared(*pair) for pair in pairs)

    a, b = (_normal(tree).outputs["h"] for tree in (one, other))
    halves = []
    for measure in (lambda term: len(_flat(term)), height):
        both = measure(a) + measure(b)
        halves.append((both - 2 * measure(shared(a, b))) / max(both - 2, 1) / 2)
    return sum(halves)


def features(tree: Tree) -> list[float]:
    """How often each kind of node feeds each other kind."""
    counts = dict.fromkeys(product((*TAGS, *ARITIES), (*ARITIES, "b", *MEMORIES.values())), 0.0)
    for place, name in enumerate(tree.symbols):
        for argument in _term(iter(tree.symbols[place:]))[1:]:
            kind = _bare(argument)[0]
            counts[name, "b" if kind in PROJECTIONS else kind] += 1
    return list(counts.values())
