"""A run that is stopped at any moment, and started again, ends as an unbroken one does."""

import csv
import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
import torch

from cenas_pl import cli
from cenas_pl.pipeline import stages as pipeline
from cenas_pl.running import run, state
from cenas_pl.training import optimization
from evolution.journal import Journal
from tests.evolution.toy_spaces import untimed

pytestmark = [
    pytest.mark.skipif(torch.cuda.is_available(), reason="autograd's GPU threads cannot be forked"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]

FORK = multiprocessing.get_context("fork")
EVERY_STAGE = [
    *("--source.epochs=1", "--finetune.epochs=4", "--search.evaluations=8"),
    *("--finetune.finalists=3", "--finetune.keep=2", "--finetune.trial=0.5"),
    *("--distill.teacher=baseline", "--distill.views=200", "--target.size=8"),
]


def command(arguments, folder):
    return ["train", *map(str, arguments), f"--out={folder}/run", f"--cache_dir={folder}/cache"]


def in_child(arguments, prepare):
    """The command's exit status, in a fork of this process, which has done the imports."""

    def sitting():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        prepare()
        cli.main(arguments)

    child = FORK.Process(target=sitting)
    child.start()
    child.join()
    return child.exitcode


def watch_writes(patch, notice):
    """Checkpoint after every block, and call `notice` with each file that is being written."""
    rename, append = Path.replace, Journal.append

    def renaming(partial, path):
        if path.name != state.FILE:
            notice(path)
        return rename(partial, path)

    def appending(journal, lines):
        notice(journal.path)
        append(journal, lines)

    patch.setattr(optimization, "CHECKPOINT_SECONDS", 0)
    patch.setattr(Path, "replace", renaming)
    patch.setattr(Journal, "append", appending)


def run_unbroken(arguments, folder):
    """Returns the stage of each of its writes."""
    stages = []

    def notice(path):
        trains = path.parent.name in ("checkpoints", "sources")
        searches = path.name == "journal.jsonl" or path.parent.name == "weights"
        stages.append(path.name.split("-")[0] if trains else "search" if searches else "files")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(signal, "signal", lambda *_: None)
        watch_writes(patch, notice)
        cli.main(command(arguments, folder))
    return stages


def run_killed(arguments, folder, stages, kills, seed=0):
    """Each sitting gets a signal during or soon after a random write. Stages get equal shares."""
    rng, sizes, written = random.Random(seed), Counter(stages), FORK.RawValue("i")
    moments = rng.choices(range(len(stages)), [1 / sizes[stage] for stage in stages], k=kills)
    ends = {signal.SIGKILL: -9, signal.SIGTERM: 143, signal.SIGINT: 130}
    for moment in sorted(moments):
        number = rng.choice([signal.SIGKILL, *ends])
        timer = threading.Timer(rng.choice([0, rng.random() / 50]), signal.raise_signal, [number])

        def notice(path, moment=moment, timer=timer):
            written.value += 1
            last = path.name == "result.json"
            if (last or written.value > moment) and timer.ident is None:
                timer.start()
            if timer.ident and (last or not timer.interval):
                timer.join()

        def prepare(notice=notice):
            watch_writes(pytest.MonkeyPatch(), notice)

        assert in_child(command(arguments, folder), prepare) == ends[number]
        assert not (folder / "run/result.json").exists()
        assert number == signal.SIGKILL or not list(folder.rglob("*partial"))
    assert in_child(command(arguments, folder), lambda: None) == 0


def require_same(folder, other):
    def files(root):
        found = [p for p in root.rglob("*") if p.is_file() and p.parent.name != "weights"]
        return {path.relative_to(root): untimed(path) for path in found}

    ours, theirs = files(folder / "run"), files(other / "run")
    assert ours.keys() == theirs.keys()
    assert {Path("model.safetensors"), Path("model.json"), Path("journal.jsonl")} <= ours.keys()
    timed_or_placed = ("result.json", "report.html", "config.yaml", "data.json", "curves.csv")
    assert [p for p in ours if ours[p] != theirs[p] and p.name not in timed_or_placed] == []
    assert not list(folder.rglob("*partial"))
    steps, unbroken = loss_steps(folder), loss_steps(other)
    assert all(found == sorted(set(found)) for found in steps.values())
    assert {s: found[-1] for s, found in steps.items() if s != "source"} == {
        s: found[-1] for s, found in unbroken.items() if s != "source"
    }


def loss_steps(folder):
    steps = {}
    for row in csv.DictReader((folder / "run/curves.csv").read_text().splitlines()):
        if row["metric"] == "loss":
            steps.setdefault(row["stage"], []).append(int(row["step"]))
    return steps


def result(folder):
    return json.loads((folder / "run/result.json").read_text())


@pytest.fixture(scope="module")
def arguments(photos, tiny_config):
    return [photos, "--config", tiny_config, *EVERY_STAGE]


@pytest.fixture(scope="module")
def unbroken(arguments, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, run_unbroken(arguments, folder)


@pytest.fixture
def trained_source(unbroken, tmp_path):
    shutil.copytree(unbroken[0] / "cache", tmp_path / "cache")


def interrupt(*_, **__):
    raise KeyboardInterrupt


def test_twenty_kills_change_nothing(arguments, unbroken, tmp_path):
    folder, stages = unbroken
    assert {"baseline", "search", "round", "winner", "files"} < set(stages)
    run_killed(arguments, tmp_path, stages, kills=20)
    require_same(tmp_path, folder)


def test_a_full_disk_is_one_line_and_the_run_carries_on(
    arguments, unbroken, trained_source, tmp_path, capfd
):
    def files_stop_at(size):
        return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    assert in_child(command(arguments, tmp_path), files_stop_at(20_000)) == 2
    last = capfd.readouterr().err.splitlines()[-1]
    assert last.startswith("cenas: ") and "make room" in last and str(tmp_path) in last
    assert "partial" not in last
    assert not list(tmp_path.rglob("*partial"))
    assert in_child(command(arguments, tmp_path), lambda: None) == 0
    require_same(tmp_path, unbroken[0])


def test_a_machine_that_sees_the_source_otherwise_carries_on_the_same_search(
    arguments, unbroken, trained_source, tmp_path, cenas, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "finetune", interrupt)
        assert cenas(*command(arguments, tmp_path)).status == 130
    monkeypatch.setattr("cenas_pl.systems.cenas.sources.pool.ORDERING_IMAGES", 5)
    assert cenas(*command(arguments, tmp_path)).status == 0
    require_same(tmp_path, unbroken[0])


def test_runs_at_the_same_time_train_their_source_once(arguments, tmp_path):
    trainings = FORK.Value("i")

    def sitting(name):
        def count(tasks, options, fit=run.fit_together):
            with trainings.get_lock():
                trainings.value += 1
            fit(tasks, options)

        run.fit_together, pipeline.evolve = count, interrupt
        alone = ["--finetune.baseline=false", "--distill.teacher=null", f"--out={tmp_path / name}"]
        untaught = [word for word in arguments if "distill" not in str(word)]
        cli.main([*command(untaught, tmp_path), *alone])

    children = [FORK.Process(target=sitting, args=[name]) for name in "ab"]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [130, 130]
    assert trainings.value == 1


def test_sigterm_is_no_success_from_python_either(photos, tiny_config, tmp_path):
    import cenas_pl

    def sitting():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        optimization.Optimization._set_rate = lambda *_: os.kill(os.getpid(), signal.SIGTERM)
        cenas_pl.train(photos, config=tiny_config, out=tmp_path / "run", cache_dir=tmp_path)

    child = FORK.Process(target=sitting)
    child.start()
    child.join()
    assert child.exitcode == 143


@pytest.fixture
def clock(monkeypatch):
    """Time passes only when a test says so: by a second for each journal entry and each step."""
    now = [0.0]

    def taking_a_second(function):
        def slow(*arguments):
            now[0] += 1
            return function(*arguments)

        return slow

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(Journal, "append", taking_a_second(Journal.append))
    monkeypatch.setattr(
        optimization.Optimization, "_update", taking_a_second(optimization.Optimization._update)
    )
    return now


def test_minutes_and_seconds_span_the_sittings(arguments, tmp_path, cenas, clock, monkeypatch):
    endless = ["--source.epochs=1000", "--finetune.epochs=1000", "--search.evaluations=1000"]
    alone = ["--finetune.finalists=1", "--finetune.keep=1"]
    limited = command([*arguments, *endless, *alone, "--minutes=3.5"], tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "finetune", interrupt)
        assert cenas(*limited).status == 130
    journal = (tmp_path / "run/journal.jsonl").read_text()
    clock[0] += 10_000
    assert cenas(*limited).status == 0

    figures = result(tmp_path)
    assert figures["seconds"] == clock[0] - 10_000
    assert 150 < figures["seconds"] <= 210
    assert (tmp_path / "run/journal.jsonl").read_text() == journal
    assert figures["search"]["seconds"] >= figures["search"]["evaluations"] / 3 > 1
    assert figures["model"]["test_accuracy"] > 0.8


def test_a_run_with_no_time_at_all_still_ends_with_a_usable_model(
    photos, tiny_config, finished_run, tmp_path, cenas, clock
):
    hurried = [photos, "--config", tiny_config, "--source.model", finished_run]
    hurried += ["--finetune.epochs=1000", "--minutes=0.01"]
    assert cenas(*command(hurried, tmp_path)).status == 0
    assert clock[0] < 70
    assert result(tmp_path)["model"]["test_accuracy"] > 0.8
