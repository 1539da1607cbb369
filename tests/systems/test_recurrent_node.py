"""Evolved recurrent nodes, against PyTorch's LSTM."""

import json
import math
import pickle
import random
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch
from torch import nn

import cenas_pl
from cenas_pl.config.parser import make_config
from cenas_pl.errors import UserError
from cenas_pl.models.base import Network
from cenas_pl.systems.recurrent_node.cells import Cells
from cenas_pl.systems.recurrent_node.curves import CurvePredictor
from cenas_pl.systems.recurrent_node.network import (
    ParallelLayers,
    RecurrentLayer,
    RecurrentNetwork,
    surprise,
)
from cenas_pl.systems.recurrent_node.system import RecurrentNodes
from evolution.genomes import recurrent_node as trees
from evolution.genomes import recurrent_operators as operators
from evolution.genomes.recurrent_node import LSTM, SEEDS, parse
from evolution.space import Candidate

TINY = {
    "recurrent_node": {
        "units": 12,
        "proxy_units": 6,
        "proxy_batches": 8,
        "curves": 6,
        "window": 4,
        "playoff": 2,
        "rates": [0.001, 0.1],
    },
    "search": {"population": 3, "generations": 1},
    "finetune": {"epochs": 0.01, "min_steps": 40, "finalists": 1, "learning_rate": 0.5},
    "wandb": {"mode": "disabled"},
}


EVERYTHING = parse("h(mul(sin(d(add(x, tanh(d_prev)))), complement(relu(mul(b2, sigmoid(b2))))))")


def lineage(rng, steps):
    found = [LSTM]
    for _ in range(steps):
        found.append(rng.choice(list(operators.MUTATIONS.values()))(found[-1], rng))
        found.append(operators.homologous(found[-1], rng.choice(found), rng))
    return found


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text("abcdefg" * 100)
    return str(tmp_path / "text.txt")


def system(text, **keys):
    return RecurrentNodes(make_config(["recurrent_node"], TINY, {"target.data": text} | keys))


def test_the_lstm_tree_matches_pytorchs_cell():
    torch.manual_seed(0)
    cell, network = nn.LSTMCell(5, 7), RecurrentNetwork(RecurrentLayer(LSTM, 7, 5, music=True))
    network.from_input.data[0], network.from_output.data[0] = cell.weight_ih, cell.weight_hh
    network.bias.data[:] = cell.bias_ih + cell.bias_hh
    inputs, state, expected = torch.randn(9, 3, 5), None, []
    for step in inputs:
        state = cell(step, state)
        expected.append(state[0])
    found = network.states(inputs.permute(2, 0, 1)[None])[0][0].permute(1, 2, 0)
    torch.testing.assert_close(found, torch.stack(expected), atol=1e-6, rtol=0)


def test_the_gru_tree_matches_pytorchs_cell():
    torch.manual_seed(0)
    cell, network = (
        nn.GRUCell(5, 7, bias=False),
        RecurrentNetwork(RecurrentLayer(SEEDS["gru"], 7, 5, True)),
    )
    network.from_input.data[0, :21] = cell.weight_ih
    network.from_output.data[0, :14], network.from_output.data[0, 21:] = cell.weight_hh.split(14)
    inputs, expected = torch.randn(9, 3, 5), [None]
    for step in inputs:
        expected.append(cell(step, expected[-1]))
    found = network.states(inputs.permute(2, 0, 1)[None])[0][0].permute(1, 2, 0)
    torch.testing.assert_close(found, torch.stack(expected[1:]), atol=1e-6, rtol=0)


def test_steps_that_change_nothing_are_dropped():
    padded = parse("h(complement(complement(relu(sigmoid(c(b1))))))")
    assert str(padded) == "h(sigmoid(b1))"


def test_a_mutation_never_only_renames_a_projection():
    for seed in range(100):
        child = operators.swap(LSTM, Random(seed))
        assert len(child.projections) != 4 or child.projections == LSTM.projections
        assert child != LSTM


def test_crossover_joins_two_changes_though_one_reorders_the_arguments():
    one = parse("h(mul(sigmoid(add(b1, mul(b1, x))), tanh(relu(b2))))")
    other = parse("h(mul(sigmoid(b1), tanh(sin(b2))))")
    both = parse("h(mul(sigmoid(add(b1, mul(b1, x))), tanh(sin(b2))))")
    children = {operators.homologous(one, other, Random(seed)) for seed in range(20)}
    assert both in children and all(child.projections == ["b1", "b2"] for child in children)


