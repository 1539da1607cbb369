"""Real DDP, with two CPU processes."""

import json
import signal
import subprocess
from contextlib import closing
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from torch import nn

import cenas_pl
from cenas_pl.config import Recipe
from cenas_pl.config.parser import make_config
from cenas_pl.parallel.ranks import Ranks
from cenas_pl.pipeline import lifetime
from cenas_pl.pipeline.stages import open_system
from cenas_pl.running.tracking import Tracker
from cenas_pl.training import Job, fit
from cenas_pl.training.callbacks import observing
from cenas_pl.training.checkpoints import checkpoint
from cenas_pl.training.task import Task
from datamodules.examples import Tensors

TWO = {"accelerator": "cpu", "devices": 2, "strategy": "ddp"}


@pytest.fixture(scope="module")
def ranks():
    """Shared, since starting them takes longer than all the training. The last test ends them."""
    with closing(Ranks(TWO, 2)) as ranks:
        yield ranks


def job(batch_size):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
    network.unused = nn.Parameter(torch.ones(2, 2))
    examples = Tensors(torch.randn(30, 4), torch.randint(3, [30]))
    return Job(network, examples, Recipe(epochs=20, batch_size=batch_size, bf16=False))


@pytest.mark.parametrize("batch_size", [6, 5])
def test_two_ranks_learn_what_one_process_does(ranks, batch_size, tmp_path):
    alone, losses, shared_losses = job(batch_size), {}, {}
    shared = replace(deepcopy(alone), checkpoint=tmp_path / "checkpoint")
    fit(alone, report=losses.__setitem__)
    ranks.fit(Task.resumed(shared, shared_losses.__setitem__))

    def mean(losses):
        spans = zip([0, *losses], losses, strict=False)
        return sum((stop - start) * losses[stop] for start, stop in spans) / max(losses)

    torch.testing.assert_close(shared.network.state_dict(), alone.network.state_dict())
    assert not torch.equal(shared.network[0].weight, job(batch_size).network[0].weight)
    assert torch.equal(shared.network.unused, torch.ones(2, 2))
    assert max(shared_losses) == alone.steps
    assert mean(shared_losses) == pytest.approx(mean(losses), rel=1e-4)
    assert not Task.resumed(shared).pending


def test_ranks_carry_on_from_a_checkpoint(ranks, tmp_path, monkeypatch):
    alone, kept = replace(job(6), checkpoint=tmp_path / "checkpoint"), []
    monkeypatch.setattr("cenas_pl.training.optimization.CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(
        "cenas_pl.training.optimization.checkpoint",
        lambda *a: kept.append(checkpoint(*a)) or kept[-1],
    )
    fit(alone)
    alone.checkpoint.write_bytes(kept[7])
    task = Task.resumed(replace(job(6), checkpoint=alone.checkpoint))
    assert task.pending and task.progress.optimizer
    ranks.fit(task)
    torch.testing.assert_close(task.job.network.state_dict(), alone.network.state_dict())


def test_ranks_build_the_configs_callbacks_and_send_back_what_they_log():
    logged, alone, shared = [], job(6), job(6)
    fit(alone)
    monitor = {"class_path": "LearningRateMonitor", "init_args": {"logging_interval": "step"}}
    with (
        closing(Ranks(TWO | {"callbacks": monitor}, 2)) as ranks,
        observing(log=lambda *row: logged.append(row)),
    ):
        ranks.fit(Task.resumed(shared))
    torch.testing.assert_close(shared.network.state_dict(), alone.network.state_dict())
    assert [step for _, step, _ in logged] == [49, 99]
    assert logged[0][2]["lr-AdamW/pg1"] == pytest.approx(4e-3 * 0.505 / 0.9)


def test_ranks_agree_on_when_time_is_up(ranks):
    endless = job(6)
    task = Task.resumed(replace(endless, share=1e6, seconds=0.2))
    ranks.fit(task)
    assert task.progress.finished and task.progress.step < task.job.steps


def test_a_run_trains_on_both_ranks_and_searches_once(
    ranks, photos, tiny_config, tmp_path, monkeypatch
):
    trained, logged, fit_on_ranks = [], [], ranks.fit
    monkeypatch.setattr(lifetime, "Ranks", lambda options, count: count == 2 and ranks)
    monkeypatch.setattr(ranks, "close", lambda: None)
    monkeypatch.setattr(ranks, "fit", lambda task: trained.append(fit_on_ranks(task)))
    monkeypatch.setattr(Tracker, "log", lambda self, stage, *_: logged.append((self, stage)))
    settings = {"trainer": TWO, "out": tmp_path / "run", "cache_dir": tmp_path / "cache"}
    settings |= {"finetune": {"epochs": 1, "batch_size": 15}, "source": {"epochs": 1}}
    folder = cenas_pl.train(photos, config=tiny_config, **settings)

    assert len(trained) == 3
    assert len({tracker for tracker, _ in logged}) == 1
    assert {stage for _, stage in logged} == {"source", "baseline", "search", "winner"}
    assert len((folder / "journal.jsonl").read_text().splitlines()) == 4

    model, test = (
        cenas_pl.load(folder),
        open_system(make_config([folder / "config.yaml"])).data.test,
    )
    images, labels = test.resized(model.network.input).take(torch.arange(len(test)))
    predicted = model.network(images).argmax(1)
    figures = json.loads((folder / "result.json").read_text())["model"]
    assert figures["test_accuracy"] == pytest.approx(accuracy_score(labels, predicted))
    assert figures["test_class_mean_accuracy"] == pytest.approx(
        balanced_accuracy_score(labels, predicted)
    )


@pytest.mark.parametrize(
    "option, words",
    [
        ("--trainer.num_nodes=2", "ray.address"),
        ("--trainer.strategy=fsdp", "strategy"),
        ("--trainer.max_epochs=3", "max_epochs"),
    ],
)
def test_other_ways_to_split_are_refused(cenas, photos, tiny_config, tmp_path, option, words):
    ended = cenas("train", photos, "--config", tiny_config, "--out", tmp_path / "run", option)
    assert ended.refused(words) and not (tmp_path / "run").exists()


def test_a_dead_rank_is_one_line_and_a_dead_parent_leaves_no_rank(ranks):
    first, second = ranks.processes
    endless = replace(job(6), share=1e6)

    def freeze_then_kill(*_):
        first.send_signal(signal.SIGSTOP)
        second.kill()

    with pytest.raises(cenas_pl.UserError, match="rank 1 ended with status -9"):
        ranks.fit(Task.resumed(endless, freeze_then_kill))
    first.send_signal(signal.SIGCONT)
    with pytest.raises(subprocess.TimeoutExpired):
        first.wait(0.2)
    ranks.pipes[0].close()  # All that a rank sees of its parent's death.
    assert first.wait(60) == 1
