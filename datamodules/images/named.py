"""Data sets that go by name: four that are downloaded and two that need no download."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .arrays import read_npz
from .catalogue import Catalogue, Split
from .downloads import download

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
        download(name, path)
    catalogue = read_npz(path)
    catalogue.standard = True
    return catalogue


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
