"""Images of more than 8 bits a channel. It imports no torch."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from .. import DataError

_BITS, _PHOTOMETRIC, _SAMPLE_FORMAT = 258, 262, 339
_WHITE_IS_ZERO, _UNSIGNED = 0, 1
_LOW_BYTES = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B"}
_LOW_BYTES["RGB;16N"] = "RGB;16B" if sys.byteorder == "little" else "RGB;16L"


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def is_deep_colour(image: Image.Image) -> bool:
    """Ask before the image is loaded."""
    return any(_raw_mode(tile) in _LOW_BYTES for tile in getattr(image, "tile", ()))


def grey_values(image: Image.Image) -> np.ndarray:
    """More is brighter. Pillow leaves both of these TIFF conventions to its caller."""
    values, tags = np.asarray(image), getattr(image, "tag_v2", None)
    if tags is None:
        return values
    if image.mode == "I" and tags.get(_SAMPLE_FORMAT, (_UNSIGNED,))[0] == _UNSIGNED:
        values = values.view(np.uint32)
    if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        values = (1 if image.mode == "F" else 2 ** tags[_BITS][0] - 1) - values
    return values


def colour_values(image: Image.Image, open_again: Callable[[], Any]) -> np.ndarray:
    """Pillow keeps each value's high byte. Decoding with the other byte order gives the low one."""
    high, low = np.asarray(image), open_again()
    low.tile = [tile._replace(args=_for_low_bytes(tile)) for tile in low.tile]
    return high.astype(np.uint16) << 8 | np.asarray(low)


def white_of(values: np.ndarray) -> int:
    """The largest value of the fewest bits that hold these, a few hot pixels aside."""
    brightest = int(np.quantile(values.ravel()[:: 1 + values.size // 10**5], 0.999))
    return 2 ** max(8, brightest.bit_length()) - 1


def to_8_bits(values: np.ndarray, white: int) -> np.ndarray:
    """Floats run from 0 to 1. Whole numbers above `white` are clipped, unless most of them are."""
    if values.dtype.kind == "f":
        if not 0 <= values.min() <= values.max() <= 1:
            raise DataError("values outside 0 to 1; save it with 8 or 16 bits")
        white = 1
    elif values.min() < 0 or np.count_nonzero(values > white) > values.size / 2:
        raise DataError(f"values outside 0 to {white}; scale it as the training images are")
    return np.rint(values * np.float32(255 / white)).clip(0, 255).astype(np.uint8)


def _raw_mode(tile: Any) -> object:
    return tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args


def _for_low_bytes(tile: Any) -> object:
    mode = _LOW_BYTES[str(_raw_mode(tile))]
    return (mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode
