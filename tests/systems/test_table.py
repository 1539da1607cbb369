"""The system `table`: reading architectures, searching them, and what the run says."""

import gzip
import json
import subprocess
import sys
from itertools import product
from pathlib import Path
from random import Random

import pytest

import cenas_pl
from cenas_pl.systems.table.space import Rows
from datamodules import DataError
from datamodules.tables.architectures import read_architectures
from evolution import journal

ARCHS = ["".join(genes) for genes in product("012", repeat=3)]
ROWS = [(arch, 50.5 + int(arch, 3) * 7 % 27, 10 + sum(map(int, arch))) for arch in ARCHS]
CLEAN = "arch,score,params\n" + "".join(f"{a},{score},{size}\n" for a, score, size in ROWS)


def read(tmp_path, content, name="table.csv", genes=()):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    found = read_architectures(str(tmp_path / name), genes, ["score"])
    return dict(zip(found.genes, found.values["score"], strict=True))


def train(tmp_path, column="score", **keys):
    (tmp_path / "table.csv").write_text(CLEAN)
    keys = {"table": {"column": column}, "out": tmp_path / "run"} | keys
    folder = cenas_pl.train(tmp_path / "table.csv", config="table", **keys)
    return json.loads((folder / "result.json").read_text())


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeffScores of 2025\r\n\r\n" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN + CLEAN + "333,,1\n444,NaN,1\n",
        "Architecture,score\n" + "".join(f"{int(a)},{score}\n" for a, score, _ in ROWS[::-1]),
        "arch,score\n" + "".join(f"|{'|'.join(a)}|,{score}\n" for a, score, _ in ROWS),
    ],
    ids=["clean", "titled", "european", "repeated and unscored", "no leading zeros", "words"],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    expected = [(tuple(arch), score) for arch, score, _ in ROWS]
    assert list(read(tmp_path, content).items()) == expected
    assert list(read(tmp_path, gzip.compress(content.encode()), "t.csv.gz").items()) == expected


def test_genes_can_have_columns_of_their_own(tmp_path):
    found = read(tmp_path, "op,width,score\nconv,16,1\npool,32,2\n", genes=["op", "width"])
    assert found == {("conv", "16"): 1, ("pool", "32"): 2}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("arch,accuracy\n01,1\n", "one column 'score', and has arch, accuracy"),
        ("net,score\n01,1\n", "table.genes"),
        ("arch,score\n01,1\n01,2\n", "lines 2 and 3"),
        ("arch,score\n01,1\n02,high\n", "line 3 has 'high'"),
        ("arch,score\n01,1\n,2\n", "line 3 has no architecture"),
        ("arch,score\n1.2E+15,1\n", "saved as a number"),
        ("arch,score\n01,\n", "no row has a value"),
        ("", "needs a header"),
    ],
)
def test_a_table_that_cannot_be_searched_is_refused(tmp_path, content, words):
    with pytest.raises(DataError, match=words):
        read(tmp_path, content)


def test_operators_stay_within_a_table_that_has_gaps():
    rng = Random(0)
    genomes = sorted(map(tuple, rng.sample(ARCHS, 9)))
    space = Rows(genomes, {})
    for genes in genomes:
        assert {space.change_gene(genes, rng) for _ in range(30)} <= {*genomes} - {genes}
    for genes in map(tuple, ARCHS):
        nearest = min(space.share_different(genes, each) for each in genomes)
        assert space.repair(genes) in genomes
        assert space.share_different(genes, space.repair(genes)) == nearest


@pytest.mark.parametrize(("column", "best"), [("score", max), ("min:score", min)])
def test_a_search_finds_the_best_row_within_the_budget(tmp_path, column, best):
    result = train(tmp_path, column, budget={"params": 12})
    within = [row for row in ROWS if row[2] <= 12]
    arch, score, params = best(within, key=lambda row: row[1])
    expected = {"architecture": arch, "score": score, "rank": 1, "params": params}
    assert result["model"] == expected | {"row": {"score": score}}
    seen = ["".join(each.genome) for each in journal.read(tmp_path / "run/journal.jsonl")]
    assert sorted(seen) == [row[0] for row in within]
    assert f"<td>{arch}</td>" in (tmp_path / "run/report.html").read_text()


def test_the_front_of_score_against_cost(tmp_path):
    result = train(tmp_path, search={"objectives": ["fitness", "min:params"]})
    front = {a for a, s, p in ROWS if not any(t > s and q <= p for _, t, q in ROWS)}
    assert {each["architecture"] for each in result["front"]} == front


def test_mistakes_are_refused_in_one_line(cenas, tmp_path):
    (tmp_path / "table.csv").write_text(CLEAN)
    command = ["train", tmp_path / "table.csv", "--config=table", "--out", tmp_path / "run"]
    assert cenas(*command).refused("--table.column")
    assert cenas(*command, "--table.column=score", "--budget.macs=1").refused("column 'macs'")
    assert cenas(*command, "--table.column=score", "--finetune.epochs=1").refused("trains nothing")
    assert not (tmp_path / "run").exists()


def test_a_search_imports_no_torch(tmp_path):
    (tmp_path / "table.csv").write_text(CLEAN)
    code = """
import sys
from cenas_pl.config.parser import parse_config
from cenas_pl.pipeline.search_only import run_search
run_search(parse_config(sys.argv[1:]), 0, page=False)
assert "torch" not in sys.modules
"""
    options = [tmp_path / "table.csv", "--config=table", "--table.column=score"]
    command = [sys.executable, "-c", code, *options, "--out", tmp_path / "run"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    assert (tmp_path / "run/result.json").exists()


def test_features_count_only_the_values_that_genes_share():
    space = Rows(list(product("ab", "ab", "xy", "z")), {})
    assert space.features(("b", "b", "x", "z")) == [0, 1, 0, 1, 1, 0, 1, 0, 2]
