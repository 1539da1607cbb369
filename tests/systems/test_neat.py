"""NEAT graphs, speciation and the speciated algorithms."""

import json
from dataclasses import dataclass
from random import Random

import pytest
from scipy.stats import rankdata

from evolution.algorithms.speciation import by_medoids, by_threshold, mean_ranks, quotas
from evolution.engine import search
from evolution.genomes import neat
from evolution.settings import SearchSettings
from evolution.space import Evaluation, Space


def grown(rng, steps=25):
    graph = neat.minimal(3, 2)
    for _ in range(steps):
        change = rng.choice([neat.add_edge, neat.remove_edge, None, None])
        graph = change(graph, rng) if change else neat.add_node(graph, rng.randrange(100), rng)
    return graph


def innovations(edges):
    return {edge.innovation for edge in edges}


def gap(a, b):
    return abs(a - b)


@pytest.mark.parametrize("seed", range(20))
def test_operators_give_acyclic_graphs_with_no_loose_ends(seed):
    rng = Random(seed)
    a, b = grown(rng), grown(rng)
    assert a == grown(Random(seed))
    for graph in (a, neat.union(a, b, rng), neat.crossover(a, b, rng)):
        assert all(edge.source < edge.target for edge in graph.edges)
        assert all(map(graph.sources, [node.id for node in graph.nodes] + graph.output_ids))
        assert {node.id for node in graph.nodes} <= {edge.source for edge in graph.enabled}


@pytest.mark.parametrize("seed", range(10))
def test_union_has_the_innovations_of_both_parents(seed):
    rng = Random(seed)
    a, b = grown(rng), grown(rng)
    child = neat.union(a, b, rng)
    assert innovations(child.edges) == innovations(a.edges + b.edges)
    assert innovations(child.enabled) == innovations(a.enabled + b.enabled)
    assert neat.crossover(a, b, rng).edges == a.edges
    assert neat.distance(a, b) == neat.distance(b, a) > neat.distance(a, a) == 0


def test_the_same_split_is_the_same_innovation_and_takes_either_payload():
    start = neat.minimal()
    a, b = (neat.split(start, start.edges[0], payload) for payload in "ab")
    assert a.edges == b.edges
    assert {neat.crossover(a, b, Random(seed)).nodes[0].payload for seed in range(9)} == set("ab")
    assert len(neat.split(a, start.edges[0], "c").nodes) == 2


def test_species_follow_the_clusters():
    points = [0, 50, 1, 100, 51, 2, 101]
    clusters = [[0, 1, 2], [50, 51], [100, 101]]
    assert list(by_threshold(points, gap, 5).values()) == clusters
    assert list(by_threshold(points, gap, 5, {7: 99, 3: 500})) == [7, 8, 9]
    assert all(sorted(by_medoids(points, gap, 3, Random(seed))) == clusters for seed in range(5))
    assert by_medoids([4, 4, 4], gap, 3, Random(0)) == [[4, 4, 4]]


def test_quotas_sum_to_the_total_and_keep_the_proportions():
    rng = Random(0)
    for total in range(40):
        shares = [rng.random() for _ in range(rng.randint(1, 8))]
        counts = quotas(shares, total)
        assert sum(counts) == total
        assert counts == pytest.approx([total * s / sum(shares) for s in shares], abs=1)
    ranks = rankdata([1, 2, 2, 5, 0])
    assert mean_ranks([[1, 2], [2, 5, 0]]) == [ranks[:2].mean(), ranks[2:].mean()]


@dataclass(frozen=True)
class Place:
    at: float


class Line(Space):
    genome_type = Place
    mutations = {"step": lambda p, rng: Place(p.at + rng.uniform(-1, 1))}  # noqa: RUF012

    def __init__(self, slope):
        self.slope = slope

    def sample(self, rng):
        return Place(rng.uniform(-0.1, 0.1))

    def distance(self, one, other):
        return gap(one.at, other.at)

    def evaluate(self, candidates):
        return [Evaluation({"fitness": self.slope * each.genome.at}) for each in candidates]


@pytest.mark.parametrize("algorithm", ["k_medoids", "stagnation"])
def test_speciated_algorithms_climb(algorithm):
    outcome = search(Line(1), SearchSettings(algorithm, population=20, generations=15), seed=0)
    assert outcome.best[0].genome.at > 7


def test_children_avoid_a_species_once_it_is_archived(tmp_path):
    def near_the_start(patience):
        options = {"threshold": 0.5, "patience": patience, "species": 1}
        settings = SearchSettings("stagnation", population=40, generations=3, options=options)
        folder = tmp_path / str(patience)
        folder.mkdir()
        search(Line(0), settings, seed=0, folder=folder)
        lines = (folder / "journal.jsonl").read_text().splitlines()
        return sum(abs(json.loads(line)["genome"]["at"]) < 0.4 for line in lines[-40:])

    assert near_the_start(patience=1) <= 1 < 6 < near_the_start(patience=9)
