import shutil
import unicodedata

import numpy as np
import pytest
import torch

from datamodules import DataError
from datamodules.images import catalogue
from datamodules.images.input import Input
from datamodules.images.reader import read_image
from datamodules.images.splits import labelled


def files(*folders, each=2):
    return [f"{folder}/{i}.png" for folder in folders for i in range(each)]


def counts(module):
    """Training and test images by class."""
    return {
        name: (int((module.train.labels == i).sum()), int((module.test.labels == i).sum()))
        for i, name in enumerate(module.classes)
    }


def noted(module, *words):
    return any(all(word in note for word in words) for note in module.notes)


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        (["{}"], (1, 1)),
        (["photos/{}"], (1, 1)),
        (["train/{}"], (1, 1)),
        (["{}/monday", "{}/tuesday/am"], (3, 1)),
        (["train/{}", "test/{}"], (2, 2)),
        (["Training/{}", "Validation/{}"], (2, 2)),
        (["train/{}", "val/{}", "test/{}"], (4, 2)),
        (["set/train/{}", "set/test/{}", "set/extra"], (2, 2)),
        (["seg_train/seg_train/{}", "seg_test/seg_test/{}"], (2, 2)),
        (["{}/train", "{}/test"], (2, 2)),
        (["train/{}", "test"], (1, 1)),
    ],
)
def test_layouts(tmp_path, save, load, layout, expected):
    save(*files(*(folder.format(name) for folder in layout for name in ("cat", "dog"))))
    assert counts(load(tmp_path)) == {"cat": expected, "dog": expected}


def test_a_train_can_be_a_class(tmp_path, save, load):
    save(*files("car", "train"))
    assert load(tmp_path).classes == ["car", "train"]


def test_system_files_are_never_classes_and_bad_files_are_named(tmp_path, save, load):
    save(
        *files("a", "b", "__MACOSX/a", ".ipynb_checkpoints", "a/.thumbnails"), "a/._0.png", "x.png"
    )
    for name in (".DS_Store", "a/Thumbs.db", "a/empty.jpg", "a/scan.pdf", "README.txt"):
        (tmp_path / name).touch()
    (tmp_path / "b/cut.png").write_bytes((tmp_path / "x.png").read_bytes()[:99])
    (tmp_path / "a/loop").symlink_to(tmp_path)
    module = load(tmp_path)
    assert counts(module) == {"a": (1, 1), "b": (1, 1)}
    assert [path.name for path, _ in module.skipped] == [
        "x.png",
        "empty.jpg",
        "scan.pdf",
        "cut.png",
    ]
    assert noted(module, "Skipped", "empty.jpg' (the file is empty)", "PDF files", "1 more")


def test_labels_match_by_name(tmp_path, save, load):
    decomposed = unicodedata.normalize("NFD", "café")
    save(*files("train/ant", "train/café", "train/dog", f"test/{decomposed}", "test/Dog "))
    save(*files("test/bee", "val/DOG"))
    (tmp_path / "train/empty").mkdir()
    module = load(tmp_path)
    assert counts(module) == {"ant": (2, 0), "café": (2, 2), "dog": (4, 2)}
    assert noted(module, "No test images", "'ant'")
    assert noted(module, "No training images", "unmeasured", "'bee', 'empty'.")
    assert noted(module, "2 test images", "'bee'")


def test_a_rare_class_stays_in_training(tmp_path, save, load):
    save(*files("common", each=100), "rare/0.png")
    module = load(tmp_path)
    assert counts(module) == {"common": (80, 20), "rare": (1, 0)}
    assert noted(module, "Rare", "rare (1)")
    assert noted(module, "20 of 101", "held out")


def test_added_photos_leave_the_test_set_much_as_it_was(tmp_path, save, load):
    save(*files("a", "b", each=50))
    before = set(load(tmp_path).test.paths)
    save("a/00.png", "a/new.png")
    assert len(before) == 20 and len(before & set(load(tmp_path).test.paths)) >= 18
    assert len(before & set(load(tmp_path, seed=1).test.paths)) < 10


