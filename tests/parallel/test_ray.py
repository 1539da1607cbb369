"""A real Ray cluster of two nodes, on loopback, started as the docs say."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

import cenas_pl
from cenas_pl.parallel import cluster
from cenas_pl.running import run as run_module
from evolution.space import Candidate, Evaluation, Space
from tests.evolution.toy_spaces import untimed

ray = pytest.importorskip("ray")

ROOT = Path(__file__).parents[2]
ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])


def free_port():
    with socket.create_server((cluster.LOOPBACK, 0)) as server:
        return server.getsockname()[1]


@dataclass
class Nodes:
    address: str
    processes: list
    home: Path


@pytest.fixture(scope="module")
def nodes():
    with ExitStack() as stack:
        # Short, since Ray's sockets go inside it.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        (scratch / "home").mkdir()
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("HOME", str(scratch / "home"))
        patch.setenv("RAY_TMPDIR", str(scratch))
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        patch.setenv("PYTHONPATH", str(ROOT))
        patch.setenv("RAY_worker_niceness", "0")  # Else other tests starve the workers.
        port = free_port()
        nodes = Nodes(f"{cluster.LOOPBACK}:{port}", [], scratch / "home")
        for role in (["--head", f"--port={port}"], [f"--address={nodes.address}"]):
            command = [sys.executable, "-m", cluster.__name__, "--node-ip-address=127.0.0.1"]
            command += ["--num-cpus=1", "--num-gpus=0", "--object-store-memory=100000000"]
            command += ["--min-worker-port=0", "--max-worker-port=0", "--block", *role]
            node = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(node.terminate)
            assert any("Ray runtime started" in line for line in node.stdout)
            nodes.processes.append(node)
        stack.enter_context(cluster.connected(nodes.address))
        yield nodes


@pytest.fixture(scope="module")
def pool(nodes):
    """Shared, since each new worker spends seconds on imports."""
    from cenas_pl.parallel.pool import Pool

    with closing(Pool({"accelerator": "cpu"})) as pool:
        while len(pool.idle) < 2:
            pool.evaluator(Sums(), [])([Candidate(Numbers((0,)))])
            time.sleep(0.1)
        yield pool


@dataclass(frozen=True)
class Numbers:
    values: tuple[int, ...]


class Sums(Space):
    """Its evaluations say where they ran, and how often that process has received the space."""

    genome_type = Numbers
    mutations = {"grow": lambda genome, rng: Numbers((*genome.values, rng.randrange(100)))}  # noqa: RUF012
    receipts = 0

    def sample(self, rng):
        return Numbers((rng.randrange(100),))

    def evaluate(self, candidates):
        if any(sum(each.genome.values) < 0 for each in candidates):
            raise cenas_pl.UserError("a negative sum")
        return [self._score(each) for each in candidates]

    def _score(self, candidate):
        self.receipts += 1
        noise = torch.rand((), generator=torch.Generator().manual_seed(candidate.seed))
        where = {"process": os.getpid(), "seen": self.receipts}
        return Evaluation({"fitness": sum(candidate.genome.values) + float(noise), **where})


def test_the_cluster_has_no_dashboard_and_leaves_the_home_folder_alone(nodes):
    import psutil  # Ray brings its own.

    processes = [p for n in nodes.processes for p in psutil.Process(n.pid).children(recursive=True)]
    commands = [" ".join(process.cmdline()) for process in processes]
    assert sum("raylet/raylet" in command for command in commands) == 2
    assert not any("dashboard.py" in command for command in commands)
    assert {node["NodeManagerAddress"] for node in ray.nodes()} == {cluster.LOOPBACK}
    assert not list(nodes.home.iterdir())


def test_each_worker_gets_the_space_once(pool):
    evaluate = pool.evaluator(Sums(), [])
    found = [e.metrics for _ in range(5) for e in evaluate([Candidate(Numbers((1,)))] * 8)]
    seen = {metrics["process"]: metrics["seen"] for metrics in found}
    assert len(seen) == 2 and os.getpid() not in seen
    assert sum(seen.values()) == 40


def test_an_error_on_a_worker_is_raised_as_it_is(pool):
    with pytest.raises(cenas_pl.UserError, match=r"^a negative sum$"):
        pool.evaluator(Sums(), [])([Candidate(Numbers((-1,)))])


def test_a_system_from_another_package_runs_on_the_workers(
    nodes, pool, photos, tmp_path, monkeypatch
):
    monkeypatch.setattr("cenas_pl.parallel.pool.Pool", lambda trainer: pool)
    monkeypatch.setattr(pool, "close", lambda: None)
    monkeypatch.setattr("tests.systems.toy_system.Depths.candidate_job", None)  # Only here.
    run = cenas_pl.train(
        photos,
        system="tests.systems.toy_system.Toy",
        toy={"size": 8},
        search={"population": 2, "evaluations": 3},
        finetune={"finalists": 1, "epochs": 1},
        ray={"address": nodes.address},
        out=tmp_path,
    )
    assert len((run / "journal.jsonl").read_text().splitlines()) == 3


def test_a_run_that_loses_a_node_gets_the_serial_result(
    nodes, pool, photos, tiny_config, tmp_path, monkeypatch, capsys
):
    from cenas_pl.parallel import pool as pool_module

    settings = {
        "config": tiny_config,
        "cache_dir": tmp_path,
        "source": {"epochs": 1},
        "search": {"algorithm": "eaMuPlusLambda", "population": 4, "evaluations": 12},
        "finetune": {"epochs": 3, "finalists": 2, "keep": 2},
    }
    serial = cenas_pl.train(photos, out=tmp_path / "serial", **settings)

    batches, evaluator, fit, fitted = [], run_module.Run.evaluator, pool.fit, []

    def losing_a_node(run, space):
        evaluate = evaluator(run, space)

        def evaluate_or_lose(candidates):
            batches.append(candidates)
            if len(batches) == 2:
                kill_node(nodes.processes[1])
            return evaluate(candidates)

        return evaluate_or_lose

    monkeypatch.setattr(run_module.Run, "evaluator", losing_a_node)
    monkeypatch.setattr(pool_module, "Pool", lambda trainer: pool)
    monkeypatch.setattr(pool, "close", lambda: None)
    monkeypatch.setattr(pool, "fit", lambda tasks, time: (fitted.extend(tasks), fit(tasks, time)))
    spread = cenas_pl.train(
        photos, out=tmp_path / "spread", ray={"address": nodes.address}, **settings
    )

    assert len(batches) > 2 and len(fitted) == 2
    assert "a Ray worker was lost" in capsys.readouterr().err
    for name in ("journal.jsonl", "model.json", "model.safetensors", "front/1/model.safetensors"):
        assert untimed(spread / name) == untimed(serial / name)


def kill_node(node):
    import psutil

    for process in psutil.Process(node.pid).children(recursive=True):
        process.kill()


@pytest.fixture
def train(cenas, photos, tiny_config, tmp_path):
    return lambda *more: cenas("train", photos, "--config", tiny_config, "--out", tmp_path, *more)


def test_without_ray_one_line_says_how_to_get_it(train, monkeypatch):
    monkeypatch.setattr(cluster, "find_spec", lambda name: None)
    assert train("--ray.address=local").refused("pip install")


@pytest.mark.parametrize("address, words", [("{}:{}", "no Ray cluster"), ("ray://{}:{}", "HOST")])
def test_a_wrong_address_is_one_line(train, address, words, monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    ended = train("--ray.address", address.format(cluster.LOOPBACK, free_port()))
    assert ended.status == 2 and words in ended.err.splitlines()[-1]
