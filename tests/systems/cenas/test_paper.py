"""The CENAS paper's method and baselines, on a few handwritten digits."""

import json
import pickle
import time
from dataclasses import replace
from random import Random

import pytest
import torch

from benchmarks import compare
from cenas_pl.config.parser import make_config
from cenas_pl.models.saved import load
from cenas_pl.pipeline.lifetime import start_run
from cenas_pl.pipeline.stages import open_system, run_pipeline
from cenas_pl.systems.cenas.paper import evolved
from cenas_pl.systems.cenas.sources.loading import untrained
from datamodules.images.input import Input
from evolution.engine import search
from evolution.genomes.expansion import Added, Filters
from evolution.settings import SearchSettings
from evolution.space import Candidate, Evaluation

SMALL = {
    "source.data": "digits",
    "source.classes": ["5", "6", "7", "8", "9"],
    "source.learning_rate": 1e-3,
    "source.bf16": False,
    "target.size": 8,
    "finetune.learning_rate": 1e-3,
    "finetune.bf16": False,
    "trainer.accelerator": "cpu",
}


@pytest.fixture
def space_of(photos, tmp_path_factory):
    def space_of(*methods, **settings):
        files = ["paper/mnist_usps", *(f"paper/{method}" for method in methods)]
        own = {"target.data": photos, "target.per_class": 20, "source.epochs": 1}
        system = open_system(make_config(files, SMALL, own, settings))
        with start_run(system, tmp_path_factory.mktemp("run"), time.monotonic()) as run:
            return system.prepare(run).space

    return space_of


@torch.no_grad()
def class_mean(network, images):
    x, y = images.take(torch.arange(len(images)))
    right = (network(x).argmax(1) == y).tolist()
    classes = [[r for r, label in zip(right, y, strict=True) if label == c] for c in y.unique()]
    return round(sum(sum(each) / len(each) for each in classes) / len(classes), 12)


def test_only_a_search_for_a_front_minds_cost():
    for name in ("paper/cifar_stl", "cifar_stl", "amoebanet"):
        assert make_config([name]).search.objectives == ["fitness"]
    assert make_config(["photos"]).search.objectives == ["fitness", "min:macs"]


def test_cifarnet_is_the_papers_and_starts_as_in_keras():
    network = untrained("cifarnet", list("0123456789"), Input(32, 32), seed=0).network
    assert network.cost()["params"] == 579_402
    layers = [*(unit.conv for unit in network.units.values() if unit.conv), network.head]
    for layer, fans in zip(layers, [25 * 35, 25 * 96, 4096 + 128, 128 + 10], strict=True):
        assert layer.weight.abs().max().item() == pytest.approx((6 / fans) ** 0.5, rel=0.01)
        assert not layer.bias.any()


