"""NEAT graphs, whatever their nodes hold.

Innovation numbers come from structure, not from a counter. An edge's is its two ends. A node's is
drawn, by a hash, from between the ends of the edge that it split. Edges only run from lower numbers
to higher, so the numbers are also a topological order and no mutation or crossover makes a cycle.
"""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from random import Random
from typing import Generic, TypeVar

P = TypeVar("P")

OUTPUT = 2**52
"""The first output's number. Inputs count down from -1, and hidden nodes lie between."""

Innovation = tuple[int, int]


@dataclass(frozen=True)
class Node(Generic[P]):
    id: int
    payload: P


@dataclass(frozen=True)
class Edge:
    source: int
    target: int
    enabled: bool = True

    @property
    def innovation(self) -> Innovation:
        return self.source, self.target


@dataclass(frozen=True)
class NeatGraph(Generic[P]):
    """`nodes` are the hidden ones. Both they and `edges` are sorted by innovation number."""

    inputs: int
    outputs: int
    nodes: tuple[Node[P], ...]
    edges: tuple[Edge, ...]

    @property
    def input_ids(self) -> list[int]:
        return [-1 - index for index in range(self.inputs)]

    @property
    def output_ids(self) -> list[int]:
        return [OUTPUT + index for index in range(self.outputs)]

    @property
    def enabled(self) -> list[Edge]:
        return [edge for edge in self.edges if edge.enabled]

    def sources(self, target: int) -> list[int]:
        return [edge.source for edge in self.enabled if edge.target == target]

    def with_genes(
        self, nodes: Iterable[Node[P]] = (), edges: Iterable[Edge] = ()
    ) -> "NeatGraph[P]":
        """These genes added, each in place of any that has its innovation number."""
        by_id = {node.id: node for node in (*self.nodes, *nodes)}
        by_ends = {edge.innovation: edge for edge in (*self.edges, *edges)}
        return replace(
            self,
            nodes=tuple(by_id[key] for key in sorted(by_id)),
            edges=tuple(by_ends[key] for key in sorted(by_ends)),
        )


def minimal(inputs: int = 1, outputs: int = 1) -> NeatGraph:
    """Every input joined to every output."""
    empty: NeatGraph = NeatGraph(inputs, outputs, (), ())
    return empty.with_genes(edges=[Edge(s, t) for s in empty.input_ids for t in empty.output_ids])


def split(graph: NeatGraph[P], edge: Edge, payload: P) -> NeatGraph[P]:
    """A new node in the middle of `edge`, which is disabled."""
    low, high = max(edge.source, 0), min(edge.target, OUTPUT)
    taken = {low, *(node.id for node in graph.nodes)}
    for attempt in range(len(taken)):
        digest = hashlib.blake2b(repr((*edge.innovation, attempt)).encode(), digest_size=8)
        new = low + (high - low) // 4 + int(digest.hexdigest(), 16) % max(1, (high - low) // 2)
        if new not in taken:
            edges = [replace(edge, enabled=False), Edge(edge.source, new), Edge(new, edge.target)]
            return graph.with_genes([Node(new, payload)], edges)
    return graph


def add_node(graph: NeatGraph[P], payload: P, rng: Random) -> NeatGraph[P]:
    return split(graph, rng.choice(graph.enabled), payload)


def add_edge(graph: NeatGraph[P], rng: Random) -> NeatGraph[P]:
    """Join two nodes that were not joined, or enable their edge again."""
    hidden = [node.id for node in graph.nodes]
    joined = {edge.innovation for edge in graph.enabled}
    free = [
        (source, target)
        for source in graph.input_ids + hidden
        for target in hidden + graph.output_ids
        if source < target and (source, target) not in joined
    ]
    return graph.with_genes(edges=[Edge(*rng.choice(free))]) if free else graph


def remove_edge(graph: NeatGraph[P], rng: Random) -> NeatGraph[P]:
    """Drop an edge and whatever it leaves dangling, unless an output would lose its last input."""
    dropped = rng.choice(graph.enabled)
    child = pruned(replace(graph, edges=tuple(e for e in graph.edges if e != dropped)))
    return child if all(map(child.sources, child.output_ids)) else graph


def change_node(graph: NeatGraph[P], change: Callable[[P, Random], P], rng: Random) -> NeatGraph[P]:
    """Apply `change` to one node's payload."""
    if not graph.nodes:
        return graph
    node = rng.choice(graph.nodes)
    return graph.with_genes([Node(node.id, change(node.payload, rng))])


def pruned(graph: NeatGraph[P]) -> NeatGraph[P]:
    """Without the nodes that lie on no enabled path from an input to an output."""
    fed, read = set(graph.input_ids), set(graph.output_ids)
    for edge in graph.enabled:
        if edge.source in fed:
            fed.add(edge.target)
    for edge in reversed(graph.enabled):
        if edge.target in read:
            read.add(edge.source)
    nodes = tuple(node for node in graph.nodes if node.id in fed and node.id in read)
    kept = {*graph.input_ids, *graph.output_ids, *(node.id for node in nodes)}
    edges = tuple(edge for edge in graph.edges if kept.issuperset(edge.innovation))
    return replace(graph, nodes=nodes, edges=edges)


def crossover(fitter: NeatGraph[P], other: NeatGraph[P], rng: Random) -> NeatGraph[P]:
    """The fitter parent's structure. A node that both have comes from either."""
    own = {node.id for node in fitter.nodes}
    return fitter.with_genes([n for n in other.nodes if n.id in own and rng.random() < 0.5])


def union(fitter: NeatGraph[P], other: NeatGraph[P], rng: Random) -> NeatGraph[P]:
    """The genes of both parents. An edge is enabled if it is in either."""
    aligned = crossover(fitter, other, rng)
    return other.with_genes(aligned.nodes, [*aligned.edges, *other.enabled])


def unshared(a: NeatGraph[P], b: NeatGraph[P]) -> tuple[int, int]:
    """Excess edges, by which one graph outnumbers the other, and the other unshared ones."""
    ours, theirs = ({edge.innovation for edge in graph.edges} for graph in (a, b))
    excess = abs(len(ours) - len(theirs))
    return excess, len(ours ^ theirs) - excess


def distance(a: NeatGraph[P], b: NeatGraph[P]) -> float:
    """Weighted unshared edges over the larger edge count."""
    excess, disjoint = unshared(a, b)
    return (5 * excess + 3 * disjoint) / max(len(a.edges), len(b.edges))
