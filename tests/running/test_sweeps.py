"""The bundled sweeps, and the real `wandb agent` against a stand-in for its server."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from cenas_pl.config.parser import BUNDLED, parse_config
from tests.wandb_stand_in import serving

SWEEPS = sorted((BUNDLED / "sweeps").glob("*.yaml"))
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("path", SWEEPS, ids=lambda path: path.stem)
def test_every_value_of_a_sweep_is_a_valid_option(path):
    sweep = yaml.safe_load(path.read_text())
    assert sweep["metric"]["name"] in ("model/validation", "search/best_fitness")
    assert sweep["command"][:3] == ["${env}", "cenas", "train"] and sweep["parameters"]
    fixed = sweep["command"][3:-1]
    for key, choices in sweep["parameters"].items():
        values = choices.get("values") or [choices["min"], choices["max"]]
        configs = [repr(parse_config([*fixed, f"--{key}={value}"])) for value in values]
        assert len(set(configs)) == len(values)


def test_an_agent_runs_two_trials(photos, tiny_config, tmp_path):
    sweep = yaml.safe_load((BUNDLED / "sweeps/demo.yaml").read_text())
    sweep["command"][1:4] = [sys.executable, str(ROOT / "train.py"), str(photos)]
    sweep["command"][4:4] = [
        *(f"--config={tiny_config}", "--cache_dir=cache", "--target.size=8", "--source.epochs=1"),
        *("--finetune.finalists=2", "--finetune.epochs=1", "--finetune.baseline=false"),
    ]
    rates = {"first": 1e-05, "second": 0.01}
    trials = [
        {"type": "run", "run_id": run, "program": sweep["program"], "args": arguments}
        for run, rate in rates.items()
        for arguments in [{"finetune.learning_rate": {"value": rate}}]
    ]
    environment = {key: value for key, value in os.environ.items() if key != "WANDB_MODE"}
    # The real command, but for its pause between heartbeats.
    agent = (
        "import wandb.wandb_agent as a, wandb.cli.cli as c; a.Agent.POLL_INTERVAL = 0.2; c.cli()"
    )
    with serving(yaml.safe_dump(sweep), trials) as server:
        subprocess.run(
            [sys.executable, "-c", agent, "agent", "--count=2", "lab/cenas/sweep"],
            env=environment | server.environment,
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            check=True,
            timeout=600,
        )

    assert set(server.configs) == set(rates)
    for run, rate in rates.items():
        config, summary = server.configs[run], server.summary(run)
        assert config["finetune.learning_rate"] == config["finetune"]["learning_rate"] == rate
        [folder] = tmp_path.glob(f"runs/*-sweep/{run}")
        result = json.loads((folder / "result.json").read_text())
        assert summary["search/best_fitness"] == result["search"]["best_fitness"]
        assert 0 <= summary[sweep["metric"]["name"]] <= 1
    assert ["source/loss" in server.summary(run) for run in rates] == [True, False]
    assert len(list(tmp_path.glob("cache/sources/*.safetensors"))) == 1