def test_mirror_images_are_one_tree():
    one = parse("h(mul(tanh(b1), c(add(c_prev, mul(b2, b3)))))")
    mirrored = trees.Tree(("h", "mul", "c", "add", "mul", "b3", "b2", "c_prev", "tanh", "b1"))
    assert trees.distance(one, mirrored) == 0
    assert parse(str(mirrored)) == one


def test_distance_follows_its_formula():
    small, large = parse("h(add(b1, tanh(b2)))"), parse("h(add(b1, tanh(add(b2, b3))))")
    assert trees.distance(small, large) == pytest.approx((10 - 8) / 8 / 2 + (7 - 6) / 5 / 2)
    assert trees.distance(parse("h(b1)"), parse("h(b2)")) == 0


@pytest.mark.parametrize("seed", range(4))
def test_variation_keeps_arity_tags_and_height_and_is_pure(seed):
    before = random.getstate()
    found = lineage(Random(seed), 40)
    assert random.getstate() == before
    random.random()
    assert found == lineage(Random(seed), 40)
    assert len(set(found)) > 30
    for tree in found:
        depths, deepest = [0], 0
        for name in tree.symbols:
            depth = depths.pop() + (name not in "hcd")
            depths += [depth] * (1 if name in "hcd" else trees.ARITIES.get(name, 0))
            deepest = max(deepest, depth)
        assert not depths and deepest <= 15
        assert all(tree.symbols.count(tag) == (f"{tag}_prev" in tree.symbols) for tag in "cd")
        assert trees.distance(tree, LSTM) == trees.distance(LSTM, tree) <= 1
        assert len(trees.features(tree)) == len(trees.features(LSTM))


@pytest.mark.parametrize("bad", ["b1", "h(add(b1))", "h(b1) b2", "h(add(b1, c_prev))", "h(exit())"])
def test_a_malformed_tree_is_refused(bad):
    with pytest.raises(ValueError, match="not a recurrent node"):
        parse(bad)


@pytest.mark.parametrize("music", [False, True])
def test_layers_side_by_side_compute_what_each_does_alone(music):
    torch.manual_seed(0)
    found = [parse("h(b5)"), EVERYTHING, *lineage(Random(1), 12)[::3]]
    assert {"d", "x", "complement"} <= {name for tree in found for name in tree.symbols}
    layers = [RecurrentLayer(tree, 4 + index % 2, 6, music) for index, tree in enumerate(found)]
    steps = torch.rand(2, 5, 6) < 0.5 if music else torch.randint(6, (2, 5))

    def logits(group, units):
        network = ParallelLayers(group, units)
        network.reset(0, torch.zeros(6))
        return network(steps)

    alone = [logits([layer], layer.units) for layer in layers]
    torch.testing.assert_close(logits(layers, 8), torch.cat(alone))


def test_the_gpu_kernels_give_pytorchs_values_and_gradients(monkeypatch):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    monkeypatch.setenv("TRITON_INTERPRET", str(int(device == "cpu")))
    pytest.importorskip("triton")
    cells = Cells([parse("h(b1)"), parse("h(mul(b1, b1))"), EVERYTHING, LSTM], 4).to(device)
    torch.manual_seed(0)
    leaves = torch.randn(4 * 7, 20, 15, device=device, requires_grad=True)
    results = cells.fused(leaves), cells.staged(leaves)
    torch.testing.assert_close(*results)
    weights = torch.randn_like(results[0])
    torch.testing.assert_close(*(torch.autograd.grad(each, leaves, weights) for each in results))


@pytest.mark.parametrize("music", [False, True])
def test_costs_are_those_of_the_built_network(music):
    for tree in [EVERYTHING, *lineage(Random(2), 6)[::4]]:
        layer = RecurrentLayer(tree, 5, 9, music)
        assert layer.cost() == Network.cost(RecurrentNetwork(layer))


def test_surprise_is_the_negative_log_likelihood():
    logits = torch.randn(2, 3, 4, generator=torch.manual_seed(0))
    keys, tokens = logits.flip(0) > 0, logits.flip(0).argmax(2)
    bernoulli = torch.distributions.Bernoulli(logits=logits).log_prob(keys.float()).sum(2)
    categorical = torch.distributions.Categorical(logits=logits).log_prob(tokens)
    torch.testing.assert_close(surprise(logits, keys), -bernoulli)
    torch.testing.assert_close(surprise(logits, tokens), -categorical)


