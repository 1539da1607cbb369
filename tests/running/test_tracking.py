"""What reaches W&B, read back from offline runs and from a stand-in for its server."""

import json
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from cenas_pl import UserError
from cenas_pl.config import Config
from cenas_pl.pipeline import stages as pipeline
from cenas_pl.running.tracking import Tracker
from evolution.journal import Journal
from tests.wandb_stand_in import serving

BLOCK, HEADER, ENDS = 32768, 7, (1, 4)


def records(path):
    """A .wandb file is a LevelDB log after a header of its own."""
    content, at, pieces = path.read_bytes(), HEADER, b""
    while at + HEADER <= len(content):
        _, length, kind = struct.unpack_from("<IHB", content, at)
        at += HEADER + length
        pieces += content[at - length : at]
        if -at % BLOCK < HEADER:
            at += -at % BLOCK
        if kind in ENDS:
            yield Record.FromString(pieces)
            pieces = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.fixture(autouse=True)
def logged_out(monkeypatch, tmp_path):
    """W&B as a new user has it, but for an address on loopback."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    with serving() as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        wandb.teardown()
        yield server
        wandb.teardown()


def test_a_resumed_run_logs_each_thing_once_and_offline(
    cenas, photos, tiny_config, tmp_path, monkeypatch, logged_out
):
    command = ["train", photos, "--config", tiny_config, "--out=run", "--cache_dir=cache"]
    command += ["--target.size=8", "--source.epochs=1", "--finetune.epochs=1"]
    command += ["--finetune.finalists=2", "--finetune.keep=2", "--search.algorithm=eaMuPlusLambda"]
    command += ["--search.evaluations=12"]

    def interrupt(*_):
        raise KeyboardInterrupt

    def append_once(journal, lines, append=Journal.append):
        (interrupt if lines[0].id else append)(journal, lines)

    for stop in ((Journal, "append", append_once), (pipeline, "deliver", interrupt)):
        with monkeypatch.context() as patch:
            patch.setattr(*stop)
            assert cenas(*command).status == 130
    assert cenas(*command).status == 0

    logs = sorted(tmp_path.glob("run/wandb/offline-run-*/*.wandb"), key=os.path.getmtime)
    found = [record for path in logs for record in records(path)]
    history = [values(record.history.item) for record in found if record.HasField("history")]
    journal = [json.loads(line) for line in Path("run/journal.jsonl").read_text().splitlines()]

    def column(key):
        return [row[key] for row in history if key in row]

    ends = {line["generation"]: line["id"] + 1 for line in journal}
    assert column("search/generation") == list(ends) and len(ends) > 2
    assert column("search/step") == list(ends.values())
    assert column("search/best_fitness")[-1] == max(line["metrics"]["fitness"] for line in journal)
    finalists = column("round-1/step")
    assert len(finalists) == len(set(finalists)) == len(column("round-1/validation")) == 2
    for stage in ("source", "baseline", "winner", *(f"round-1-finalist-{f}" for f in finalists)):
        steps = column(f"{stage}/step")
        assert steps and steps == sorted(set(steps)) and min(column(f"{stage}/loss")) > 0
    summary = {k: v for record in found for k, v in values(record.summary.update).items()}
    result = json.loads(Path("run/result.json").read_text())
    assert summary["model/test_accuracy"] == result["model"]["test_accuracy"]
    assert summary["front/1/params"] == result["front"][1]["params"]
    assert [record.exit.exit_code for record in found if record.HasField("exit")] == [1, 1, 0]
    assert logged_out.received == []


def test_logged_in_it_sends_the_config_and_figures_and_nothing_else(
    logged_out, tmp_path, monkeypatch
):
    server = logged_out
    monkeypatch.setenv("WANDB_API_KEY", server.environment["WANDB_API_KEY"])
    monkeypatch.setenv("WANDB_SAVE_CODE", "true")
    monkeypatch.setattr(socket, "gethostname", lambda: "private-host")
    for git in ("init -q", "remote add origin private-remote"):
        subprocess.run(["git", *git.split()], check=True)
    for step in (1, 2):
        tracker = Tracker(Config(), tmp_path, "same")
        print("private-output")
        tracker.log("source", step, {"loss": 0.5})
        tracker.close(failed=False)

    assert list(server.streams) == ["same"] and server.configs["same"]["seed"] == 0
    assert [row["source/step"] for row in server.streams["same"]["wandb-history.jsonl"]] == [1, 2]
    assert set(server.streams["same"]) <= {"wandb-history.jsonl", "wandb-summary.json"}
    assert server.uploads <= {"config.yaml", "wandb-summary.json"}
    sent = "".join(body for _, body in server.received)
    assert "private-" not in sent and sys.executable not in sent and str(tmp_path) not in sent


def test_a_server_that_does_not_answer_makes_it_log_offline(logged_out, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", logged_out.environment["WANDB_API_KEY"])
    monkeypatch.setattr("cenas_pl.running.tracking.WAIT_SECONDS", 2)
    logged_out.shutdown()
    logged_out.server_close()
    tracker = Tracker(Config(), tmp_path, "id")
    tracker.log("source", 1, {"loss": 0.5})
    tracker.close(failed=False)
    [log] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert [values(r.history.item)["source/loss"] for r in records(log) if r.history.item] == [0.5]


def test_a_team_and_a_loggers_secret(tmp_path):
    config = Config()
    config.wandb.project = "team/cenas"
    config.trainer = {"callbacks": [{"class_path": "a.B", "init_args": {"token": "private"}}]}
    tracker = Tracker(config, tmp_path, "id")
    assert (tracker.own_run.entity, tracker.own_run.project) == ("team", "cenas")
    assert tracker.own_run.config["trainer"] == {}
    tracker.close(failed=False)
    config.wandb.project = "a/b/c"
    with pytest.raises(UserError, match=r"wandb\.project"):
        Tracker(config, tmp_path, "id")


def test_online_without_a_login_is_refused_with_no_prompt(tmp_path):
    config = Config()
    config.wandb.mode = "online"
    with pytest.raises(UserError, match="wandb login"):
        Tracker(config, tmp_path, "id")


def test_libraries_are_told_not_to_report_home(tmp_path, monkeypatch):
    def init(**_):
        assert not wandb.env.error_reporting_enabled()
        raise KeyboardInterrupt

    monkeypatch.setenv("WANDB_MODE", "offline")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.delenv("WANDB_ERROR_REPORTING")
        patch.setattr(wandb, "init", init)  # So that nothing starts while it is unset.
        Tracker(Config(), tmp_path, "id")

    check = "import os, cenas_pl; assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'"
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", check], env=environment, cwd=root, check=True)
