"""What is said of weights that do not arrive, and of the licences of those that do."""

import json
from types import SimpleNamespace

import pytest
import timm
from huggingface_hub import constants
from huggingface_hub.errors import LocalEntryNotFoundError

import cenas_pl
from cenas_pl.systems.cenas.sources.loading import open_trained, timm_model


def answered(status):
    error = OSError(f"HTTP {status}")
    error.response = SimpleNamespace(status_code=status)
    return error


@pytest.mark.parametrize(
    ("cause", "words"),
    [(answered(403), "HF_TOKEN"), (answered(503), "again later"), (OSError("reset"), "reset")],
)
def test_each_failure_has_its_own_message(monkeypatch, cause, words):
    def fail(*_, **__):
        assert constants.HF_HUB_DISABLE_TELEMETRY
        raise LocalEntryNotFoundError("Please check your connection") from cause

    monkeypatch.setattr(timm, "create_model", fail)
    with pytest.raises(cenas_pl.UserError, match=words):
        timm_model("timm/test_resnet")


def test_licences_follow_a_model_through_teaching_and_reuse(photos, offline_timm, tmp_path):
    names = ["timm/mobilenetv3_small_050", "timm/test_resnet"]
    keys = {"target.size": 32, "expansion.sizes": [32], "target.per_class": 4, "budget.macs": 1e9}
    keys |= {"search": {"algorithm": "random", "evaluations": 1}, "distill.views": 8}
    keys |= {"finetune": {"epochs": 0.1, "min_steps": 0, "baseline": False}}
    run = cenas_pl.train(
        photos, source=names[0], distill={"teacher": names[1]}, out=tmp_path, **keys
    )
    expected = dict.fromkeys(names, "apache-2.0")
    assert json.loads((run / "model.json").read_text())["licences"] == expected
    assert "timm/test_resnet (apache-2.0)" in (run / "report.html").read_text()
    assert open_trained(str(run)).licences == expected
