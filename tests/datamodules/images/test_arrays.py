import numpy as np
import pytest
import torch
from PIL import Image

from datamodules import DataError
from datamodules.images import arrays
from datamodules.images.input import Input

X = np.random.default_rng(0).integers(256, size=(6, 8, 8, 3), dtype=np.uint8)
GOOD = {
    "x_train": X[:4],
    "y_train": [0, 1, 0, 1],
    "x_test": X[4:],
    "y_test": [1, 0],
    "classes": ["cat", "dog"],
}


@pytest.fixture
def npz(tmp_path):
    def npz(name="a.npz", **changes):
        arrays = {key: value for key, value in (GOOD | changes).items() if value is not None}
        np.savez_compressed(tmp_path / name, **arrays)
        return tmp_path / name

    return npz


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"y_train": [[0.0], [1.0], [0.0], [1.0]]},
        {"classes": [b"cat", b"dog"]},
        {"y_train": ["cat", "dog", "cat", "dog"], "y_test": ["dog", "cat"], "classes": None},
        {"x_train": np.asfortranarray(X[:4]), "ignored": np.array([{}])},
        {"x_val": X[4:], "y_val": [1, 0], "x_test": None, "y_test": None},
    ],
)
def test_forms_of_one_set(npz, load, changes):
    module = load(npz(**changes), size=None)
    x, y = module.train.take(torch.arange(4))
    assert np.array_equal(x.permute(0, 2, 3, 1), X[:4])
    assert (y.tolist(), module.test.labels.tolist()) == ([0, 1, 0, 1], [1, 0])
    assert module.classes == ["cat", "dog"]


def test_grey_oblong_arrays_follow_the_resize_rule(npz, load):
    module = load(npz(x_train=X[:4, :6, :, :1], x_test=X[4:, :6, :, 0]), size=None)
    expected = Image.fromarray(X[4, :6, :, 0]).resize((5, 4), Image.Resampling.BILINEAR)
    assert module.train.input == Input(6, 6)
    x, _ = module.test.resized(Input(4, 5)).take(torch.tensor([0]))
    assert np.array_equal(x[0], [expected] * 3)


def test_only_a_standard_split_keeps_its_copies(npz, load, tmp_path):
    path = npz("usps.npz", x_test=X[3:5])
    assert len(load(path).test) == 1
    assert len(load("usps", data_dir=tmp_path).test) == 2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"y_train": None}, "y_train is missing"),
        ({"x_train": X[:4] / 255}, "uint8"),
        ({"x_train": X[:4].transpose(0, 3, 1, 2)}, "height, width, 3"),
        ({"x_test": X[4:, :4]}, "differ in shape"),
        ({"y_train": [0, 1]}, "one label for each"),
        ({"y_train": np.eye(4)}, "one label for each"),
        ({"y_train": [0, 1, 0.5, np.nan]}, "whole numbers"),
        ({"y_train": [1, 2, 1, 2]}, "from 0"),
        ({"y_test": [-1, 0]}, "from 0"),
        ({"y_test": ["a", "b"]}, "one kind"),
        ({"classes": ["cat", "cat "]}, "repeats 'cat'"),
        ({"classes": ["cat", ""]}, "class name"),
        ({"x_train": np.zeros((4, 999, 999, 3), np.uint8)}, "unpacks to more"),
    ],
)
def test_wrong_contents_name_the_cause(npz, load, monkeypatch, changes, cause):
    monkeypatch.setattr(arrays, "MAX_BYTES", 2**20)
    with pytest.raises(DataError, match=cause):
        load(npz(**changes))


def test_nothing_is_unpickled(npz, load, tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    with pytest.raises(DataError, match="plain arrays"):
        load(npz(classes=np.array([Payload()])))
    assert not (tmp_path / "ran").exists()


def test_fonts_resemble_handwritten_digits(load):
    fonts, digits = load("fonts"), load("digits")
    assert fonts.classes == digits.classes == list("0123456789")
    assert (len(digits.train), len(digits.test)) == (1352, 445)
    assert load("fonts").fingerprint == fonts.fingerprint
    (x, y), (handwritten, truth) = (next(m.train.batches(5000)) for m in (fonts, digits))
    means = torch.stack([x[y == digit].flatten(1).float().mean(0) for digit in range(10)])
    nearest = torch.cdist(handwritten.flatten(1).float(), means).argmin(1)
    assert (nearest == truth).float().mean() > 0.5
