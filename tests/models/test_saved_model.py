import json
import random
import shutil
from pathlib import Path

import onnx
import pytest
import torch

import cenas_pl
from cenas_pl.deploy.runtime import sealed
from cenas_pl.models.base import Network
from cenas_pl.models.saved import save_model
from cenas_pl.systems.amoebanet.network import AmoebaNet, Stacks
from cenas_pl.systems.codeepneat.network import Assembled, CoDeepNet
from cenas_pl.systems.multitask.network import MultitaskNetwork, RoutedNetwork, Tasks
from datamodules.images.input import Input
from evolution.genomes import codeepneat, multitask
from evolution.genomes.amoebanet import AMOEBANET_A

FORMAT_1, FORMAT_2 = (Path(__file__).parent / f"format_{number}" for number in (1, 2))


@pytest.mark.parametrize("run", [FORMAT_1, FORMAT_2], ids=["format_1", "format_2"])
def test_a_run_of_each_format_still_opens(run, write_digits, tmp_path):
    """Never write these folders again."""
    for digit, name in enumerate(["zero", "one", "two"]):
        write_digits(tmp_path / "new" / name, digit, 40, 44)
    expected = json.loads((run / "expected.json").read_text())
    found = cenas_pl.predict(run, tmp_path / "new")
    assert [p.label for p in found] == expected["labels"]
    assert [p.familiar for p in found] == expected.get("familiar", [None] * 12)
    model = cenas_pl.load(run)
    confidences = model(model.read(p.path for p in found)).softmax(1).amax(1)
    assert confidences.tolist() == pytest.approx(expected["confidences"], abs=0.01)
    assert cenas_pl.evaluate(run, tmp_path / "new").images == 12
    grown = cenas_pl.add_class(model, "4", write_digits(tmp_path / "4", 4), out=tmp_path / "out")
    assert cenas_pl.load(grown).classes == ["one", "two", "zero", "4"]


def test_a_run_of_format_2_knows_its_training_images_and_its_integers(photos, tmp_path):
    run = shutil.copytree(FORMAT_2, tmp_path / "run")
    assert cenas_pl.evaluate(run, photos).images == 18
    exported = cenas_pl.export(run, format="tflite", data=photos, out=tmp_path / "again.tflite")
    assert exported.path.read_bytes() == (FORMAT_2 / "model.tflite").read_bytes()


def test_a_run_of_format_1_knows_its_training_images_and_exports(photos, tmp_path):
    assert cenas_pl.load(FORMAT_1).network.input == Input(16, 16, fit="crop")
    assert cenas_pl.evaluate(FORMAT_1, photos).images == 18
    exported = cenas_pl.export(FORMAT_1, data=photos, out=tmp_path / "again.onnx")
    assert exported.agreement == 1 and "was trained on" in exported.notes[0]
    before, after = (cenas_pl.predict(run, photos) for run in (FORMAT_1, exported.path))
    assert [p.confidence for p in after] == pytest.approx([p.confidence for p in before], abs=1e-4)


def test_a_run_of_format_1_is_a_source_of_a_model_that_sees_whole_frames(photos, tmp_path):
    keys = {"search.evaluations": 1, "finetune.epochs": 0, "distill.teacher": None, "seed": 1}
    keys |= {"search.algorithm": "random", "target.size": 16, "expansion.sizes": [16]}
    run = cenas_pl.train(photos, source=FORMAT_1, out=tmp_path, **keys)
    assert cenas_pl.load(run).network.input == Input(14, 18)
    assert json.loads((run / "result.json").read_text())["model"]["test_accuracy"] > 0.6


@pytest.mark.parametrize("kind", ["amoebanet", "codeepneat", "multitask", "routed"])
def test_the_other_image_networks_of_format_1_open(kind, tmp_path):
    """Their cards have a `size` in place of the input, and no designs of modules."""
    square = Input(8, 8, fit="crop")
    tasks = Tasks(multitask.Routes(2, ((), ())), 4, (square, square), ("a", "b"), (2, 2))
    network = {
        "amoebanet": AmoebaNet(Stacks(AMOEBANET_A, 1, 2, square, 2)),
        "codeepneat": CoDeepNet(Assembled(codeepneat.plain(2), 2, square, 2)),
        "multitask": MultitaskNetwork(tasks),
        "routed": RoutedNetwork(tasks.task(0)),
    }[kind]
    save_model(tmp_path, network, ["x", "y"], {})
    card = json.loads((tmp_path / "model.json").read_text())
    old = {key: value for key, value in card["architecture"].items() if "input" not in key}
    old.get("routes", old).pop("designs", None)
    card |= {"format": 1, "architecture": old | {"size": 8}}
    (tmp_path / "model.json").write_text(json.dumps(card))
    assert cenas_pl.load(tmp_path).network.architecture == network.architecture


