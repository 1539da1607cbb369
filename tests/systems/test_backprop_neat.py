"""Backprop NEAT, against plain Python arithmetic."""

import json
import math
import pickle
from random import Random

import pytest
import torch
from sklearn.datasets import load_iris

import cenas_pl
from cenas_pl.config.parser import make_config
from cenas_pl.errors import UserError
from cenas_pl.systems.backprop_neat.network import Population
from cenas_pl.systems.backprop_neat.system import BackpropNeat
from evolution.genomes import backprop_neat as genes
from evolution.genomes import neat
from evolution.space import Candidate

FUNCTIONS = {
    "sigmoid": lambda z: (1 + math.tanh(z / 2)) / 2,
    "tanh": math.tanh,
    "relu": lambda z: max(z, 0),
    "gaussian": lambda z: math.exp(-z * z / 2),
    "sine": math.sin,
    "abs": abs,
    "square": lambda z: z * z,
    "add": lambda z: z,
}
TINY = {
    "search": {"population": 12, "generations": 2},
    "backprop_neat": {"batches": 25},
    "finetune": {"epochs": 1, "min_steps": 60},
    "wandb": {"mode": "disabled"},
}


def grown(rng, outputs=1):
    graph = neat.minimal(3, outputs)
    for _ in range(20):
        graph = rng.choice(list(genes.MUTATIONS.values()))(graph, rng)
    return graph


def random_weights(graph, rng):
    return {edge.innovation: rng.uniform(-1, 1) for edge in graph.enabled}


def by_hand(graph, weights, point):
    kinds = {node.id: node.payload for node in graph.nodes}

    def value(node):
        if node < 0:
            return [1.0, *point][-1 - node]
        terms = [weights[source, node] * value(source) for source in graph.sources(node)]
        kind = kinds.get(node, "add")
        return math.prod(terms) if kind == "mult" else FUNCTIONS[kind](sum(terms))

    return [value(node) for node in graph.output_ids]


def system(**keys):
    return BackpropNeat(make_config(["backprop_neat"], TINY, keys))


def test_fitness_pays_for_connections():
    assert genes.fitness(0.5, 3, penalty=0.03) == pytest.approx(-0.522015, abs=1e-6)


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_population_computes_what_each_graph_does(outputs):
    rng = Random(outputs)
    graphs = [grown(rng, outputs) for _ in range(20)]
    graphs += [neat.union(*rng.sample(graphs, 2), rng) for _ in range(5)]
    assert {node.payload for graph in graphs for node in graph.nodes} == set(genes.KINDS)
    weights = [random_weights(graph, rng) for graph in graphs]
    population = Population(graphs)
    population.weight.data = torch.tensor([[w] for own in weights for w in own.values()])
    points = [[0.3, -1.2], [0.0, 0.7]]
    expected = [[by_hand(*pair, p) for pair in zip(graphs, weights, strict=True)] for p in points]
    found = population(torch.tensor(points))[..., -outputs:]
    torch.testing.assert_close(found, torch.tensor(expected))


@pytest.mark.parametrize("seed", range(10))
def test_splitting_an_edge_with_an_add_node_keeps_the_outputs(seed):
    rng = Random(seed)
    parent = grown(rng)
    weights = random_weights(parent, rng)
    child = neat.split(parent, rng.choice(parent.enabled), "add")
    keys = [edge.innovation for edge in child.enabled]
    inherited = dict(zip(keys, genes.inherit(child, [weights], rng), strict=True))
    assert len(child.nodes) == len(parent.nodes) + 1
    assert by_hand(child, inherited, [1, -2]) == pytest.approx(by_hand(parent, weights, [1, -2]))


@pytest.mark.parametrize("limit", [3, 4, 7, 15])
def test_any_graph_can_be_shrunk_to_a_budget(limit):
    for seed in range(10):
        graph = genes.shrunk(grown(Random(seed), outputs=3), limit)
        assert len(graph.enabled) <= limit
        assert all(map(graph.sources, graph.output_ids))


def test_a_candidate_trains_the_same_alone_in_company_and_after_pickling():
    space = system(**{"target.data": "xor"}).space
    candidates = [Candidate(space.sample(Random(seed)), seed) for seed in range(5)]
    together = space.evaluate(candidates)
    alone = pickle.loads(pickle.dumps(space)).evaluate(candidates[3:4])[0]
    assert alone.metrics == pytest.approx(together[3].metrics, rel=1e-3)


@pytest.mark.parametrize("key", ["budget.latency_ms", "budget.params"])
def test_a_budget_that_cannot_be_met_is_refused(key):
    with pytest.raises(UserError, match="budget"):
        system(**{key: 0.5})


def test_apples_gpus_which_lack_float64_are_passed_over(monkeypatch):
    monkeypatch.setattr(
        "cenas_pl.systems.backprop_neat.system.device_of", lambda _: torch.device("mps")
    )
    assert system().space.trainer["accelerator"] == "cpu"


def test_a_run_learns_xor_and_draws_its_boundary(tmp_path):
    run = cenas_pl.train("xor", config="backprop_neat", out=tmp_path / "run", **TINY)
    result = json.loads((run / "result.json").read_text())
    assert result["model"]["test_accuracy"] > 0.85 > 0.7 > result["baseline"]["test_accuracy"]
    corners = torch.tensor([[3.0, 3], [-3, -3], [3, -3], [-3, 3]])
    assert cenas_pl.load(run)(corners).argmax(1).tolist() == [1, 1, 0, 0]
    assert "Decision boundary" in (run / "report.html").read_text()


def test_a_model_of_a_table_keeps_its_budget_and_takes_raw_values(tmp_path):
    iris = load_iris()
    points, names = 1000 + iris.data / 100, iris.target_names[iris.target].tolist()
    rows = [",".join(map(str, [*point, name])) for point, name in zip(points, names, strict=True)]
    (tmp_path / "iris.csv").write_text("\n".join(["a,b,c,d,species", *rows]))
    options = {"out": tmp_path / "run", "budget": {"params": 9}, **TINY}
    model = cenas_pl.load(cenas_pl.train(tmp_path / "iris.csv", config="backprop_neat", **options))
    assert model.preprocessing["columns"] == list("abcd")
    assert ">class setosa<" in (tmp_path / "run/report.html").read_text()
    assert sum(parameter.numel() for parameter in model.parameters()) <= 9
    guesses = [model.classes[index] for index in model(torch.tensor(points)).argmax(1)]
    assert sum(map(str.__eq__, guesses, names)) > 130
