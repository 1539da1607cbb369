import os
import pickle
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from datamodules.holdout import holdout_mask
from datamodules.images import images as images_module
from datamodules.images import reader
from datamodules.images.images import Images
from datamodules.images.input import Input
from datamodules.images.splits import labelled

CUDA = pytest.param(
    "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
)


def everything(images):
    return images.take(torch.arange(len(images)))[0].permute(0, 2, 3, 1).cpu().numpy()


@pytest.fixture
def read(tmp_path, folders):
    return lambda: labelled(tmp_path, input=Input(8, 8), **folders)[0]


@pytest.fixture(params=["in memory", "streamed"])
def images(request, save, read, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(images_module, "_memory_limit", lambda device: 0)
    save(*(f"{name}/{i}.png" for name in "ab" for i in range(5)))
    images = read()
    assert images.streamed == (request.param == "streamed")
    return images


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_take_follows_subsets(images, device):
    part = images.to(device).subset([9, 2, 7, 0]).subset(torch.tensor([True, True, False, True]))
    x, y = part.take(torch.tensor([2, 0, 0], device=device))
    assert (x.dtype, y.dtype, x.device.type, y.device.type) == (
        (torch.uint8, torch.int64, device, device)
    )
    assert y.tolist() == [0, 1, 1]
    assert part.labels.is_cpu
    assert [path.name for path in part.paths] == ["4.png", "2.png", "0.png"]
    assert np.array_equal(x[1].permute(1, 2, 0).cpu(), Image.open(part.paths[0]))


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("size", [3, 5, 20])
def test_resizing_agrees_with_the_reader(images, size, device):
    expected = np.stack(
        [reader.read_image(path, Input(size, size)) for path in images.paths]
    ).astype(int)
    images = images.to(device)
    assert np.abs(everything(images.resized(Input(size, size))) - expected).max() == 0
    assert images.resized(Input(size, size)) is images.resized(Input(size, size))
    assert images.resized(Input(8, 8)) is images


def test_remembered_sizes_stay_within_the_limit(monkeypatch):
    monkeypatch.setattr(images_module, "MEMORY_LIMIT", 3 * 30**2)
    images = Images.from_arrays(np.zeros((1, 8, 8), np.uint8), [0])
    first = images.resized(Input(20, 20))
    images.resized(Input(25, 25))
    assert images.resized(Input(20, 20)) is not first
    assert images.resized(Input(31, 31)).streamed


def test_a_pickle_needs_no_files(images, tmp_path):
    part = images.subset([8, 1]).resized(Input(6, 6))
    pickled, expected = pickle.dumps(part), everything(part)
    shutil.rmtree(tmp_path)
    copy = pickle.loads(pickled)
    assert np.array_equal(everything(copy), expected)
    assert copy.labels.tolist() == [1, 0]


def test_holdout_is_stratified_and_seeded():
    labels = np.repeat([0, 1, 2, 3], [100, 10, 2, 1])
    images = Images.from_arrays(np.arange(113, dtype=np.uint8).reshape(-1, 1, 1), labels)
    rest, held = images.holdout(0.2, seed=0)
    assert np.bincount(held.labels, minlength=4).tolist() == [20, 2, 1, 0]
    assert sorted([*everything(rest)[:, 0, 0, 0], *everything(held)[:, 0, 0, 0]]) == [*range(113)]
    assert np.array_equal(everything(held), everything(images.holdout(0.2, seed=0)[1]))
    assert not np.array_equal(everything(held), everything(images.holdout(0.2, seed=1)[1]))


def test_no_holdout_splits_copies_or_empties_a_class():
    random = np.random.default_rng(0)
    for seed in range(200):
        labels, keys = random.integers(4, size=(random.integers(30),)), random.integers(40, size=30)
        keys = keys[: len(labels)]
        held = holdout_mask(labels, keys, random.random(), seed)
        assert not set(keys[held]) & set(keys[~held])
        assert set(labels[~held]) == set(labels)


def test_the_cache_is_used_until_a_file_or_the_cache_changes(save, read, folders, monkeypatch):
    save("a/1.png", "b/1.png")
    first = everything(read())
    with monkeypatch.context() as patch:
        patch.setattr(reader, "_original", lambda file, input: 1 / 0)
        assert np.array_equal(everything(read()), first)
    save("a/1.png")
    changed = read()
    assert np.array_equal(everything(changed)[0], Image.open(changed.paths[0]))
    assert not np.array_equal(everything(changed), first)
    for pattern in ("*.rgb", "*.json"):
        for entry in folders["cache_dir"].rglob(pattern):
            entry.write_bytes(entry.read_bytes()[:20])
        assert np.array_equal(everything(read()), everything(changed))


def test_only_new_and_changed_files_are_decoded(save, read, tmp_path, monkeypatch):
    save(*(f"{name}/{i}.png" for name in "ab" for i in range(1, 6)))
    monkeypatch.setattr(images_module, "MEMORY_LIMIT", 0)
    streamed, decode, decoded = read(), reader._original, []
    first = everything(streamed)
    save("a/0.png", "b/3.png")
    (tmp_path / "a/2.png").unlink()
    monkeypatch.setattr(reader, "_original", lambda *a, **k: decoded.append(1) or decode(*a, **k))
    images = read()
    assert len(decoded) == 2
    assert np.array_equal(everything(images), [np.array(Image.open(p)) for p in images.paths])
    assert np.array_equal(everything(streamed), first)


def test_splits_in_one_folder_stay_cached_together(save, load, tmp_path, monkeypatch):
    save(*(f"é {name}/train/{i}.png" for name in "ab" for i in range(9)))
    save("é a/test/0.png", "é b/test/0.png")
    (tmp_path / "é a/test/empty.png").touch()
    first = load(tmp_path).fingerprint
    monkeypatch.setattr(reader, "_original", lambda file, input: 1 / 0)
    assert load(tmp_path).fingerprint == first


def test_the_cache_does_not_grow_with_every_change(save, read, folders):
    for _ in range(12):
        save("a/1.png", "b/1.png")
        images = read()
        assert np.array_equal(everything(images), [np.array(Image.open(p)) for p in images.paths])
    sizes = [rows.stat().st_size for rows in folders["cache_dir"].rglob("*.rgb")]
    assert max(sizes) <= 4 * everything(images).size


def test_unused_cache_entries_expire(save, read, folders):
    save("a/1.png")
    read()
    old = list(folders["cache_dir"].rglob("*.rgb"))
    for file in old:
        os.utime(file, (0, 0))
    save("b/1.png")
    assert len(read()) == 2
    assert old and not any(file.exists() for file in old)