def test_no_node_has_more_parameters_than_the_lstm_or_exceeds_the_budget(text):
    nodes = system(text, **{"budget.macs": 700})
    most = nodes.network(LSTM).cost()["params"]
    for tree in lineage(Random(3), 10)[::2]:
        cost = nodes.network(tree).cost()
        assert cost["params"] <= most and cost["macs"] <= 700
    for key in ("budget.params", "budget.latency_ms"):
        with pytest.raises(UserError, match="budget"):
            system(text, **{key: 3})


def test_a_dropped_projection_buys_units(text):
    nodes = system(text)
    # 12 units with four projections and 8 tokens have 1,304 parameters. 13 with three have 1,165.
    assert nodes.network(LSTM).cost()["params"] == 1304
    assert nodes.network(SEEDS["coupled_lstm"]).units == 13


def test_scoring_in_pieces_carries_the_state_on(text):
    nodes = system(text)
    network, steps = nodes.network(EVERYTHING), nodes.data.validation.steps[None]
    nodes.job(network, final=False)
    assert steps.shape[1] > 48
    expected = surprise(network.eval()(steps[:, :-1]), steps[:, 1:])[0]
    torch.testing.assert_close(-nodes.validate(network), expected)


def test_a_candidate_scores_the_same_alone_in_company_and_after_pickling(text):
    space = system(text, **{"finetune.bf16": False}).space
    candidates = [Candidate(space.sample(Random(seed))) for seed in range(4)]
    alone = pickle.loads(pickle.dumps(space)).evaluate(candidates[1:2])[0]
    assert alone.metrics == pytest.approx(space.evaluate(candidates)[1].metrics, rel=1e-3)


def test_the_predictor_sees_a_slow_starter_overtake():
    rng = np.random.default_rng(0)
    ends, gaps = rng.uniform(4, 4.2, 80), rng.uniform(0.2, 1, 80)
    starts = np.stack([ends + 2 * gaps, ends + gaps, np.full(80, 4)], 1)
    ends[0] = np.nan
    predictor, new = CurvePredictor.fit(starts, ends), np.array([[5.2, 4.6, 4], [4.8, 4.5, 4]])
    assert predictor(new) == pytest.approx([4.0, 4.2], abs=0.07)
    assert CurvePredictor.fit(starts[:6], ends[:6]) is None


def test_a_stopped_candidate_follows_the_start_of_its_whole_curve(text):
    space, nodes = system(text, **{"finetune.bf16": False}).space, list(SEEDS.values())
    whole = space.curves(nodes, to_the_end=True)
    assert space.curves(nodes, to_the_end=False) == pytest.approx(whole[:, :-1])
    unstopped = replace(space, stop_at=None).evaluate([Candidate(node) for node in nodes])
    assert [-each.metrics["fitness"] for each in unstopped] == pytest.approx(whole[:, -1], rel=1e-4)


def test_a_run_on_text_gives_a_model_that_continues_it(text, tmp_path):
    run = cenas_pl.train(text, config="recurrent_node", out=tmp_path / "run", **TINY)
    result, model = json.loads((run / "result.json").read_text()), cenas_pl.load(run)
    assert max(result[name]["test_perplexity"] for name in ("model", "baseline")) < 2
    # The rates given are 0.0005 and 0.05, and the LSTM goes past the better one.
    assert result["model"]["learning_rate"] >= 0.05 < result["baseline"]["learning_rate"]
    logits = model(torch.tensor([[model.classes.index(letter) for letter in "abcde"]]))
    assert "".join(model.classes[index] for index in logits[0].argmax(1)) == "bcdef"


def test_music_is_scored_on_each_step_of_each_piece_once(tmp_path):
    pieces = [[[60, 64], [], [62]] * 40] * 3
    parts = {"train": [[[70]] * 30], "valid": pieces, "test": pieces}
    (tmp_path / "music.json").write_text(json.dumps(parts))
    nodes = system(str(tmp_path / "music.json"))
    network = nodes.network(LSTM)
    network.prior.data.fill_(-2)
    assert len(nodes.validate(network)) == 360
    expected = 88 * math.log1p(math.exp(-2)) + 2  # One key a step, on average.
    assert nodes.test(network)["test_loss"] == pytest.approx(expected, rel=1e-5)
