"""Whole runs of the default method."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn

import cenas_pl
from cenas_pl.models.saved import save_model
from cenas_pl.systems.cenas.sources import loading
from cenas_pl.systems.cenas.surgery.anatomy import Anatomy
from cenas_pl.systems.cenas.surgery.express import Source, express
from evolution.genomes.expansion import Added, Filters


@pytest.fixture
def train(photos, tiny_config, tmp_path):
    def train(data=photos, out="run", **sections):
        folder = cenas_pl.train(data, config=tiny_config, out=tmp_path / out, **sections)
        return folder, json.loads((folder / "result.json").read_text())

    return train


def test_a_run_learns_within_its_budget_and_reports_what_it_saved(finished_run):
    result = json.loads((finished_run / "result.json").read_text())
    model = cenas_pl.load(finished_run)
    assert result["model"]["params"] == sum(p.numel() for p in model.parameters()) <= 30000
    assert result["baseline"]["params"] <= 30000
    assert result["model"]["test_accuracy"] > 0.9
    assert len((finished_run / "journal.jsonl").read_text().splitlines()) == 4
    assert "convnet_tiny" in (finished_run / "report.html").read_text()


def test_test_data_has_no_say_in_the_model(train, write_digits, tmp_path):
    weights = []
    for start, names in ((40, ["zero", "one", "two"]), (60, ["two", "zero", "one"])):
        for digit, name in enumerate(names):
            write_digits(tmp_path / str(start) / name, digit, start, start + 5)
        settings = {"finetune": {"finalists": 2, "keep": 2}, "distill": {"teacher": "baseline"}}
        settings["distill"]["views"] = 200
        folder, _ = train(
            out=f"{start}-run", target={"test": str(tmp_path / str(start))}, **settings
        )
        weights.append((folder / "model.safetensors").read_bytes())
    assert weights[0] == weights[1]


def test_no_budget_gives_a_front_and_the_cheapest_that_is_as_good(train):
    search = {"algorithm": "nsga2", "population": 6, "evaluations": 12}
    folder, result = train(budget={"params": None}, search=search, finetune={"finalists": 3})
    macs = [entry["macs"] for entry in result["front"]]
    assert len(set(macs)) == len(macs) > 1
    for entry in result["front"]:
        assert cenas_pl.load(folder / entry["path"]).network.cost()["macs"] == entry["macs"]


def test_without_fine_tuning_the_solved_head_is_delivered(train):
    _, result = train(finetune={"epochs": 0})
    assert result["model"]["test_accuracy"] > 0.8


def test_a_latency_budget_holds_for_the_measured_figure(train, monkeypatch):
    """A stand-in clock, on which a layer has a cost of its own that MACs do not show."""

    def latency(network):
        return network.cost()["macs"] / 1e6 + 0.05 * len(network.architecture.layers)

    monkeypatch.setattr("cenas_pl.systems.cenas.surgery.budget.latency_ms", latency)
    folder, _ = train(budget={"params": None, "latency_ms": 2}, finetune={"epochs": 0})
    assert 1 < latency(cenas_pl.load(folder).network) <= 2


def test_timm_sources_and_teacher_and_an_earlier_run_share_one_search(
    train, finished_run, offline_timm
):
    names = ["timm/mobilenetv3_small_050", str(finished_run)]
    folder, result = train(
        source=names,
        target={"size": 32},
        budget={"params": None, "macs": 6e5},
        expansion={"sizes": [16, 32]},
        search={"evaluations": 5},
        distill={"teacher": ["timm/test_vit", "timm/test_resnet"], "views": 10},
        finetune={"epochs": 1, "turn": 10, "zoom": 0.3, "frozen": 0.1},
    )
    lines = map(json.loads, (folder / "journal.jsonl").read_text().splitlines())
    assert {line["genome"]["source"] for line in lines} == set(names)
    assert result["model"]["macs"] <= 6e5


def test_the_users_own_module_is_a_source_and_is_left_unchanged(train):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()
    module = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 4))
    before = module[0].weight.clone()
    _, result = train(source={"model": module, "size": 16}, budget={"params": 3000})
    assert result["model"]["params"] <= 3000
    assert torch.equal(module[0].weight, before)


@pytest.mark.parametrize("counts", [(2, 2), (30, 1)])
def test_very_few_images_still_train(train, write_digits, tmp_path, counts):
    for digit, count in enumerate(counts):
        write_digits(tmp_path / "few" / str(digit), digit, 0, count)
    settings = {"finetune": {"epochs": 2}, "distill": {"teacher": "baseline", "views": 20}}
    folder, _ = train(tmp_path / "few", **settings)
    assert cenas_pl.load(folder).classes == ["0", "1"]


def test_blank_images_give_a_model_and_no_nan(train, tmp_path):
    for label, grey in (("black", 0), ("white", 250)):
        (tmp_path / "blank" / label).mkdir(parents=True)
        for number in range(5):
            pixels = np.full((8, 8), grey + number, np.uint8)
            Image.fromarray(pixels).save(tmp_path / "blank" / label / f"{number}.png")
    folder, _ = train(tmp_path / "blank")
    assert all(p.isfinite().all() for p in cenas_pl.load(folder).parameters())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--budget.params", "50"], ["budget.params", "smallest"]),
        (["--source.model", "convnett"], ["convnett", "convnet_small"]),
        (["--source.model", "timm/nothing"], ["timm", "nothing"]),
        (["--source.model", "timm/test_vit"], ["cannot be a source", "at layer"]),
        (["--source.data", "null"], ["source.data"]),
        (["--source.data", "imagenet"], ["imagenet"]),
        (["--distill.teacher", "resnet"], ["distill.teacher"]),
        (["--search.mutations", "{grow_wings: 1}"], ["grow_wings"]),
        (["--target.size", "4"], ["too small"]),
    ],
)
def test_a_mistake_gets_one_line_before_anything_is_trained(
    cenas, photos, tiny_config, tmp_path, offline_timm, options, words
):
    out, cache = tmp_path / "run", tmp_path / "cache"
    ended = cenas(
        "train", photos, "--config", tiny_config, "--out", out, "--cache_dir", cache, *options
    )
    assert ended.refused(*words), ended.err
    assert not out.exists() and not (cache / "sources").exists()


def test_a_diverged_model_is_not_delivered(train, tmp_path):
    with pytest.raises(ValueError, match="lower any learning rate"):
        train(finetune={"learning_rate": 1e30, "epochs": 2, "baseline": False})
    assert not (tmp_path / "run" / "model.json").exists()


def test_a_teacher_sees_images_at_its_own_size(train):
    """CifarNet's dense layer would fail at any other."""
    earlier, _ = train(source="cifarnet", out="earlier", finetune={"epochs": 0})
    distill, finetune = {"teacher": "baseline", "views": 50}, {"epochs": 1}
    _, result = train(source=earlier, target={"size": 12}, distill=distill, finetune=finetune)
    assert result["model"]["input_size"] == 16


