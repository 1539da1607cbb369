"""A user's callbacks, loggers and trainer settings."""

import csv
import logging
import os
import random
import warnings
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback
from lightning.pytorch.loggers import CSVLogger
from torchvision.datasets import ImageFolder

import cenas_pl
from cenas_pl.training import fit
from cenas_pl.training.callbacks import observing
from tests.training.test_training import CPU, make_job


class Recorder(Callback):
    def __init__(self):
        self.steps, self.epochs = Counter(), 0

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        assert len(batch[0]) == len(batch[1]) and outputs["loss"] > 0
        self.steps[module.stage] += 1
        assert trainer.global_step and trainer.callback_metrics["loss"] == outputs["loss"]

    def on_train_epoch_end(self, trainer, module):
        self.epochs += 1


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_callback_sees_each_step_and_changes_no_bit():
    plain, watched, recorder = make_job(batch_size=7), make_job(batch_size=7), Recorder()
    fit(plain, CPU)
    with observing(callbacks=[recorder]):
        fit(watched, CPU)
    assert recorder.steps == {"candidate": 24} and recorder.epochs == 8
    torch.testing.assert_close(
        watched.network.state_dict(), plain.network.state_dict(), rtol=0, atol=0
    )


def test_the_loss_is_that_of_the_batch_and_a_callback_can_stop_a_training():
    job, expected, seen = make_job(), [], []
    job.network[3].p = 0

    def before(trainer, module, batch, index):
        expected.append(F.cross_entropy(module(batch[0]), batch[1], label_smoothing=0.1).item())

    def after(trainer, module, outputs, batch, index):
        seen.append(outputs["loss"].item())
        trainer.should_stop = len(seen) == 7

    callback = LambdaCallback(on_train_batch_start=before, on_train_batch_end=after)
    with observing(callbacks=[callback]):
        state = fit(job, CPU)
    assert seen == pytest.approx(expected) and (state.step, state.finished) == (7, True)


def test_a_run_from_a_dataset_with_callbacks_and_a_logger_leaves_no_trace(
    photos, tiny_config, tmp_path
):
    def process():
        return (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
            list(warnings.filters),
            dict(os.environ),
            logging.getLogger("lightning.pytorch").level,
            torch.are_deterministic_algorithms_enabled(),
        )

    recorder, logger, before = Recorder(), CSVLogger(tmp_path), process()
    monitor = {"class_path": "lightning.pytorch.callbacks.LearningRateMonitor"}
    folder = cenas_pl.train(
        ImageFolder(photos),
        config=tiny_config,
        callbacks=[recorder],
        logger=logger,
        trainer={"callbacks": [monitor], "log_every_n_steps": 5, "deterministic": True},
        out=tmp_path / "run",
    )
    assert process() == before
    assert {"baseline", "winner"} <= set(recorder.steps)
    assert cenas_pl.evaluate(folder, photos).accuracy > 0.8

    theirs = rows(tmp_path / "lightning_logs/version_0/metrics.csv")
    for metric in ("loss", "lr-AdamW/pg1"):
        curve = [
            row["value"]
            for row in rows(folder / "curves.csv")
            if (row["stage"], row["metric"]) == ("winner", metric)
        ]
        assert curve and curve == list(filter(None, (row[f"winner/{metric}"] for row in theirs)))
    assert theirs[-1]["model/test_accuracy"]


def test_a_search_that_trains_shows_its_candidates_and_yaml_gives_the_logger(photos, tmp_path):
    recorder, config = Recorder(), tmp_path / "mine.yaml"
    config.write_text(f"""
__include__: amoebanet
target: {{size: 8}}
search: {{population: 2, evaluations: 2}}
amoebanet: {{epochs: 1, width: 4}}
finetune: {{epochs: 0, finalists: 1, baseline: false}}
trainer:
  accelerator: cpu
  logger:
    class_path: lightning.pytorch.loggers.CSVLogger
    init_args: {{save_dir: "{tmp_path}", version: 3}}
""")
    cenas_pl.train(photos, config=config, callbacks=recorder, out=tmp_path / "run")
    assert recorder.steps["candidate"] >= 2
    assert "search/best_fitness" in rows(tmp_path / "lightning_logs/version_3/metrics.csv")[0]


@pytest.mark.parametrize(
    "option, words",
    [
        ("max_time=00:00:00:01", "trainer.max_time"),
        ("limit_val_batches=1", "trainer.limit_val_batches"),
        ("gradient_clip_val=1", "finetune.max_gradient_norm"),
        ("precision=bf16-true", "trainer.precision"),
        ("sync_batchnorm=true", "trainer.sync_batchnorm"),
        ("callbacks=[ModelCheckpoint]", "ModelCheckpoint"),
        ("callbacks=[{class_path: no.Such}]", "no.Such"),
        ("callbacks=[{class_path: builtins.dict}]", "not a subclass"),
        ("logger={class_path: CSVLogger}", "save_dir"),
    ],
)
def test_what_would_not_work_is_refused_by_name(
    cenas, photos, tiny_config, tmp_path, option, words
):
    command = "train", photos, "--config", tiny_config, "--out", tmp_path / "run"
    assert cenas(*command, f"--trainer.{option}").refused(words)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "callback, devices, words",
    [(EarlyStopping("val_loss"), 1, "EarlyStopping"), (Recorder(), 2, "class_path")],
)
def test_so_are_callbacks_from_python(photos, tiny_config, callback, devices, words):
    with pytest.raises(cenas_pl.UserError, match=words):
        cenas_pl.train(
            photos, config=tiny_config, callbacks=[callback], trainer={"devices": devices}
        )
