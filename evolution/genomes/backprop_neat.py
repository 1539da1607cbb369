"""Backprop NEAT (Ha, 2016): NEAT graphs whose nodes differ in kind. Input -1 is the bias."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Literal, get_args

from . import neat
from .neat import Innovation, NeatGraph

Kind = Literal["sigmoid", "tanh", "relu", "gaussian", "sine", "abs", "square", "add", "mult"]
KINDS: tuple[Kind, ...] = get_args(Kind)
BIAS = -1
NEW_WEIGHT_DEVIATION = 0.25

Topology = NeatGraph[Kind]
Weights = Mapping[Innovation, float]


def add_node(graph: Topology, rng: Random) -> Topology:
    return neat.add_node(graph, rng.choice(KINDS), rng)


def add_unit(graph: Topology, rng: Random) -> Topology:
    """A new node beside an edge, with a bias and one more input, so that it is of use at once."""
    edge = rng.choice(graph.enabled)
    child = neat.split(graph, edge, rng.choice(KINDS))
    for node in set(child.nodes) - set(graph.nodes):
        earlier = graph.input_ids + [other.id for other in graph.nodes if other.id < node.id]
        inputs = [neat.Edge(source, node.id) for source in (BIAS, rng.choice(earlier))]
        child = child.with_genes(edges=[edge, *inputs])
    return child


def change_kind(graph: Topology, rng: Random) -> Topology:
    return neat.change_node(graph, lambda _, rng: rng.choice(KINDS), rng)


MUTATIONS = {
    each.__name__: each
    for each in (add_node, add_unit, neat.add_edge, neat.remove_edge, change_kind)
}


def shrunk(graph: Topology, connections: float) -> Topology:
    """With at most so many connections, which must be no fewer than the outputs."""
    if len(graph.enabled) <= connections:
        return graph
    needed = set()
    for node in graph.output_ids:
        while node >= 0:
            needed.add(neat.Edge(source := min(graph.sources(node)), node))
            node = source
    if len(needed) > connections:
        return shrunk(neat.minimal(graph.inputs, graph.outputs), connections)
    spare = [edge for edge in graph.enabled if edge not in needed]
    dropped = set(Random(0).sample(spare, len(graph.enabled) - int(connections)))
    return neat.pruned(replace(graph, edges=tuple(e for e in graph.edges if e not in dropped)))


def inherit(graph: Topology, parents: Sequence[Weights], rng: Random) -> list[float]:
    """A weight for each enabled edge, from either parent that has one.

    A node that replaces an edge gets 1 on its way in and the edge's weight on its way out.
    """
    known: dict[Innovation, float] = {}
    for parent in parents:
        known |= {key: w for key, w in parent.items() if key not in known or rng.random() < 0.5}
    enabled = [edge.innovation for edge in graph.enabled]
    new = set(enabled) - known.keys()
    for source, target in sorted(known.keys() - set(enabled)):
        for node in graph.nodes:
            if new.issuperset([(source, node.id), (node.id, target)]):
                known[source, node.id], known[node.id, target] = 1.0, known[source, target]
    return [known[key] if key in known else rng.gauss(0, NEW_WEIGHT_DEVIATION) for key in enabled]


def fitness(error: float, connections: int, penalty: float) -> float:
    return -error * (1 + penalty * connections) ** 0.5


def distance(one: Topology, other: Topology) -> float:
    """Ten times the unshared genes over the larger node count."""
    nodes = max(graph.inputs + graph.outputs + len(graph.nodes) for graph in (one, other))
    return 10 * sum(neat.unshared(one, other)) / nodes


def features(graph: Topology) -> list[float]:
    """For each kind, its nodes and the connections into them; and then all connections."""
    kinds = {node.id: node.payload for node in graph.nodes}
    counted = list(kinds.values()), [kinds.get(edge.target) for edge in graph.enabled]
    return [*(each.count(kind) for each in counted for kind in KINDS), len(graph.enabled)]