def test_two_files_are_enough(finished_run, photos, tmp_path):
    for name in ("model.json", "model.safetensors"):
        shutil.copy(finished_run / name, tmp_path)
    assert cenas_pl.predict(tmp_path, photos) == cenas_pl.predict(finished_run, photos)


def test_loading_leaves_the_random_state_alone(finished_run):
    before = torch.get_rng_state()
    assert not cenas_pl.load(finished_run).training
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("words", "edit"),
    [
        ("newer format", lambda card: card.update(format=99)),
        ("unknown network", lambda card: card.update(network="os:system")),
        ("class name", lambda card: card["classes"].pop()),
        ("input size", lambda card: card["architecture"]["input"].update(width=10**6)),
        ("does not fit", lambda card: card["architecture"].update(classes=10**11)),
        ("would need", lambda card: card["architecture"]["layers"][0].update(padding=10**5)),
        ("damaged", lambda card: card["architecture"]["layers"][0].update(activation="eval")),
        ("damaged", lambda card: card["architecture"].update(layers=[])),
    ],
)
def test_a_strangers_card_is_refused(run, words, edit):
    card = json.loads((run / "model.json").read_text())
    edit(card)
    (run / "model.json").write_text(json.dumps(card))
    with pytest.raises(cenas_pl.UserError, match=words):
        cenas_pl.load(run)


def test_an_onnx_file_cannot_ask_for_huge_memory(cenas, run, photos):
    model = onnx.load(run / "model.onnx")
    [pads] = [a for a in model.graph.node[2].attribute if a.name == "pads"]
    pads.ints[:] = [20_000] * 4
    (run / "model.onnx").write_bytes(sealed(model, {"classes": '["a", "b", "c"]'}))
    assert cenas("predict", run, photos).refused("model.onnx is damaged")


def test_a_runs_config_is_never_read(cenas, run, photos):
    (run / "config.yaml").write_text("!!python/object/apply:sys.exit [9]")
    commands = [["predict", run, photos], ["evaluate", run, photos], ["export", run]]
    commands.append(["add-class", run, "new", photos / "one", "--out", run.parent / "new"])
    assert [cenas(*command).status for command in commands] == [0] * 4


@pytest.mark.parametrize(
    "name", ["model.json", "model.safetensors", "model.onnx", "features.safetensors", "data.json"]
)
def test_damaged_files_get_one_line_or_still_work(cenas, run, photos, name):
    rng, whole, image = random.Random(name), (run / name).read_bytes(), photos / "one" / "000.png"
    refusals = 0
    for trial in range(24):
        content, at = bytearray(whole), int(len(whole) * rng.random() ** 3)
        content[at : rng.choice([at + 1, at + 1, None])] = rng.randbytes(1)
        (run / name).write_bytes(content)
        if name == "model.onnx":
            ended = cenas("predict", run, image)
        else:
            ended = cenas("add-class", run, "new", image, "--out", run.parent / str(trial))
        assert ended.status == 0 or ended.refused(), ended.err
        assert ended.status == 0 or not (run.parent / str(trial)).exists()
        refusals += ended.status == 2
    assert refusals >= (22 if name == "model.safetensors" else 5)


class Table(Network):
    architecture_type = int

    def __init__(self, architecture):
        super().__init__(architecture)
        self.linear = torch.nn.Linear(architecture, 2)

    def forward(self, rows):
        return self.linear(rows)

    def example(self):
        return torch.ones(1, self.architecture)

    def drawings(self):
        return {}


def test_other_networks_load_and_image_commands_refuse_them(cenas, photos, tmp_path):
    network = Table(3)
    save_model(tmp_path, network, ["a", "b"], {"columns": ["x", "y", "z"]})
    model = cenas_pl.load(tmp_path)
    assert torch.equal(model(network.example()), network(network.example()))
    assert model.preprocessing == {"columns": ["x", "y", "z"]}
    for command, *rest in (
        ["predict", photos],
        ["evaluate", photos],
        ["export"],
        ["add-class", "c", photos, "--out", tmp_path / "new"],
    ):
        assert cenas(command, tmp_path, *rest).refused("cenas_pl.load")
