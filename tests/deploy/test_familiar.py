import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from scipy.spatial.distance import mahalanobis

import cenas_pl
from cenas_pl.deploy import familiar
from cenas_pl.deploy.calibration import best_scale

FORMAT_1 = Path(__file__).parents[1] / "models" / "format_1"


@pytest.fixture(scope="module")
def mixed(tmp_path_factory, write_digits):
    """A known digit from further on in the set, noise, and stripes."""
    root, rng = tmp_path_factory.mktemp("mixed"), np.random.default_rng(0)
    write_digits(root / "digits", 2, 40, 80)
    for kind in ("noise", "stripes"):
        (root / kind).mkdir()
    for n in range(20):
        Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(
            root / "noise" / f"{n}.png"
        )
        wave = 120 + 100 * np.sin(np.arange(32) / 2 + rng.uniform(0, 6))
        pixels = np.tile(wave[:, None, None] * [0.2, 0.5, 1], (1, 40, 1)).astype(np.uint8)
        Image.fromarray(pixels).save(root / "stripes" / f"{n}.png")
    return root


def shares(run, folder):
    found = cenas_pl.predict(run, folder)
    kinds = {p.path.parent.name for p in found}
    return {k: np.mean([p.familiar for p in found if p.path.parent.name == k]) for k in kinds}


def test_strange_images_are_not_familiar_until_their_class_is_added(finished_run, mixed, tmp_path):
    before = shares(finished_run, mixed)
    assert before["digits"] >= 0.6 and before["noise"] == before["stripes"] == 0
    few = sorted((mixed / "stripes").iterdir())[:10]
    after = shares(cenas_pl.add_class(finished_run, "stripes", few, out=tmp_path / "new"), mixed)
    assert after["stripes"] >= 0.8 and after["digits"] >= before["digits"] and after["noise"] == 0


def test_exports_decide_as_predict_does(cenas, run, mixed, tmp_path):
    rows = list(csv.DictReader(io.StringIO(cenas("predict", run, mixed).out)))
    assert list(rows[0]) == ["path", "label", "confidence", "familiar"]
    wanted = [json.loads(row["familiar"]) for row in rows]
    images = cenas_pl.load(run).read(row["path"] for row in rows)

    session = onnxruntime.InferenceSession(cenas_pl.export(run, out=tmp_path / "m.onnx").path)
    [in_onnx] = session.run(["strangeness"], {"images": images.numpy()})
    program = torch.export.load(cenas_pl.export(run, "pt2").files[1])
    assert (in_onnx <= 1).tolist() == wanted
    assert program.module()(images)[1].tolist() == pytest.approx(in_onnx.tolist(), rel=1e-3)

    (tmp_path / "two").mkdir()
    for name in ("model.json", "model.safetensors"):
        shutil.copy(run / name, tmp_path / "two")
    assert [p.familiar for p in cenas_pl.predict(tmp_path / "two", mixed)] == wanted


def test_under_a_latency_budget_the_onnx_file_computes_only_logits(run, mixed):
    before, model = cenas_pl.predict(run, mixed), cenas_pl.load(run)
    model.budget = {"latency_ms": 1.0}
    outputs = onnxruntime.InferenceSession(cenas_pl.export(model).path).get_outputs()
    assert [output.name for output in outputs] == ["logits"]
    assert cenas_pl.predict(run, mixed) == before


def test_a_model_of_format_1_leaves_the_column_empty(cenas, mixed):
    rows = csv.DictReader(io.StringIO(cenas("predict", FORMAT_1, mixed / "noise").out))
    assert {row["familiar"] for row in rows} == {""}


def test_strangeness_is_a_mahalanobis_distance():
    """Where the covariance is a few axes and a constant, nothing is lost by keeping only those."""
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(30, 30)))[0][:, :4]
    logs = 0.1 * (rng.normal(size=(8000, 30)) + 3 * rng.normal(size=(8000, 4)) @ axes.T)
    fitted = familiar._fit((), torch.tensor(logs).float().exp(), torch.zeros(8000).long())
    points = 0.3 * rng.normal(size=(20, 30))
    inverse = np.linalg.inv(np.cov(logs.T))
    ratios = fitted.strangeness(torch.tensor(points).float().exp()).numpy() / [
        mahalanobis(point, logs.mean(0), inverse) ** 2 for point in points
    ]
    assert ratios.max() / ratios.min() < 1.3


def test_odd_training_images_do_not_widen_the_limit():
    torch.manual_seed(0)
    usual, new = (torch.randn(count, 100).square().sum(1) for count in (57, 2000))
    limit = familiar._limit(torch.cat([usual, torch.tensor([400.0, 900, 5000])]))
    assert (new <= limit).float().mean() > 0.93 and limit < 200


@pytest.mark.parametrize("true_scale", [0.4, 1.0, 2.5])
def test_the_temperature_is_recovered(true_scale):
    torch.manual_seed(0)
    logits = 1.5 * torch.randn(4000, 5)
    labels = torch.distributions.Categorical(logits=true_scale * logits).sample()
    assert best_scale(logits, labels) == pytest.approx(true_scale, rel=0.08)


def test_a_few_right_answers_do_not_make_a_model_certain():
    assert 1 < best_scale(3 * torch.eye(4), torch.arange(4)) < 1.3
