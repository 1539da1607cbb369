"""What a run remembers and admits."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import cenas_pl
from cenas_pl.deploy import onnx_writer
from cenas_pl.pipeline import classifier
from tests.report.test_report import Page

QUICK = {"search.evaluations": 1, "search.algorithm": "random", "finetune.baseline": False}


def result_of(run):
    return json.loads((run / "result.json").read_text())["model"]


def test_a_chain_of_runs_remembers_its_first_images(finished_run, photos, write_digits, tmp_path):
    run, keys = finished_run, {"finetune.epochs": 0, "distill.teacher": None, "target.size": 12}
    keys |= {"expansion.sizes": [12], "finetune.finalists": 1}
    for step in (1, 2):
        for digit, name in enumerate(["zero", "one", "two"]):
            write_digits(tmp_path / f"data-{step}" / name, digit, 30 * step, 30 * step + 10)
        data, out = tmp_path / f"data-{step}", tmp_path / f"run-{step}"
        run = cenas_pl.train(data, source=run, out=out, **QUICK, **keys)
    run = cenas_pl.add_class(run, "four", write_digits(tmp_path / "4", 4), out=tmp_path / "grown")
    alone = cenas_pl.export(run, out=tmp_path / "shipped" / "model.onnx").path
    for model in (run, alone):
        assert cenas_pl.evaluate(model, photos).images == 18
        assert cenas_pl.evaluate(model, tmp_path / "data-1").images == 6


def test_a_built_in_source_is_not_tested_on_its_own_images(photos, tiny_config, tmp_path):
    """The source's folder has 20 of each class's 30 images, and it trains on 16 of those."""
    fewer = shutil.copytree(photos, tmp_path / "fewer", ignore=shutil.ignore_patterns("02?.png"))
    source = {"data": str(fewer), "classes": None, "epochs": 0.1}
    keys = QUICK | {"finetune.epochs": 0, "target.per_class": 2, "seed": 1}
    run = cenas_pl.train(photos, config=tiny_config, source=source, out=tmp_path / "run", **keys)
    assert 90 - 48 - 6 <= cenas_pl.evaluate(run, photos).images <= 90 - 48


def test_evaluate_also_scores_without_edited_copies(cenas, finished_run, photos, tmp_path):
    data = shutil.copytree(photos, tmp_path / "data")
    clean = cenas_pl.evaluate(finished_run, data)
    for path in (photos / "zero").iterdir():
        ImageOps.mirror(Image.open(path)).save(data / "zero" / f"{path.stem}.bmp")
    result = cenas_pl.evaluate(finished_run, data)
    assert result.images == clean.images + 30 and 22 <= result.copies - clean.copies <= 30
    assert "accuracy without" in cenas("evaluate", finished_run, data).out
    mislabelled = tmp_path / "wrong" / "one"
    shutil.copytree(data / "zero", mislabelled, ignore=shutil.ignore_patterns("*.png"))
    assert "Mostly missed: 'one" in cenas("evaluate", finished_run, mislabelled.parent).err


def test_swapped_labels_lead_the_suspects(photos, tiny_config, write_digits, tmp_path):
    data = tmp_path / "data"
    shutil.copytree(photos, data / "train")
    for digit, name in enumerate(["zero", "one", "two"]):
        write_digits(data / "test" / name, digit, 40, 45)
    swaps = {"zero/003.png": "one/=a.png", "one/007.png": "two/b.png", "two/011.png": "zero/c.png"}
    for old, new in swaps.items():
        (data / "train" / old).rename(data / "train" / new)
    Image.open(photos / "two" / "001.png").resize((80, 64)).save(data / "test" / "two" / "copy.jpg")
    run = cenas_pl.train(data, config=tiny_config, out=tmp_path / "run", **QUICK)

    with (run / "suspects.csv").open() as file:
        first = {(row["path"], row["suggested"]) for row in list(csv.DictReader(file))[:4]}
    assert {(str(data / "train" / new), old.split("/")[0]) for old, new in swaps.items()} <= first
    page = Page((run / "report.html").read_text("utf-8"))
    assert "labels that look wrong" in page.text and "b.png" in page.values("alt")
    assert "Accuracy without copies" in page.text and "Why candidate 0 won" in page.text
    assert round(15 * result_of(run)["test_accuracy_without_copies"], 6).is_integer()


def test_a_useless_model_and_a_failed_export_are_both_told(
    cenas, tiny_config, tmp_path, monkeypatch
):
    rng = np.random.default_rng(0)
    np.savez(
        tmp_path / "noise.npz",
        x_train=rng.integers(256, size=(90, 16, 16, 3), dtype=np.uint8),
        y_train=np.arange(90) % 3 // 2,
    )
    monkeypatch.setitem(onnx_writer._ACTIVATIONS, "relu", ("Tanh", {}))
    keys, run = [f"--{key}={value}" for key, value in QUICK.items()], tmp_path / "run"
    ended = cenas("train", tmp_path / "noise.npz", "--config", tiny_config, "--out", run, *keys)
    text = Page((run / "report.html").read_text("utf-8")).text
    for words in ("no better than naming the commonest class", "There is no model.onnx"):
        assert words in ended.err and text.index(words) < text.index("Test accuracy")
    assert ended.status == 0 and not (run / "model.onnx").exists()
    assert cenas_pl.load(run).classes == ["0", "1"]
    Image.new("RGB", (16, 16)).save(tmp_path / "a.png")
    assert cenas("predict", run, tmp_path / "a.png").refused("differ")


def test_the_delivered_logits_are_scaled_by_the_held_out_images(
    finished_run, photos, tiny_config, tmp_path, monkeypatch
):
    best_scale, counts = classifier.best_scale, []

    def doubled(logits, labels):
        counts.append(len(labels))
        return 2 * best_scale(logits, labels)

    monkeypatch.setattr(classifier, "best_scale", doubled)
    run = cenas_pl.train(photos, config=tiny_config, out=tmp_path, finetune={"baseline": False})
    ours, usual = cenas_pl.load(run), cenas_pl.load(finished_run)
    images = usual.read(photos.glob("*/000.png"))
    torch.testing.assert_close(ours(images), 2 * usual(images), rtol=1e-3, atol=1e-3)
    assert counts == [pytest.approx(7, abs=2)] and result_of(run)["warnings"] == []
