import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import cenas_pl
from cenas_pl.deploy.statistics import Statistics
from cenas_pl.models.base import Network


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_classes_are_added_one_after_another(cenas, finished_run, write_digits, tmp_path):
    before, current = contents(finished_run), finished_run
    for digit, name in [(4, "four"), (7, "seven")]:
        few = write_digits(tmp_path / "few" / name, digit, 0, 10)
        ended = cenas("add-class", current, name, few, "--out", current := tmp_path / name)
        assert (ended.status, ended.out) == (0, f"{current}\n")
    assert contents(finished_run) == before

    for digit, name in {0: "zero", 1: "one", 2: "two", 4: "four", 7: "seven"}.items():
        write_digits(tmp_path / "test" / name, digit, 0, 70)
    result = cenas_pl.evaluate(current, tmp_path / "test")
    assert result.classes["four"].images == result.classes["seven"].images == 60
    assert min(result.classes[name].accuracy for name in ("four", "seven")) > 0.5
    assert result.class_mean_accuracy > 0.75

    old, new = cenas_pl.load(finished_run), cenas_pl.load(current)
    assert new.network.cost() == Network.cost(new.network)
    paths = sorted((tmp_path / "test" / "four").iterdir())
    logits = new(new.read(paths))
    torch.testing.assert_close(logits[:, :3], old(old.read(paths)), rtol=1e-4, atol=1e-4)
    labels = [prediction.label for prediction in cenas_pl.predict(current, paths)]
    assert labels == [new.classes[label] for label in logits.argmax(1)]
    assert cenas_pl.export(current, "onnx-int8").agreement > 0.85


def test_one_image_is_enough_and_the_result_repeats(finished_run, write_digits, tmp_path):
    one, model = write_digits(tmp_path / "few", 4, 0, 1), cenas_pl.load(finished_run)
    first, second = (cenas_pl.add_class(model, "four", one, out=tmp_path / out) for out in "ab")
    assert (first / "model.onnx").read_bytes() == (second / "model.onnx").read_bytes()
    assert cenas_pl.predict(first, one)[0].label == "four" and len(model.classes) == 3


def test_refusals_leave_nothing_behind(cenas, run, photos, tmp_path):
    images, out, before = photos / "one", tmp_path / "new", contents(run)
    (tmp_path / "empty.png").touch()
    for words, (name, paths, folder) in {
        "already has": (" One", images, out),
        "1 to 255": (" ", images, out),
        "is a path": (images / "000.png", images / "001.png", out),
        "exists": ("four", images, run),
        "inside": ("four", images, run / "new"),
        "no readable": ("four", tmp_path / "empty.png", out),
    }.items():
        assert cenas("add-class", run, name, paths, "--out", folder).refused(words)
    assert contents(run) == before and len(list(tmp_path.iterdir())) == 2


def test_statistics_are_those_of_a_linear_discriminant():
    rng = np.random.default_rng(0)
    features, labels = (
        rng.normal(size=(300, 5)) @ rng.normal(size=(5, 5)),
        rng.integers(3, size=300),
    )
    ours = Statistics.of(torch.tensor(features), torch.tensor(labels), 3)
    reference = LinearDiscriminantAnalysis(solver="lsqr").fit(features, labels)
    assert ours.means.numpy() == pytest.approx(reference.means_)
    assert ours.covariance.numpy() == pytest.approx(reference.covariance_, rel=0.02)


def test_a_network_that_is_not_a_graph_gains_a_class(photos, write_digits, tmp_path):
    run = cenas_pl.train(
        photos,
        config="amoebanet",
        out=tmp_path / "run",
        target={"size": 8},
        search={"population": 2, "evaluations": 2, "options": {}},
        amoebanet={"epochs": 0.1, "size": 8, "final_repeats": 1, "final_width": 8},
        finetune={"epochs": 0, "finalists": 1, "baseline": False},
    )
    few = write_digits(tmp_path / "few", 4, 0, 5)
    model = cenas_pl.load(cenas_pl.add_class(run, "four", few, out=tmp_path / "new"))
    assert model(model.read(few.iterdir())).shape == (5, 4)
    assert cenas_pl.export(model).max_difference < 1e-4
