"""Tests run on one thread, log to no server and keep their caches in a home of their own."""

import os
import shutil
import signal
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

TINY = """
source: {model: convnet_tiny, data: digits, classes: [5, 6, 7, 8, 9], epochs: 3, batch_size: 64,
         flip: false, bf16: false}
target: {size: 16}
budget: {params: 30000}
search: {algorithm: aging, population: 2, evaluations: 4}
distill: {teacher: null}
finetune: {epochs: 10, batch_size: 16, finalists: 1, flip: false, bf16: false}
trainer: {accelerator: cpu}
"""


def pytest_configure(config):
    home = tempfile.mkdtemp(prefix="cenas-tests-")
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    # Kept, since listing the fonts again takes seconds.
    os.environ.setdefault("MPLCONFIGDIR", str(Path.home() / ".cache" / "matplotlib"))
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
    os.environ.update(
        HOME=home,
        XDG_CACHE_HOME=str(Path(home, ".cache")),
        WANDB_MODE="disabled",
        WANDB_ERROR_REPORTING="false",
        ORT_DISABLE_TELEMETRY="1",
        HF_HUB_OFFLINE="1",
        OMP_NUM_THREADS="1",
    )


@pytest.fixture(scope="session")
def write_digits():
    """Writes handwritten digits as coloured images that are not square."""
    from sklearn.datasets import load_digits

    digits = load_digits()

    def write_digits(folder, digit, start=0, stop=30):
        folder.mkdir(parents=True, exist_ok=True)
        for number, ink in enumerate(digits.images[digits.target == digit][start:stop], start):
            pixels = (np.pad(ink, ((0, 0), (1, 1)))[..., None] * [15, 12, 9]).astype(np.uint8)
            image = Image.fromarray(pixels).resize((40, 32), Image.Resampling.BILINEAR)
            image.save(folder / f"{number:03}.png")
        return folder

    return write_digits


@pytest.fixture(scope="session")
def photos(tmp_path_factory, write_digits):
    """A folder per class: one, two and zero, with 30 images each. Do not change it."""
    root = tmp_path_factory.mktemp("photos")
    for digit, name in enumerate(["zero", "one", "two"]):
        write_digits(root / name, digit)
    return root


@pytest.fixture(scope="session")
def tiny_config(tmp_path_factory):
    """A config that trains on `photos` in seconds."""
    path = tmp_path_factory.mktemp("config") / "tiny.yaml"
    path.write_text(TINY)
    return path


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, photos, tiny_config):
    """The folder of a run of `tiny_config` on `photos`. Do not change it: use `run`."""
    import cenas_pl

    return cenas_pl.train(
        photos, config=tiny_config, out=tmp_path_factory.mktemp("finished") / "run"
    )


@pytest.fixture
def run(finished_run, tmp_path):
    """A copy of `finished_run`."""
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture
def offline_timm(monkeypatch):
    """timm's real architectures, with seeded weights in place of downloaded ones."""
    import timm
    import torch

    create = timm.create_model

    def seeded(name, pretrained, **options):
        torch.manual_seed(0)
        return create(name, **options)

    monkeypatch.setattr(timm, "create_model", seeded)


class Ended(NamedTuple):
    status: int
    out: str
    err: str

    def refused(self, *words):
        """Whether it ended as a user's mistake should, in one line with these words."""
        one_line = self.err.count("\n") == 1 and self.err.startswith("cenas: ")
        return self.status == 2 and one_line and all(word in self.err for word in words)


@pytest.fixture
def cenas(capsys):
    """Runs the command in this process."""
    from cenas_pl.cli import main

    def cenas(*arguments):
        capsys.readouterr()
        status, handler = 0, signal.getsignal(signal.SIGTERM)
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        finally:
            signal.signal(signal.SIGTERM, handler)
        return Ended(status, *capsys.readouterr())

    return cenas
