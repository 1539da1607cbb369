import json
import shutil

import pytest
import torch

import cenas_pl
from cenas_pl.deploy.micro.footprint import footprint
from cenas_pl.deploy.new_row import solve_row
from cenas_pl.deploy.stand_ins import StandIns
from cenas_pl.models.base import Network
from cenas_pl.models.graph import Graph, GraphNetwork, Layer
from datamodules.images.input import Input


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
    exported = cenas_pl.export(current, "onnx-int8")
    in_int8 = cenas_pl.evaluate(exported.path, tmp_path / "test")
    assert exported.agreement > 0.85
    assert in_int8.class_mean_accuracy == pytest.approx(result.class_mean_accuracy, abs=0.05)


def test_int8_asks_for_the_images_of_an_added_class(cenas, finished_run, write_digits, tmp_path):
    few = write_digits(tmp_path / "few", 4, 0, 5)
    grown = cenas_pl.add_class(finished_run, "four", few, out=tmp_path / "new")
    shutil.rmtree(few)
    assert cenas("export", grown, "--format", "tflite").refused("'four'", "--data")
    assert cenas("export", grown).status == 0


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


@pytest.mark.parametrize("limit", ["macs", "params", "flash"])
def test_a_full_budget_is_kept(finished_run, photos, write_digits, tmp_path, limit):
    model, few = cenas_pl.load(finished_run), write_digits(tmp_path / "few", 4, 0, 10)
    graph = model.network.architecture
    model.budget = {limit: (model.network.cost() | {"flash": footprint(graph).flash})[limit]}
    grown = cenas_pl.load(cenas_pl.add_class(model, "four", few, out=tmp_path / "new"))
    costs = Network.cost(grown.network) | {"flash": footprint(grown.network.architecture).flash}
    assert costs[limit] <= model.budget[limit] == grown.budget[limit]
    images = model.read(photos.glob("*/*.png"))
    torch.testing.assert_close(
        grown(images)[:, :3].softmax(1), model(images).softmax(1), atol=0.05, rtol=0
    )

    model.budget = {limit: model.budget[limit] // 2}
    with pytest.raises(ValueError, match=f"needs budget.{limit}"):
        cenas_pl.add_class(model, "four", few, out=tmp_path / "other")


def test_a_lookalike_class_takes_little_from_the_old_ones(
    cenas, finished_run, write_digits, tmp_path
):
    """Both classes are ones, so every image that the new one wins is lost to the old one."""
    for digit, name in enumerate(["zero", "one", "two"]):
        write_digits(tmp_path / "test" / name, digit, 40, 140)
    few = write_digits(tmp_path / "few", 1, 30, 40)
    ended = cenas("add-class", finished_run, "twin", few, "--out", tmp_path / "new")
    before, after = (
        cenas_pl.evaluate(run, tmp_path / "test") for run in (finished_run, tmp_path / "new")
    )
    estimate = json.loads((tmp_path / "new" / "result.json").read_text())["added"]["estimated_loss"]
    assert f"estimated {100 * estimate:.1f} points" in ended.err
    assert estimate == pytest.approx(before.accuracy - after.accuracy, abs=0.06)


def test_the_cap_holds_on_new_draws_from_overlapping_classes():
    torch.manual_seed(0)
    network = GraphNetwork(Graph((Layer("pool", "mean", ("input",), 40),), 2, Input(1, 1)))
    centres = 3 * torch.eye(40)[:2]
    network.head.load_state_dict({"weight": centres, "bias": torch.zeros(2)})

    def draw(count):
        labels = torch.arange(count) % 2
        return centres[labels] + torch.randn(count, 40), labels

    old = StandIns(*draw(600), torch.arange(600) // 2 % 3, torch.zeros(600, dtype=torch.bool))
    row = solve_row(network, centres.mean(0) + 0.3 + torch.randn(10, 40), old)
    features, labels = draw(20_000)
    best, answers = network.head(features).max(1)
    lost = ((answers == labels) & (features @ row.weights + row.bias > best)).float().mean()
    assert 0.002 < lost < 0.025 and row.lost == pytest.approx(float(lost), abs=0.008)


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
    assert {p.familiar for p in cenas_pl.predict(model.folder, few)} == {True}
