"""Data sets that go by name: four that torchvision downloads and two that need no download."""

import tempfile
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image, ImageDraw, ImageFont

from .. import DataError
from ..disk import written_whole
from .arrays import from_arrays, read_npz
from .catalogue import Catalogue, Split
from .resizing import fit

DOWNLOADED = ("cifar10", "stl10", "mnist", "usps")
NAMES = (*DOWNLOADED, "digits", "fonts")

_DIGITS = list("0123456789")
_FONTS = (
    *("DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono", "DejaVuSansMono-Oblique", "DejaVuSerif"),
    *("DejaVuSerif-Italic", "STIXGeneral", "STIXGeneralItalic", "STIXGeneralBolIta"),
    *("cmr10", "cmss10", "cmtt10"),
)


def read_named(name: str, data_dir: Path) -> Catalogue:
    if name not in DOWNLOADED:
        return _digits() if name == "digits" else _fonts()
    path = data_dir / f"{name}.npz"
    if not path.exists():
        _download(name, path)
    catalogue = read_npz(path)
    catalogue.standard = True
    return catalogue


def _download(name: str, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if path.exists():
                return
            with tempfile.TemporaryDirectory(dir=path.parent) as root:
                arrays = _from_torchvision(name, root)
            from_arrays(arrays)
            with written_whole(path) as file:
                np.savez(file, allow_pickle=False, **arrays)
    except Exception as error:  # The network, the archive and the disk can each fail.
        cause = " ".join(str(error).split())[:200]
        raise DataError(
            f"Could not download {name} ({cause}). Check the connection, or put the set at {path}."
        ) from error


def _from_torchvision(name: str, root: str) -> dict[str, np.ndarray]:
    from torchvision import datasets

    arrays: dict[str, np.ndarray] = {}
    for split in ("train", "test"):
        if name == "stl10":
            data = datasets.STL10(root, split=split, download=True)
            images = data.data.transpose(0, 2, 3, 1)
            x, y = np.array([fit(Image.fromarray(image), 32) for image in images]), data.labels
        else:
            data = getattr(datasets, name.upper())(root, train=split == "train", download=True)
            x, y = data.data, data.targets
        arrays |= {f"x_{split}": np.asarray(x), f"y_{split}": np.asarray(y).astype(np.int64)}
    return arrays | {"classes": np.array(_DIGITS if name in ("mnist", "usps") else data.classes)}


def _digits() -> Catalogue:
    """scikit-learn's 1,797 handwritten digits at 8 px. Every fourth of a class is for testing."""
    from sklearn.datasets import load_digits

    data = load_digits()
    digits = Split(np.rint(data.images * 255 / 16).astype(np.uint8), data.target.astype(np.int64))
    test = np.sort(np.concatenate([np.flatnonzero(data.target == d)[3::4] for d in range(10)]))
    train = np.setdiff1d(np.arange(len(digits)), test)
    return Catalogue(list(_DIGITS), train=digits[train], test=digits[test])


def _fonts() -> Catalogue:
    """5,000 digits in matplotlib's fonts at 16 px, light on dark and as tall as the frame."""
    from matplotlib import get_data_path

    folder = Path(get_data_path(), "fonts", "ttf")
    fonts = [ImageFont.truetype(folder / f"{name}.ttf", 36) for name in _FONTS]
    glyphs = [[_glyph(d, font, weight) for font in fonts for weight in range(3)] for d in _DIGITS]
    random = np.random.default_rng(0)
    labels = np.arange(5000) % 10
    images = [_jittered(glyphs[d][random.integers(len(glyphs[d]))], random) for d in labels]
    digits = Split(np.stack(images), labels)
    return Catalogue(
        list(_DIGITS), train=digits[np.arange(4000)], test=digits[np.arange(4000, 5000)]
    )


def _glyph(digit: str, font: ImageFont.FreeTypeFont, weight: int) -> Image.Image:
    image = Image.new("L", (48, 48))
    ImageDraw.Draw(image).text((24, 24), digit, 255, font, "mm", stroke_width=weight)
    return image


def _jittered(glyph: Image.Image, random: np.random.Generator) -> np.ndarray:
    slant, tilt, stretch, shift = random.uniform((-0.3, -0.15, 0.8, -2), (0.3, 0.15, 1.15, 2))
    shear = (1, slant, -24 * slant, tilt, 1, -24 * tilt)
    glyph = glyph.transform(glyph.size, Image.Transform.AFFINE, shear, Image.Resampling.BILINEAR)
    glyph = glyph.crop(glyph.getbbox())
    width = min(round(32 * stretch * glyph.width / glyph.height), 26)
    frame = Image.new("L", (32, 32))
    frame.paste(glyph.resize((width, 32)), (round((32 - width) / 2 + shift), 0))
    sharpness = int(random.integers(8, 17))  # Down to that of scikit-learn's digits.
    frame = frame.resize((sharpness, sharpness), Image.Resampling.BOX)
    return np.asarray(frame.resize((16, 16), Image.Resampling.BILINEAR))