def test_a_large_set_trains_without_the_frozen_teacher(train, monkeypatch):
    monkeypatch.setattr("cenas_pl.systems.cenas.system.TAUGHT_IMAGES", 20)
    folder, result = train(distill={"teacher": "timm/never_loaded", "views": 20})
    assert result["model"]["test_accuracy"] > 0.9
    assert "No teacher is used" in (folder / "report.html").read_text()


def test_what_an_earlier_run_trained_on_is_not_tested_on(train, finished_run):
    folder, _ = train(source=finished_run, seed=5, target={"size": 12}, finetune={"epochs": 0})
    assert f"test images that {finished_run} was trained on" in (folder / "report.html").read_text()


def test_a_grown_network_grows_again_as_a_source(finished_run, tmp_path):
    def grown(folder):
        network = loading.open_trained(str(folder)).network
        anatomy = Anatomy("", network.architecture, [16])
        layer = Added(0, 3, Filters(anatomy.skeleton.widths[0]))
        genome = replace(anatomy.skeleton.whole(16), added=(layer,))
        return express(Source(network, anatomy, torch.eye(3)), genome)

    save_model(tmp_path, grown(finished_run), list("abc"), {})
    twice, first, images = grown(tmp_path), cenas_pl.load(finished_run), torch.rand(4, 3, 16, 16)
    assert len(twice.units) == len(first.network.units) + 2
    torch.testing.assert_close(twice(images), first(images), atol=1e-4, rtol=1e-4)


def test_a_failed_download_is_one_line(monkeypatch):
    def fail(*_, **__):
        raise OSError("no route to the hub\nmore detail")

    monkeypatch.setattr(timm, "create_model", fail)
    with pytest.raises(ValueError, match=r"timm/resnet18: no route to the hub$"):
        loading.open_trained("timm/resnet18")


def test_a_changed_source_folder_is_noticed(train, finished_run, tmp_path):
    source = shutil.copytree(finished_run, tmp_path / "source")
    other, _ = train(source=source, finetune={"epochs": 0})
    for name in ("model.json", "model.safetensors"):
        shutil.copy(other / name, source)
    with pytest.raises(ValueError, match="other data"):
        train(source=source, finetune={"epochs": 0})