@torch.no_grad()
def test_the_seed_is_the_source_under_the_softmax_mapping(space_of):
    with torch.enable_grad():
        space = space_of()
    source, (x, y) = space.sources["cifarnet"].network, space.probe.take(torch.arange(60))
    alphas = torch.stack([source(x[y == label]).softmax(1).mean(0) for label in range(3)])
    ours = space.network(space.seeds()[0])(x)
    torch.testing.assert_close(ours, source(x) @ alphas.T, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("chain", [True, False])
def test_the_fast_search_ends_as_a_plain_one_does(space_of, monkeypatch, chain):
    monkeypatch.setattr(evolved, "batch_size", lambda *_: 16)
    monkeypatch.setattr(evolved, "is_chain", lambda _: chain)
    space, settings = space_of(), SearchSettings("paper", 10, generations=8 if chain else 2)
    space.probe = space.probe.subset(range(7, 60))  # The classes are now of unequal size.
    exact, bounds = {}, []

    def plainly(candidates):
        exact.update(
            {c.genome: class_mean(space.network(c.genome), space.probe) for c in candidates}
        )
        return [Evaluation({"fitness": exact[c.genome]}) for c in candidates]

    def quickly(candidates):
        evaluations = space.evaluate(candidates)
        for candidate, evaluation in zip(candidates, evaluations, strict=True):
            if (fitness := evaluation.metrics["fitness"]) != exact[candidate.genome]:
                bounds.append(exact[candidate.genome] < fitness < candidate.cutoff)
        return evaluations

    plain, fast = (search(space, settings, seed=0, evaluate=e) for e in (plainly, quickly))
    assert [r.genome for r in fast.population] == [r.genome for r in plain.population]
    assert bounds and all(bounds)
    [best] = pickle.loads(pickle.dumps(space)).evaluate([Candidate(fast.best[0].genome)])
    assert best.metrics == fast.best[0].metrics


def test_nas_t_passes_on_what_training_taught(space_of):
    space = space_of("nas_t", expansion={"candidate_epochs": 5})
    assert list(space.mutations) == ["add_layer", "delete_layer", "add_filters", "delete_filters"]
    genome = replace(space.seeds()[0], added=(Added(3, 3, Filters(64)),))
    [parent] = space.evaluate([Candidate(genome)])
    trained = space.network(genome, parent.weights)
    assert class_mean(trained, space.probe) == pytest.approx(parent.metrics["fitness"])
    assert parent.metrics["fitness"] > class_mean(space.network(genome), space.probe)

    child = space.mutations["add_filters"](genome, Random(0))
    child = replace(child, added=(Added(0, 5, Filters(64)), *child.added))
    x, _ = space.probe.take(torch.arange(10))
    torch.testing.assert_close(space.network(child, parent.weights)(x), trained(x))


def test_nas_takes_nothing_from_source_or_parents(space_of):
    spaces = [
        space_of("nas", expansion={"candidate_epochs": 2}, source={"epochs": n}) for n in (0, 1)
    ]
    genome = spaces[0].seeds()[0]
    [other] = spaces[0].evaluate([Candidate(genome, seed=1)])
    [alone] = spaces[0].evaluate([Candidate(genome, seed=2)])
    [heir] = spaces[1].evaluate([Candidate(genome, seed=2, inherited=(other.weights,))])
    assert heir.weights == alone.weights != other.weights


def test_nas_t_delivers_its_fittest_candidate_as_it_was_trained(photos, tmp_path):
    settings = {"target.data": photos, "source.epochs": 1, "expansion.candidate_epochs": 2}
    settings |= {"search.population": 2, "search.generations": 1, "finetune.keep": 1}
    config = make_config(["paper/mnist_usps", "paper/nas_t"], SMALL, settings, {"out": tmp_path})
    folder = run_pipeline(config, time.monotonic())
    best = json.loads((folder / "result.json").read_bytes())["search"]["best_fitness"]
    assert class_mean(load(folder), open_system(config).data.train) == pytest.approx(best)


def test_scaling_lowers_budgets_and_raises_none():
    nas = compare.scaled(make_config(["paper/mnist_usps", "paper/nas"]), 0.2)
    assert (nas.source.epochs, nas.expansion.candidate_epochs, nas.finetune.epochs) == (0, 6, 0)
    assert (nas.search.generations, nas.target.per_class) == (20, 1200)
    least = compare.scaled(make_config(["paper/mnist_usps"]), 0.001)
    assert (least.finetune.epochs, least.search.generations, least.target.per_class) == (2, 10, 200)


def test_compare_runs_the_papers_method_once_and_reports_its_best(
    photos, tmp_path, monkeypatch, capsys
):
    settings = SMALL | {"target.data": photos, "search.generations": 1, "search.population": 3}
    options = [f"--{key}={value}" for key, value in (settings | {"finetune.keep": 2}).items()]
    own = ["--out", str(tmp_path), "--scale", "0.02", "--seeds", "1", "--tasks", "mnist_usps"]
    monkeypatch.setattr("sys.argv", ["compare", "data", *own, "--arms", "cenas", *options])
    compare.main()
    printed = capsys.readouterr().out
    assert "Scale 0.02" in printed and "89.94, 579k" in printed

    [path] = tmp_path.glob("runs/*/result.json")
    result, cell = json.loads(path.read_bytes()), json.loads(printed.splitlines()[-1])["arms"]
    first, second = (model["test_accuracy"] for model in result["front"])
    assert cell["cenas"]["mnist_usps"]["test_accuracy"] == pytest.approx((first + second) / 2)
    assert result["search"]["evaluations"] == 6 and result["baseline"]["test_accuracy"] > 0.5

    compare.main()
    assert capsys.readouterr().out == printed
