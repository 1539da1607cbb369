"""The one rule by which a decoded image becomes a model's pixels. It imports no torch.

A large image is first reduced to a bounded *original*, which is cheap to keep. Every input size is
then resized straight from the original, and never from another size.
"""

import math

import numpy as np
from PIL import Image, ImageOps

from .input import Input

_LEAST_BOUND = 384
_BILINEAR = Image.Resampling.BILINEAR


def bound(input: Input) -> int:
    """The side of the square as large as a reduced original. Inputs up to 200 px share one."""
    return _LEAST_BOUND << max(0, math.ceil(math.log2(input.side / 200)))


def reduced(image: Image.Image, input: Input) -> tuple[int, int] | None:
    """The width and height to which the image is reduced, or None if it is small enough."""
    ratio = math.sqrt(image.width * image.height) / bound(input)
    if ratio <= 1.5:
        return None
    return max(1, round(image.width / ratio)), max(1, round(image.height / ratio))


def reduce(
    image: Image.Image, size: tuple[int, int], box: tuple[float, float, float, float] | None = None
) -> Image.Image:
    """By a sharp filter, so that resizing the result is all but the same as resizing the image."""
    return image.resize(size, Image.Resampling.BICUBIC, box, reducing_gap=2)


def fit(image: Image.Image, size: int) -> Image.Image:
    """The central square."""
    return ImageOps.fit(image, (size, size), _BILINEAR)


def to_input(original: np.ndarray, input: Input) -> np.ndarray:
    """From uint8 [height, width] or [height, width, 3] to uint8 of `input.shape`."""
    image = Image.fromarray(original)
    if input.fit == "stretch" and (size := reduced(image, input)):
        image = reduce(image, size)
    if input.colours == 1:
        image = image.convert("L")
    if input.fit == "crop":
        image = fit(image, input.width)
    image = image.resize((input.width, input.height), _BILINEAR)
    return np.array(image.convert("RGB" if input.colours == 3 else "L")).reshape(input.shape)


def all_to_input(originals: np.ndarray, input: Input) -> np.ndarray:
    """`to_input` of each image in an array, many times faster where they are small."""
    count, height, width = originals.shape[:3]
    if originals.shape[1:] == input.shape:
        return originals
    if not count or max(height, width) > _LEAST_BOUND or (input.fit == "crop" and height != width):
        each = [to_input(original, input) for original in originals]
        return np.array(each, np.uint8).reshape(count, *input.shape)
    # Pillow resizes across and then down. Each pass serves all images, laid edge to edge.
    column = Image.fromarray(originals.reshape(count * height, width, *originals.shape[3:]))
    column = column.convert("L") if input.colours == 1 else column
    pixels = np.asarray(column.resize((input.width, column.height), _BILINEAR))
    pixels = pixels.reshape(count, height, -1).swapaxes(0, 1).reshape(height, -1)
    pixels = np.asarray(Image.fromarray(pixels).resize((pixels.shape[1], input.height), _BILINEAR))
    pixels = pixels.reshape(input.height, count, input.width, -1).swapaxes(0, 1)
    return np.broadcast_to(pixels, (count, *input.shape)).copy()
