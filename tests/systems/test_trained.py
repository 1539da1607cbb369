"""What amoebanet, codeepneat and multitask have in common, and a whole run of each."""

import json
import math
import pickle
import time
from random import Random
from unittest.mock import Mock

import pytest
import safetensors.torch
import torch

import cenas_pl
from cenas_pl.config.parser import make_config
from cenas_pl.errors import UserError
from cenas_pl.pipeline import stages
from cenas_pl.pipeline.lifetime import start_run
from cenas_pl.pipeline.stages import open_system
from cenas_pl.systems import trained
from evolution.halving import Trial
from evolution.space import Candidate

SYSTEMS = ["amoebanet", "codeepneat", "multitask"]


@pytest.fixture
def keys(photos):
    def keys(system, **more):
        own = {"epochs": 1, "inherited_epochs": 0.5, "images": 32, "size": 8, "width": 4}
        return {
            "target": {"data": ["digits", str(photos)] if system == "multitask" else str(photos)},
            "target.size": 8,
            system: own,
            "search": {"population": 2, "evaluations": 3},
            "finetune": {"epochs": 4, "min_steps": 0, "batch_size": 16, "bf16": False},
            "finetune.finalists": 1,
            "trainer": {"accelerator": "cpu"},
        }, more

    return keys


@pytest.fixture
def opened(keys):
    return lambda system, **more: open_system(make_config([system], *keys(system, **more)))


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_run_learns_within_its_budget_and_its_saved_model_predicts(
    system, keys, photos, tmp_path
):
    budget = {"amoebanet": 30_000, "codeepneat": 3000, "multitask": 3000}[system]
    sections, _ = keys(system)
    sections[system] |= {"width": 12} if system == "multitask" else {}
    sections["finetune"] |= {"min_steps": 25 if system == "amoebanet" else 60}
    run = cenas_pl.train(config=system, out=tmp_path / "run", budget={"params": budget}, **sections)

    result = json.loads((run / "result.json").read_text())
    model = cenas_pl.load(run)
    assert sum(p.numel() for p in model.parameters()) == result["model"]["params"] <= budget
    page = (run / "report.html").read_text()
    assert all(title in page for title in model.network.drawings())
    figures = result["model"]
    if system == "multitask":
        assert result["baseline"]["params"] >= figures["params"] - 1
        run, figures = run / "tasks" / photos.name, figures["tasks"][photos.name]
    assert figures["test_accuracy"] > 0.7
    labels = [prediction.label for prediction in cenas_pl.predict(run, photos / "zero")]
    assert labels.count("zero") > 20


@pytest.mark.parametrize("system", SYSTEMS)
def test_evaluation_depends_on_the_candidate_alone(system, opened):
    space, rng = opened(system).space, Random(0)
    genome = space.sample(rng)
    (parent,) = space.evaluate([Candidate(genome, seed=1)])
    mutant = next(iter(space.mutations.values()))(genome, rng)
    child = Candidate(mutant, seed=2, inherited=(parent.weights,))
    here = space.evaluate([child])
    torch.rand(5)
    assert pickle.loads(pickle.dumps(space)).evaluate([child]) == here


def steps_behind(evaluation):
    pieces = safetensors.torch.load(evaluation.weights)
    return {int(count) for name, count in pieces.items() if name.endswith("batches_tracked")}


def test_a_child_trains_on_from_its_parent_unless_told_not_to(opened):
    def parent_and_child(inherit):
        space = opened("codeepneat", codeepneat={"inherit": inherit}).space
        genome = space.sample(Random(0))
        (parent,) = space.evaluate([Candidate(genome)])
        return parent, *space.evaluate([Candidate(genome, inherited=(parent.weights,))])

    assert list(map(steps_behind, parent_and_child(True))) == [{2}, {3}]
    assert list(map(steps_behind, parent_and_child(False))) == [{2}, {2}]


@pytest.mark.parametrize(("inherit", "steps"), [(True, 4 + 2), (False, 4)])
def test_halving_splits_a_childs_training_and_adds_none(inherit, steps, opened):
    own = {"inherit": inherit, "epochs": 2, "inherited_epochs": 1}
    space = opened("codeepneat", codeepneat=own).space
    genome = space.sample(Random(0))
    (parent,) = space.evaluate([Candidate(genome)])
    trial = Trial(Candidate(genome, inherited=(parent.weights,)))
    for stop in (0.5, 1.0):
        (trial.evaluation,), trial.trained = space.evaluate([trial.until(stop)]), stop
    assert steps_behind(trial.evaluation) == {steps}


