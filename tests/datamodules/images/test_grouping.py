"""Copies and bursts in the sets of a run."""

import pickle
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

from datamodules.holdout import holdout_mask
from tests.scenes import scene


@pytest.fixture
def put(tmp_path):
    """Writes scenes, each as itself and as these edits, under names that end with its number."""

    def put(folder, seeds, edits=(Image.Image.copy,)):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for seed in seeds:
            for edit in edits:
                name = np.random.default_rng([seed, *edit.__name__.encode()]).bytes(4).hex()
                edit(scene(seed)).save(tmp_path / folder / f"{name}-{seed}x.png")

    return put


def turned(image):
    return image.rotate(3, Image.Resampling.BILINEAR)


def scenes(images):
    return [int(path.stem[9:-1]) for path in images.paths]


def noted(data, *words):
    return any(all(word in note for word in words) for note in data.notes)


def test_copies_stay_on_one_side_of_every_split(tmp_path, put, load):
    put("set/a", range(10), (Image.Image.copy, turned, ImageOps.mirror))
    put("set/b", range(10, 20), (Image.Image.copy, turned, ImageOps.mirror))
    data = load(shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set"), size=48)
    sides = [*pickle.loads(pickle.dumps(data.train)).holdout(0.25, seed=0), data.test]
    assert [len(set(scenes(side))) for side in sides] == [12, 4, 4]
    assert list(map(len, sides)) == [36, 12, 12]
    assert noted(data, "40 of 60", "copies") and not data.test_copies.any()


def test_copies_in_a_users_test_set_are_marked(tmp_path, put, load):
    put("train/a", range(8))
    put("train/b", range(10, 18))
    put("test/a", [0, 1, 30, 31], [turned])
    put("test/b", [10, 32])
    data = load(tmp_path, size=48)
    marked = dict(zip(scenes(data.test), data.test_copies, strict=True))
    assert marked == {0: True, 1: True, 30: False, 31: False, 32: False}
    assert noted(data, "2 of 5 test images", "copies")
    data.leave_out(np.isin(scenes(data.test), [0, 30]), "are known")
    assert scenes(data.test.subset(data.test_copies)) == [1]


def test_a_class_that_is_one_burst_is_tested_with_a_warning(tmp_path, put, load):
    put("a", range(10))
    (tmp_path / "b").mkdir()
    frame = scene(99)
    for number in range(100):
        frame = Image.blend(frame, scene(100 + number), 0.05)
        ImageOps.autocontrast(frame).save(tmp_path / f"b/{number}.png")
    data = load(tmp_path, size=48)
    frames = sorted(int(path.stem) for path in data.test.subset(data.test_copies).paths)
    assert frames == list(range(frames[0], frames[0] + 20))
    assert noted(data, "'b'", "one burst")


def test_unlabelled_images_leak_nothing(tmp_path, put, load):
    put("set/train/a", range(8))
    put("set/train/b", range(10, 18))
    put("set/test/a", [20, 21])
    put("more/deep/down", [0, 20, *range(30, 40)])
    put("more", [1, 21, 30], [turned])
    data = load(tmp_path / "set", size=48, unlabelled=tmp_path / "more")
    assert sorted(scenes(data.unlabelled)) == [1, 30, *range(30, 40)]
    assert set(data.unlabelled.labels.tolist()) == {-1}
    both = (
        [*scenes(data.train), *scenes(data.unlabelled)],
        data.train.joined(data.unlabelled).groups,
    )
    assert len(set(both[0])) == len(set(both[1])) == len(set(zip(*both, strict=True)))
    assert noted(data, "2 unlabelled", "test images") and noted(data, "1 unlabelled", "training")
    without = load(tmp_path / "set", size=48)
    assert not len(without.unlabelled) and without.fingerprint != data.fingerprint


@pytest.mark.parametrize("seed", range(5))
def test_a_group_that_is_most_of_its_class_is_not_held_out(seed):
    groups = np.array([0] * 60 + list(range(1, 41)))
    held = holdout_mask(np.zeros(100, int), groups, 0.2, seed)
    assert (held[:60].sum(), held[60:].sum()) == (0, 20)
