"""Variation of recurrent nodes, by editing `deap.gp` trees."""

import random
from collections import Counter
from collections.abc import Callable, Iterator
from functools import wraps
from random import Random
from typing import Any

from deap import gp

from .recurrent_node import (
    ARITIES,
    LEAVES,
    MEMORIES,
    PLAIN_LEAVES,
    PROJECTIONS,
    SEEDS,
    TAGS,
    Tree,
    is_valid,
    normal,
)

TRIES = 30


def _primitives(arities: dict[str, int]) -> gp.PrimitiveSet:
    primitives = gp.PrimitiveSet("node", len(LEAVES))
    primitives.renameArguments(**{f"ARG{index}": leaf for index, leaf in enumerate(LEAVES)})
    for name, arity in arities.items():
        primitives.addPrimitive(None, arity, name)
    return primitives


_VARIED = _primitives(ARITIES)
_NODES = _primitives(ARITIES | dict.fromkeys(TAGS, 1)).mapping


def _operator(change: Callable[..., object]) -> Callable[..., Tree]:
    """Turns an edit of DEAP trees, which draws from the global generator, into a pure function."""

    @wraps(change)
    def operator(*arguments: Any) -> Tree:
        *parents, rng = arguments
        outer = random.getstate()
        random.seed(rng.getrandbits(64))
        try:
            for _ in range(TRIES):
                trees = [gp.PrimitiveTree(map(_NODES.get, each.symbols)) for each in parents]
                change(*trees)
                symbols = _renamed(_names(trees[0]), parents[0])
                if is_valid(symbols) and (child := normal(Tree(symbols))) != parents[0]:
                    return child
            return parents[0]
        finally:
            random.setstate(outer)

    return operator


def _names(nodes: list[Any]) -> list[str]:
    return [getattr(node, "value", node.name) for node in nodes]


def _renamed(names: list[str], parent: Tree) -> tuple[str, ...]:
    """New projections take freed names first, so that a mere renaming is no new tree."""
    old = parent.projections
    free = [leaf for leaf in dict.fromkeys([*old, *PROJECTIONS]) if leaf not in {*old} & {*names}]
    new = [leaf for leaf in dict.fromkeys(names) if leaf in PROJECTIONS and leaf not in old]
    renaming = dict(zip(new, free, strict=False))
    return tuple(renaming.get(name, name) for name in names)


def _place(tree: gp.PrimitiveTree, *names: str) -> int:
    """A random node below the root: one of these `names`, if the tree has any."""
    named = [place for place, name in enumerate(_names(tree)) if name in names]
    return random.choice(named or range(1, len(tree)))


def _subtree(tree: gp.PrimitiveTree, place: int) -> list[str]:
    """A copy, so without tags."""
    return [name for name in _names(tree[tree.searchSubtree(place)]) if name not in TAGS]


def _replace(tree: gp.PrimitiveTree, place: int, *names: str) -> None:
    tree[tree.searchSubtree(place)] = [_NODES[name] for name in names]


def _wrap(tree: gp.PrimitiveTree, place: int, *prefix: str) -> None:
    """Make the subtree at `place` the last argument of `prefix`."""
    _replace(tree, place, *prefix, *_names(tree[tree.searchSubtree(place)]))


def _leaf() -> str:
    return random.choice(random.choice([PROJECTIONS, PLAIN_LEAVES]))


def _function(arity: int) -> str:
    return random.choice([name for name in ARITIES if ARITIES[name] == arity])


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
    """Join a subtree with a function of a leaf. Half of the time it is the whole output."""
    place = random.choice([1, _place(tree)])
    _wrap(tree, place, _function(2), _function(1), _leaf())


@_operator
def gate(tree: gp.PrimitiveTree) -> None:
    _wrap(tree, _place(tree), "mul", "sigmoid", _leaf())


@_operator
def peephole(tree: gp.PrimitiveTree) -> None:
    """Let a projection see a memory, or the input itself."""
    _wrap(tree, _place(tree, *PROJECTIONS), _function(2), random.choice(PLAIN_LEAVES))


@_operator
def modulate(tree: gp.PrimitiveTree) -> None:
    """Add to a projection the product of one and the input or a memory."""
    factors = random.choice(["x", *PLAIN_LEAVES]), *_subtree(tree, _place(tree, *PROJECTIONS))
    _wrap(tree, _place(tree, *PROJECTIONS), "add", "mul", *factors)


@_operator
def couple(tree: gp.PrimitiveTree) -> None:
    """Replace a gate by another or by its complement, which may free a projection."""
    sign = random.choice([(), ("complement",)])
    _replace(tree, _place(tree, "sigmoid"), *sign, *_subtree(tree, _place(tree, "sigmoid")))


@_operator
def reuse(tree: gp.PrimitiveTree) -> None:
    """Join a subtree with a value that the tree has already, at no cost in parameters."""
    _wrap(tree, _place(tree), _function(2), *_subtree(tree, _place(tree)))


@_operator
def remember(tree: gp.PrimitiveTree) -> None:
    """Move a memory's tag, or join a subtree with a new memory: the fading sum of a leaf."""
    tag = random.choice(list(MEMORIES))
    if _NODES[tag] in tree:
        tree.remove(_NODES[tag])
        _wrap(tree, _place(tree), tag)
    else:
        fading = tag, "add", "mul", "sigmoid", _leaf(), MEMORIES[tag], _leaf()
        _wrap(tree, _place(tree), _function(2), *fading)


@_operator
def homologous(tree: gp.PrimitiveTree, other: gp.PrimitiveTree) -> None:
    """One-point crossover within the region where both trees have the same shape."""

    def likeness(pairs: list[tuple[int, int]]) -> int:
        """Both functions of two arguments commute, so the closer match decides their order."""
        common = (Counter(_subtree(tree, i)) & Counter(_subtree(other, j)) for i, j in pairs)
        return sum(each.total() for each in common)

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
            own, others = list(_arguments(tree, ours)), list(_arguments(other, theirs))
            pairings = [list(zip(own, order, strict=True)) for order in (others, others[::-1])]
            pending += max(pairings, key=likeness)
    ours, theirs = random.choice(places[1:] or places)
    tree[tree.searchSubtree(ours)] = other[other.searchSubtree(theirs)]


def _arguments(tree: gp.PrimitiveTree, index: int) -> Iterator[int]:
    start = index + 1
    for _ in range(tree[index].arity):
        yield start
        start = tree.searchSubtree(start).stop


MUTATIONS = {
    each.__name__: each
    for each in (swap, insert, shrink, branch, gate, peephole, modulate, couple, reuse, remember)
}


def sample(rng: Random) -> Tree:
    """One or two mutations away from a textbook cell."""
    tree = rng.choice(list(SEEDS.values()))
    for _ in range(rng.randint(1, 2)):
        tree = rng.choice(list(MUTATIONS.values()))(tree, rng)
    return tree