def test_copies_of_training_images_are_not_tested(tmp_path, save, load):
    save(*files("train/a", "train/b", "test/a", "test/b"))
    shutil.copy(tmp_path / "train/a/0.png", tmp_path / "test/a/copy.png")
    shutil.copy(tmp_path / "train/a/1.png", tmp_path / "train/b/mislabelled.png")
    module = load(tmp_path)
    assert "copy.png" not in [path.name for path in module.test.paths]
    assert module.test.resized(Input(5, 5)).paths == module.test.paths
    assert noted(module, "1 test images", "also training")
    assert noted(module, "another class", "mislabelled.png")


def test_testing_on_the_training_data_holds_some_out(tmp_path, save, load):
    save(*files("a", "b"))
    assert counts(load(tmp_path, test=str(tmp_path))) == {"a": (1, 1), "b": (1, 1)}


def test_a_separate_test_set_classes_and_per_class(tmp_path, save, load):
    save(*files("x/a", "x/b", "x/c", each=3), *files("y/c", "y/b"))
    module = load(tmp_path / "x", test=str(tmp_path / "y"), classes=["c", "a"], per_class=2)
    assert counts(module) == {"a": (2, 0), "c": (2, 2)}
    assert [path.name for path in module.train.paths] == ["0.png", "1.png"] * 2


def test_test_images_are_read_as_prediction_reads_them(tmp_path, save, load):
    save(*files("a", "b", each=5))
    module = load(tmp_path, size=4)
    x, y = module.test.resized(Input(7, 7)).take(torch.arange(2))
    assert np.array_equal(
        x.permute(0, 2, 3, 1), [read_image(p, Input(7, 7)) for p in module.test.paths]
    )
    assert torch.equal(y, module.test.labels)


def test_the_fingerprint_follows_content_and_not_place(tmp_path, save, load):
    save(*files("x/a", "x/b"))
    shutil.copytree(tmp_path / "x", tmp_path / "y")
    seen = [load(tmp_path / "x").fingerprint]
    assert load(tmp_path / "y").fingerprint == seen[0]
    save("y/a/0.png")
    seen.append(load(tmp_path / "y").fingerprint)
    (tmp_path / "y/b").rename(tmp_path / "y/c")
    seen.append(load(tmp_path / "y").fingerprint)
    assert len(set(seen)) == 3


@pytest.mark.parametrize(("batch_size", "sizes"), [(128, [5]), (4, [4]), (3, [3, 2])])
def test_no_training_batch_is_one_image(tmp_path, save, load, batch_size, sizes):
    save(*files("train/a", "train/b", "test/a", "test/b"), "train/a/2.png", "test/a/2.png")
    module = load(tmp_path, batch_size=batch_size)
    assert [len(x) for x, _ in module.train_dataloader()] == sizes
    assert torch.equal(torch.cat([y for _, y in module.test_dataloader()]), module.test.labels)


def test_labelled_prefers_the_test_split(tmp_path, save, folders):
    save(*files("train/a", "train/b", "test/b"))
    images, classes, _ = labelled(tmp_path, input=Input(6, 6), **folders)
    assert (images.labels.tolist(), classes, images.input.side) == ([0, 0], ["b"], 6)
    images, classes, _ = labelled(tmp_path / "train", input=Input(6, 6), **folders)
    assert (images.labels.tolist(), classes) == ([0, 0, 1, 1], ["a", "b"])


@pytest.mark.parametrize(
    ("layout", "options", "cause"),
    [
        (["0.png"], {}, "no images in class folders"),
        (files("train", "test"), {}, "no images in class folders"),
        (files("a"), {}, "at least two classes"),
        (files("a", "b", each=1), {}, "no image to spare"),
        (files("train/a", "train/b", "other"), {}, "split or a class"),
        (files("train/a", "train/b", "test/0"), {}, "same names"),
        (files("a", "b"), {"classes": ["a", "z"]}, "no class 'z'"),
        (files("a", "b"), {"test": "cifar11"}, "one of cifar10"),
        (files("a", "b"), {"size": 0}, "size must be"),
        (files("a", "b"), {"per_class": 0}, "at least 1"),
        (files("a", "b", "c", "d"), {}, "limit is 3"),
    ],
)
def test_mistakes_name_their_cause(tmp_path, save, load, monkeypatch, layout, options, cause):
    monkeypatch.setattr(catalogue, "MAX_CLASSES", 3)
    save(*layout)
    with pytest.raises(DataError, match=cause):
        load(tmp_path, **options)
