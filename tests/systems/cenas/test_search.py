"""The default search: recipes as genes, honest judging, teachers and retraining."""

import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps

import cenas_pl
from cenas_pl.config.parser import make_config
from cenas_pl.pipeline.lifetime import start_run
from cenas_pl.pipeline.stages import open_system
from cenas_pl.systems.cenas.surgery.transplant import packed
from evolution.space import Candidate

OPEN = """
source: {model: scratch}
target: {size: 16}
budget: {params: 8000}
search: {algorithm: challenge, offspring: 2, evaluations: 4}
distill: {teacher: null}
finetune: {epochs: 1, min_steps: 60, batch_size: 16, holdout: 0.25, baseline: false, bf16: false}
trainer: {accelerator: cpu}
"""
"""It leaves the recipe to the search."""
TAUGHT = {"teacher": "timm/test_vit", "views": 60}


@pytest.fixture
def config(tmp_path):
    (tmp_path / "open.yaml").write_text(OPEN)
    return tmp_path / "open.yaml"


def read(folder):
    lines = (folder / "journal.jsonl").read_text().splitlines()
    return json.loads((folder / "result.json").read_text()), [json.loads(line) for line in lines]


def arrows(root):
    noise = np.random.default_rng(0)
    for number in range(120):
        image = Image.fromarray(noise.integers(100, 255, (16, 16, 3), np.uint8))
        x, y = noise.integers(-2, 3, 2)
        ImageDraw.Draw(image).polygon([(3 + x, 8 + y), (12 + x, 3 + y), (12 + x, 13 + y)], "black")
        (folder := root / ("left", "right")[number % 2]).mkdir(parents=True, exist_ok=True)
        (ImageOps.mirror(image) if number % 2 else image).save(
            folder / f"{noise.bytes(4).hex()}.png"
        )
    return root


def test_the_search_finds_that_arrows_must_not_be_mirrored(config, tmp_path):
    result, journal = read(
        cenas_pl.train(arrows(tmp_path / "set"), config=config, out=tmp_path / "r")
    )
    mirrored = [line["metrics"]["accuracy"] for line in journal if line["genome"]["recipe"]["flip"]]
    assert max(mirrored) < 0.9 < result["model"]["test_accuracy"]


def test_a_setting_of_the_users_is_never_searched_over(config, photos, tmp_path):
    fixed = {"learning_rate": 3e-3, "flip": True, "zoom": 0.1}
    search, steps = {"algorithm": "random", "evaluations": 8}, {"steps": 1}
    folder = cenas_pl.train(
        photos, config=config, finetune=fixed, search=search, expansion=steps, out=tmp_path / "r"
    )
    recipes = [line["genome"]["recipe"] for line in read(folder)[1]]
    assert all(recipe | fixed == recipe for recipe in recipes)
    assert len({recipe["turn"] for recipe in recipes}) > 1


def test_nothing_in_the_search_has_met_the_validation_images(
    config, photos, write_digits, tmp_path, offline_timm
):
    extra = write_digits(tmp_path / "extra", 0, 40, 50)
    settings = {"distill": TAUGHT, "target": {"unlabelled": str(extra)}}
    system = open_system(make_config([str(config)], settings, data=photos))
    with start_run(system, tmp_path, 0) as run:
        prepared = system.prepare(run)
        lessons, network = prepared.lessons, prepared.network(prepared.space.seeds()[0], None)
        taught_labels = sum(map(len, prepared.teaching.teacher._labels))
        final = prepared.teaching.final(run, lessons, network)

    def shown(lessons):
        return {*lessons.labelled.keys, *lessons.views.images.keys[lessons.views.pairs.flatten()]}

    held_out, unlabelled = {*system.validation.keys}, {*system.data.unlabelled.keys}
    assert held_out and not held_out & (shown(lessons) | {*prepared.space.probe.keys})
    assert taught_labels == len(system.fitting)
    assert held_out <= shown(final) and unlabelled & shown(lessons)
    torch.testing.assert_close(final.unlabelled.probabilities().sum(1), torch.ones(len(unlabelled)))


def test_a_run_with_unlabelled_images_learns_and_repeats_from_the_teachers_cache(
    config, photos, write_digits, tmp_path, offline_timm
):
    for digit in range(3):
        write_digits(tmp_path / "extra" / "deep" / str(digit), digit, 40, 50)
    target, search = {"unlabelled": str(tmp_path / "extra")}, {"evaluations": 1}
    settings = {"config": config, "target": target, "distill": TAUGHT, "search": search}
    settings |= {"finetune": {"taught": 0.5, "min_steps": 150, "flip": False}}
    first, again = (
        cenas_pl.train(photos, out=tmp_path / name, cache_dir=tmp_path / "cache", **settings)
        for name in "ab"
    )
    assert read(first)[0]["model"]["test_accuracy"] > 0.75
    assert (first / "model.safetensors").read_bytes() == (again / "model.safetensors").read_bytes()


@pytest.mark.parametrize("inherit", [True, False])
def test_without_inheritance_a_candidate_keeps_only_its_own_weights(
    inherit, config, photos, tmp_path
):
    system = open_system(make_config([str(config)], {"expansion.inherit": inherit}, data=photos))
    with start_run(system, tmp_path, 0) as run:
        space = system.prepare(run).space
    genome = space.seeds()[0]
    marked = space.network(genome)
    marked.head.bias.data.fill_(7)

    def takes_them(span):
        candidate = Candidate(genome, inherited=(packed(marked, "scratch"),), span=span)
        return bool((space.candidate_job(candidate).network.head.bias == 7).all())

    assert takes_them((0, 0.4)) == inherit and takes_them((0.4, 1))


def test_retraining_changes_only_the_weights(finished_run, photos, tiny_config, tmp_path):
    def layout(model):
        graph = model.network.architecture
        layers = [vars(layer) | {"name": "", "inputs": ()} for layer in graph.layers]
        return layers, graph.input, graph.mean, graph.std, model.classes

    settings = {"config": tiny_config, "retrain": finished_run, "target": {"size": 24}}
    before = cenas_pl.load(finished_run)
    after = cenas_pl.load(cenas_pl.train(photos, out=tmp_path / "new", **settings))
    assert layout(after) == layout(before)
    assert not torch.equal(after.network.head.weight, before.network.head.weight)
    with pytest.raises(ValueError, match="keeps the classes"):
        cenas_pl.train(arrows(tmp_path / "set"), out=tmp_path / "other", **settings)


@pytest.mark.parametrize(("text", "size"), [("256k", 256e3), ("256kB", 256e3), ("256KiB", 2**18)])
def test_sizes_are_read_with_their_units(text, size):
    assert make_config([], {"budget.ram": text}).budget.ram == size
