"""Every path from a file to a model gives it the same pixels."""

import json
import pickle
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image, ImageOps

import cenas_pl
from cenas_pl.config import Recipe
from cenas_pl.deploy.origin import Origin
from cenas_pl.deploy.runtime import Session
from cenas_pl.deploy.stand_ins import StandIns
from cenas_pl.models.graph import GraphNetwork
from cenas_pl.models.saved import save_model
from cenas_pl.systems.cenas.sources.builtin import cifarnet
from cenas_pl.training.augment import Augmented
from datamodules.images import reader
from datamodules.images.images import Images
from datamodules.images.input import Input
from datamodules.images.splits import ImageSplits

INPUTS = [Input(12, 20), Input(12, 20, colours=1)]


def everything(images):
    return images.take(torch.arange(len(images)))[0]


def noise(seed, width, height):
    pixels = np.random.default_rng(seed).integers(256, size=(30, 50, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize((width, height), Image.Resampling.NEAREST)


@pytest.fixture
def data(tmp_path):
    """Small and large files, wider than they are high."""
    for number in range(10):
        path = tmp_path / "photos" / "ab"[number % 2] / f"{number}.{'png' if number % 3 else 'jpg'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        noise(number, *((1000, 600) if number < 4 else (50, 30))).save(path)
    folders = {"data_dir": tmp_path, "cache_dir": tmp_path / "cache"}
    splits = ImageSplits(tmp_path / "photos", size=32, keep_aspect=True, **folders)
    splits.setup()
    return splits


@pytest.mark.parametrize("input", INPUTS)
def test_training_and_every_command_see_the_same_pixels(data, tmp_path, monkeypatch, input):
    network, run, photos = GraphNetwork(cifarnet(2, input)).eval(), tmp_path / "run", data.data
    save_model(run, network, data.classes, {})
    StandIns.views(network, (), data.train).write(run)
    Origin(str(photos), None, "", None, 0, data.train.input).write(run)
    model = cenas_pl.load(run)
    for images in (data.train, data.test):
        still = Augmented.at(input, images.resized(Input(5, 5)), Recipe(shift=0, flip=False))
        assert torch.equal(everything(still) / 255, model.read(images.paths))

    seen, call = [], Session.run
    monkeypatch.setattr(Session, "run", lambda s, x: seen.extend(np.asarray(x)) or call(s, x))
    every = model.read(sorted(photos.glob("*/*")))
    cenas_pl.predict(run, photos)
    cenas_pl.evaluate(run, photos, cache_dir=data.cache_dir)
    photographs = [x for x in seen if x.flat[0] != 0.5]  # Not the pattern that checks a session.
    assert np.array_equal(photographs, torch.cat([every, every]))
    cenas_pl.export(run, cache_dir=data.cache_dir)
    assert np.array_equal(seen[-len(data.test) :], model.read(data.test.paths))

    added = []
    monkeypatch.setattr(
        model.network, "features", lambda x: added.append(x) or torch.rand(len(x), 128)
    )
    cenas_pl.add_class(model, "c", photos, out=tmp_path / "grown")
    assert any(torch.equal(images, every) for images in added)


@pytest.mark.parametrize("input", INPUTS)
def test_the_recipe_in_the_onnx_file_gives_the_same_logits(data, tmp_path, input):
    save_model(tmp_path, GraphNetwork(cifarnet(2, input)), data.classes, {})
    model = cenas_pl.load(tmp_path)
    session = onnxruntime.InferenceSession(cenas_pl.export(model, data=data.data).path)
    metadata = session.get_modelmeta().custom_metadata_map
    assert Input(**json.loads(metadata["input"])) == input
    for path in data.train.paths:
        names = {"Image": Image, "ImageOps": ImageOps, "image": Image.open(path)}
        pixels = np.atleast_3d(eval(metadata["resize"].partition(": ")[2], names))
        assert np.abs(pixels - reader.read_image(path, input).astype(int)).max() <= 2
        [logits] = session.run(None, {"images": np.float32(pixels.transpose(2, 0, 1)[None] / 255)})
        np.testing.assert_allclose(logits, model(model.read(path)).detach(), atol=2e-3)


def test_many_sizes_decode_each_file_once(data, monkeypatch):
    monkeypatch.setattr(reader, "_original", None)
    assert data.train.input == Input(24, 40)
    for side in (16, 64, 192):
        assert everything(data.train.resized(data.train.input.scaled(side))).shape[0] == 8


def test_portable_images_resize_where_their_files_are_missing(data, tmp_path):
    other = Images.from_arrays(np.stack([noise(seed, 9, 9) for seed in range(3)]), [0, 1, 0])
    joined = data.train.joined(other).subset([9, 0, 10, 3])
    expected = [everything(each.resized(INPUTS[0])) for each in (data.train, other)]
    pickled = pickle.dumps(joined.portable(INPUTS))
    shutil.rmtree(tmp_path)
    found = everything(pickle.loads(pickled).resized(INPUTS[0]))
    assert torch.equal(found, torch.cat(expected)[[9, 0, 10, 3]])


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("input", [*INPUTS, Input(40, 7), Input(13, 13), Input(9, 9, fit="crop")])
def test_arrays_give_the_pixels_of_their_files(tmp_path, mode, input):
    images = [noise(seed, 21, 13).convert(mode) for seed in range(40)]
    for number, image in enumerate(images):
        image.save(tmp_path / f"{number}.png")
    found = everything(Images.from_arrays(np.stack(images), [0] * 40).resized(input))
    expected = list(reader.read_images([tmp_path / f"{n}.png" for n in range(40)], input))
    assert np.array_equal(found.permute(0, 2, 3, 1), expected)


@pytest.mark.parametrize(
    ("aspect", "shape"), [(1.1, (96, 96)), (4 / 3, (80, 112)), (0.5, (136, 64)), (30, (48, 192))]
)
def test_an_input_takes_the_shape_of_the_images(aspect, shape):
    assert Input(1, 1).shaped(96, aspect) == Input(*shape)