@pytest.mark.parametrize("trouble", ["nan", "gpu", "cpu"])
def test_a_candidate_that_diverges_or_runs_out_of_memory_gets_nan(trouble, opened, monkeypatch):
    def fit(job, trainer):
        if trouble == "gpu":
            raise torch.OutOfMemoryError("CUDA out of memory")
        if trouble == "cpu":
            torch.empty(2**60, dtype=torch.uint8)
        job.network.head.bias.data.fill_(torch.nan)

    space = opened("codeepneat").space
    monkeypatch.setattr(trained, "fit_together", lambda tasks, on: fit(tasks[0].job, on))
    (evaluation,) = space.evaluate([Candidate(space.sample(Random(0)))])
    assert math.isnan(evaluation.metrics["fitness"]) and evaluation.weights is None


def test_time_is_kept_for_testing_though_only_the_search_has_trained(opened, tmp_path, monkeypatch):
    system, passed = opened("codeepneat", minutes=1), []
    network = system.network(system.space.sample(Random(0)), None)
    network.register_forward_hook(lambda _, inputs, __: passed.append(len(inputs[0])))
    monkeypatch.setattr(time, "monotonic", lambda: 0.1 * sum(passed))
    with start_run(system, tmp_path, 0.0) as run:
        run.test_examples, before = 100, run.seconds(1)
        run.time_inference(network)
        assert run.seconds(1) == pytest.approx(before - time.monotonic() - 10)


def test_the_budget_gives_the_widest_network_that_fits(opened):
    space = opened("codeepneat", codeepneat={"width": 9}).space
    genome = space.sample(Random(0))
    for width in (2, 5, 9):
        space.budget.macs = space.build(genome, width).cost()["macs"]
        assert space.network(genome).architecture.width == width
        space.budget.macs -= 1
        narrower = space.network(genome)
        assert narrower is None if width == 2 else narrower.architecture.width == width - 1


def test_the_winning_cells_are_scaled_up_only_to_be_trained(opened):
    system = opened("amoebanet", amoebanet={"final_repeats": 2, "final_width": 6})
    genome = system.space.sample(Random(0))
    scaled = system.network(genome, None).architecture
    system.config.finetune.epochs = 0
    kept = system.network(genome, None).architecture
    assert [(each.repeats, each.width) for each in (scaled, kept)] == [(2, 6), (1, 4)]


def test_heads_start_alike_for_classes_of_one_name(opened):
    def heads(**more):
        system = opened("multitask", target={"data": ["digits", "digits"]}, multitask=more)
        network = system.network(system.space.plain.routes, None)
        return [router.head.weight for router in network.routers]

    assert torch.equal(*heads())
    assert not torch.equal(*heads(align_classes=False))


@pytest.mark.parametrize(
    ("system", "mistake", "words"),
    [
        ("amoebanet", {"budget": {"latency_ms": 1}}, "use budget.macs"),
        ("codeepneat", {"budget": {"params": 10}}, "budget.params must be at least"),
        ("multitask", {"budget": {"macs": 10}}, "budget.macs must be at least"),
        ("multitask", {"target": {"data": "digits"}}, "must list 2"),
        ("multitask", {"target": {"test": "digits"}}, "no target.test"),
        ("amoebanet", {"amoebanet": {"width": 0}}, "amoebanet.width"),
    ],
)
def test_mistakes_are_refused_before_training(system, mistake, words, opened):
    with pytest.raises(UserError, match=words):
        opened(system, **mistake)


@pytest.mark.parametrize("system", ["amoebanet", "codeepneat"])
def test_the_time_that_testing_needs_is_known_before_the_search(system, opened, tmp_path):
    system = opened(system, minutes=1)
    with start_run(system, tmp_path, time.monotonic()) as run:
        system.prepare(run)
        assert run.seconds_each > 0


@pytest.mark.parametrize(("share", "seconds"), [(None, 60), (0.25, 25)])
def test_the_search_gets_its_share_of_the_time(share, seconds, opened, tmp_path, monkeypatch):
    system = opened("codeepneat", minutes=5, search_share=share)
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    monkeypatch.setattr(stages, "search", Mock(side_effect=InterruptedError))
    with start_run(system, tmp_path, 0.0) as run, pytest.raises(InterruptedError):
        monkeypatch.setattr(run, "seconds", lambda share: 100 * share)
        stages.evolve(system, run)
    assert stages.search.call_args.kwargs["deadline"] == pytest.approx(seconds)
