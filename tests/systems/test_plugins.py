"""Systems declare themselves, and one from another package gets all that a bundled one does."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import cenas_pl
from cenas_pl.pipeline import stages
from cenas_pl.systems.cenas.settings import TRAINED_HERE
from cenas_pl.systems.cenas.sources.builtin import BUILT_IN

TOY = "--system=tests.systems.toy_system.Toy"
BRIEFLY = [
    *("--toy.deepest=2", "--toy.size=8", "--search.population=2", "--search.evaluations=4"),
    *("--finetune.finalists=1", "--finetune.batch_size=16", "--finetune.bf16=false"),
]


def test_a_system_from_another_package(cenas, photos, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    command = ["train", photos, TOY, *BRIEFLY, "--out", tmp_path]
    with monkeypatch.context() as patch:
        patch.setattr(stages, "finetune", interrupt)
        assert cenas(*command).status == 130
    monkeypatch.setattr("tests.systems.toy_system.Depths.candidate_job", None)
    assert cenas("train", "--config", tmp_path / "config.yaml").status == 0

    result = json.loads((tmp_path / "result.json").read_text())
    assert result["model"]["test_accuracy"] > 0.8 and result["search"]["evaluations"] == 4
    report = (tmp_path / "report.html").read_text()
    assert "a linear classifier" in report and "hidden layers" in report
    model = cenas_pl.load(tmp_path)
    assert model.network.architecture.layers <= 2
    assert cenas_pl.evaluate(model, photos) == cenas_pl.evaluate(tmp_path, photos)


def test_its_settings_are_checked_and_explained(cenas):
    assert "The most hidden layers. Default: 3" in " ".join(cenas("train", TOY, "-h").out.split())
    assert cenas("train", TOY, "--toy.deepst=1").refused("did you mean toy.deepest")
    assert cenas("train", TOY, "--source.epochs=1").refused("belongs to the system cenas")
    assert cenas("train", "--system=no.such.System").refused("cannot import", "PYTHONPATH")
    assert cenas("train", "--system=os.getcwd").refused("is no system")


def test_a_saved_model_cannot_have_a_module_imported(run, tmp_path, monkeypatch):
    (tmp_path / "trap.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    card = json.loads((run / "model.json").read_text())
    (run / "model.json").write_text(json.dumps(card | {"network": "trap:Network"}))
    with pytest.raises(cenas_pl.UserError, match="unknown network"):
        cenas_pl.load(run)


def test_the_help_and_the_contract_need_no_torch():
    code = """
import contextlib, sys, cenas_pl.cli, cenas_pl.systems.base
with contextlib.suppress(SystemExit):
    cenas_pl.cli.main(["train", "--help"])
assert "torch" not in sys.modules
"""
    root = Path(__file__).parents[2]
    ended = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, check=True)
    assert b"--multitask.modules" in ended.stdout and b"--finetune.frozen" in ended.stdout


def test_the_config_knows_every_built_in_source():
    assert set(TRAINED_HERE) == set(BUILT_IN)
