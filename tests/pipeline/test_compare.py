"""`cenas compare`: its grid, its files, and carrying on after a kill."""

import csv
import json
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import pytest

import cenas_pl
from cenas_pl.config.grid import read_vary
from cenas_pl.config.parser import make_config
from cenas_pl.running.tracking import PRIVATE
from cenas_pl.running.wandb_session import wandb_group
from evolution import SearchError, journal

ROOT = Path(__file__).parents[2]
PROGRAM = [sys.executable, "-c", "from cenas_pl.cli import main; main()"]
ODD = "=1+1<script>"
ALGORITHMS = "--vary=search.algorithm=random,aging"


@pytest.fixture
def table(tmp_path):
    """The arguments for a table of 1,024 rows, with two columns of scores."""
    rows = [
        ("".join(map(str, genes)), sum(genes) + n / 2048, -n, 1 + sum(genes[:3]))
        for n, genes in enumerate(product(range(4), repeat=5))
    ]
    with (tmp_path / "table.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("arch", "score", ODD, "params"), *rows])
    options = ["--table.column=score", "--search.evaluations=24", "--search.population=6"]
    return ["compare", str(tmp_path / "table.csv"), "--config=table", *options]


def rows_of(folder):
    with (folder / "runs.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def untimed(folder):
    return [row | {"seconds": None} for row in rows_of(folder)]


def test_each_row_is_the_run_that_train_makes(cenas, table, tmp_path):
    grid = [ALGORITHMS, "--vary", "search.population=4,20", "--seeds=2", "--seed=7", "--jobs=1"]
    ended = cenas(*table, *grid, "--out", tmp_path / "out")
    assert (ended.status, ended.out) == (0, f"{tmp_path / 'out'}\n")
    assert ended.err.count("first population") == 1 and "aging uses 20 of the 24" in ended.err
    rows = rows_of(tmp_path / "out")
    assert [(r["search.algorithm"], r["search.population"], r["seed"]) for r in rows] == list(
        product(["random", "aging"], ["4", "20"], "78")
    )
    alone = ["--search.algorithm=aging", "--search.population=4", "--seed=8"]
    assert cenas("train", *table[1:], *alone, "--out", tmp_path / "one").status == 0
    result = json.loads((tmp_path / "one/result.json").read_text())
    assert float(rows[5]["best_fitness"]) == result["search"]["best_fitness"]
    assert rows[5]["architecture"] == result["model"]["architecture"]
    assert "Nothing separates them" in (tmp_path / "out/report.html").read_text()


def test_a_killed_comparison_resumes_to_the_same_rows(cenas, table, tmp_path):
    command = [*table, "--vary=search.algorithm=surrogate,aging", "--seeds=5"]
    process = subprocess.Popen(
        [*PROGRAM, *command, "--jobs=2", "--out", tmp_path / "killed"], cwd=ROOT
    )
    while not list(tmp_path.glob("killed/runs/*/result.json")) and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert not (tmp_path / "killed/runs.csv").exists()
    for name in ("whole", "killed"):
        assert cenas(*command, "--jobs=1", "--out", tmp_path / name).status == 0
    assert untimed(tmp_path / "killed") == untimed(tmp_path / "whole")


def test_runs_on_ray_give_the_same_rows(cenas, table, tmp_path, monkeypatch):
    pytest.importorskip("ray")
    command = [*table, ALGORITHMS, "--seeds=2"]
    # Short, since Ray's sockets go inside it.
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        monkeypatch.setenv("RAY_TMPDIR", scratch)
        monkeypatch.setenv("PYTHONPATH", str(ROOT))
        on_ray = [*PROGRAM, *command, "--ray.address=local", "--out", tmp_path / "ray"]
        subprocess.run(on_ray, cwd=ROOT, check=True)
    cenas(*command, "--jobs=1", "--out", tmp_path / "here")
    assert untimed(tmp_path / "ray") == untimed(tmp_path / "here")


def test_a_grid_can_grow_but_not_change(cenas, table, tmp_path):
    command = [*table, "--jobs=1", "--out", tmp_path / "out"]
    cenas(*command, "--vary=search.algorithm=aging", "--seeds=1")
    (first,) = rows_of(tmp_path / "out")
    cenas(*command, ALGORITHMS, "--seeds=2")
    rows = rows_of(tmp_path / "out")
    assert len(rows) == 4 and first in rows
    assert cenas(*command, ALGORITHMS, "--search.evaluations=30").refused("other settings")
    assert cenas(*command, "--vary=search.batch=1,2").refused("other settings")
    assert cenas(*table, "--out", tmp_path).refused("holds other files")
    assert rows_of(tmp_path / "out") == rows


def test_values_stay_text_and_tasks_stay_apart(cenas, table, tmp_path):
    grid = [ALGORITHMS, f"--vary=table.column=score,{ODD}", "--seeds=2", "--jobs=1"]
    assert cenas(*table, *grid, "--out", tmp_path / "out").status == 0
    rows, page = rows_of(tmp_path / "out"), (tmp_path / "out/report.html").read_text()
    assert {row["table.column"] for row in rows} == {"score", f"'{ODD}"}
    assert all(float(row["best_fitness"]) <= 0 for row in rows if row["table.column"] != "score")
    assert "<script" not in page and "=1+1&lt;script&gt;" in page
    assert page.count("Paired differences") == 2


def test_hypervolumes_share_one_reference(cenas, table, tmp_path):
    grid = [ALGORITHMS, "--search.objectives=[fitness, min:params]", "--seeds=2", "--jobs=1"]
    cenas(*table, *grid, "--out", tmp_path / "out")
    rows = rows_of(tmp_path / "out")
    runs = [
        [each.metrics for each in journal.read(tmp_path / "out" / row["folder"] / "journal.jsonl")]
        for row in rows
    ]
    worst = min(each["fitness"] for run in runs for each in run)
    largest = int(max(each["params"] for run in runs for each in run))
    for row, run in zip(rows, runs, strict=True):
        heights = (
            max((each["fitness"] - worst for each in run if each["params"] <= size), default=0)
            for size in range(largest)
        )
        assert float(row["hypervolume"]) == pytest.approx(sum(heights))


def failing(population, toolbox):
    raise SearchError("it cannot go on")


def test_a_failed_run_is_named_and_the_others_are_kept(cenas, table, tmp_path):
    name = "tests.pipeline.test_compare.failing"
    grid = [f"--vary=search.algorithm={name},aging", "--seeds=2", "--jobs=1"]
    ended = cenas(*table, *grid, "--out", tmp_path / "out")
    assert ended.status == 2 and "2 of 4 runs failed" in ended.err and "cannot go on" in ended.err
    assert [row["search.algorithm"] for row in rows_of(tmp_path / "out")] == ["aging"] * 2
    assert "seed 1 failed: it cannot go on" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--vary=search.algorithm", "KEY=A,B,C"),
        ("--vary=search.algoritm=a,b", "did you mean search.algorithm"),
        ("--vary=search.algorithm=aging,ageing", "'ageing' is unknown"),
        ("--vary=search.algorithm=aging,", "empty value"),
        ("--vary=search.algorithm=aging,aging", "listed twice"),
        ("--vary=table.column=score,scor", "column 'scor'"),
        ("--vary=seed=1,2", "--seeds"),
        ("--seeds=0", "at least 1"),
        ("--seeds=1000000", "the limit"),
        ("--jobs=0", "at least 1"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(cenas, table, tmp_path, option, words):
    assert cenas(*table, option, "--out", tmp_path / "out").refused(words)
    assert not (tmp_path / "out").exists()


def test_a_list_is_one_value():
    assert read_vary(["a=[x, y],[x], {k: 1, l: 2}"]) == {"a": ["[x, y]", "[x]", "{k: 1, l: 2}"]}


def test_trained_runs_from_python_share_their_source(photos, tiny_config, tmp_path):
    folder = cenas_pl.compare(
        photos,
        config=tiny_config,
        vary={"search.algorithm": ["random", "greedy"]},
        seeds=1,
        jobs=1,
        search={"evaluations": 2},
        finetune={"epochs": 1, "baseline": False},
        cache_dir=tmp_path / "cache",
        out=tmp_path / "out",
    )
    for row in rows_of(folder):
        model = json.loads((folder / row["folder"] / "result.json").read_text())["model"]
        assert float(row["test_accuracy"]) == model["test_accuracy"] and row["evaluations"] == "2"
        assert int(row["params"]) == cenas_pl.load(folder / row["folder"]).network.cost()["params"]
    assert len(list(tmp_path.glob("cache/sources/*.safetensors"))) == 1
    assert "Paired differences in test accuracy" in (folder / "report.html").read_text()


def test_wandb_runs_join_the_group_only_within_it(tmp_path, monkeypatch):
    import wandb

    def group():
        with wandb.init(mode="offline", dir=tmp_path, settings=wandb.Settings(**PRIVATE)) as run:
            return run.group

    monkeypatch.setenv("WANDB_MODE", "offline")
    try:
        with wandb_group(make_config([]), "mine"):
            assert group() == "mine"
        assert not group()
    finally:
        wandb.teardown()
