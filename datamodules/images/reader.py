"""The one image reader, for training and prediction alike. It imports no torch."""

import math
import os
import statistics
import struct
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from .. import DataError
from . import depth
from .colour import in_srgb
from .input import WHITE_16_BIT, Input
from .resizing import fit, reduce, reduced, to_input

T = TypeVar("T")

MAX_PIXELS = 260_000_000
SURVEYED_FILES = 128

# Formats are named so that no file reaches a plugin that starts a program, as EPS does.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
# Pictures all the same, so they are named as skipped where other files are passed over.
_UNREAD_SUFFIXES = {
    *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2"),
    *(".dcm", ".jxl", ".pdf", ".psd", ".svg", ".tga"),
}
IMAGE_SUFFIXES = _UNREAD_SUFFIXES | {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".gif", ".pbm", ".pgm", ".ppm"),
    *(".webp", ".tif", ".tiff", ".avif", ".jp2", ".heic", ".heif", ".hif"),
}
_JPEG = ("JPEG", "MPO")
_ONE_AT_A_TIME_ABOVE_PIXELS = 16_000_000
_large_image = threading.Lock()


def read_image(path: Path | str, input: Input) -> np.ndarray:
    """The image as uint8 [height, width, colours], or a `DataError`."""
    result = _read_or_explain(Path(path), partial(_pixels, input=input))
    if isinstance(result, str):
        raise DataError(f"Cannot read {path}: {result}.")
    return result


def read_images(paths: Iterable[Path | str], input: Input) -> Iterator[np.ndarray | str]:
    """For each path in order, its image or the reason that it is unreadable."""
    return _read_each(paths, partial(_pixels, input=input))


def read_originals(paths: Iterable[Path | str], input: Input) -> Iterator[np.ndarray | str]:
    """As `read_images`, but short of the last step, which is `resizing.to_input`."""
    return _read_each(paths, partial(_original, input=input))


def survey(paths: Sequence[Path]) -> tuple[float, int]:
    """From a sample of the files: their median width over height, and the deep ones' white."""
    sample = paths[:: max(1, math.ceil(len(paths) / SURVEYED_FILES))]
    facts = [each for each in _read_each(sample, _aspect_and_white) if not isinstance(each, str)]
    aspect = math.exp(statistics.median([math.log(aspect) for aspect, _ in facts] or [0]))
    return aspect, max((white for _, white in facts if white), default=WHITE_16_BIT)


def looks_like_image(path: Path) -> bool:
    """By its name, or else by its first bytes."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            open_image(file)
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError | DataError)
    return True


def usable_cores() -> int:
    """Those that this process may run on."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def _read_each(paths: Iterable[Path | str], read: Callable[[IO[bytes]], T]) -> Iterator[T | str]:
    threads = min(usable_cores(), 16)
    pending: deque[Future[T | str]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for path in paths:
            pending.append(pool.submit(_read_or_explain, Path(path), read))
            if len(pending) > 4 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _read_or_explain(path: Path, read: Callable[[IO[bytes]], T]) -> T | str:
    try:
        if not path.is_file():
            return "no such file"
        if path.suffix.lower() in _UNREAD_SUFFIXES:
            return f"{path.suffix[1:].upper()} files are not read; export it as JPEG or PNG"
        with path.open("rb") as file:
            return read(file) if file.peek(1) else "the file is empty"
    except UnidentifiedImageError:
        return "not an image in a known format"
    except Image.DecompressionBombError:
        return "too many megapixels; scale it down"
    except Exception as error:  # Decoders raise all kinds of error on damaged bytes.
        return " ".join(str(error).split()) or type(error).__name__


def open_image(file: IO[bytes]) -> Any:
    """As `Image.open`, whose limit is below a phone's 200 megapixels and is not ours to raise."""
    file.seek(0)
    for decoder in _decoders(file.read(16)):
        file.seek(0)
        with suppress(SyntaxError, IndexError, TypeError, struct.error):
            image = decoder(file)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return image
    raise UnidentifiedImageError


def _decoders(start: bytes) -> Iterator[Callable[..., Any]]:
    """Those that recognise a file's first bytes."""
    Image.preinit()
    for name in _FORMATS:
        if name not in Image.OPEN:
            Image.init()
        decoder, accepts = Image.OPEN[name]
        if accepts and accepts(start) is True:
            yield decoder
    if start[4:8] == b"ftyp" and start[8:12] in _HEIF_BRANDS:
        try:
            from pillow_heif import HeifImageFile
        except ImportError:
            raise DataError("HEIC files need `pip install pillow-heif`") from None
        yield HeifImageFile


def _pixels(file: IO[bytes], input: Input) -> np.ndarray:
    return to_input(_original(file, input), input)


def _original(file: IO[bytes], input: Input) -> np.ndarray:
    """Upright, opaque, 8-bit sRGB or grey, and reduced if it is large."""
    image = open_image(file)
    info = dict(image.info)
    with _memory_for(image):
        if input.fit == "crop":
            square = _central_square(image, input.width)
            return np.asarray(in_srgb(square, {"icc_profile": info.get("icc_profile")}))
        if image.format in _JPEG and (size := reduced(image, input)):
            drafted = image.draft(None, size)  # Decodes at as little as an eighth of the width.
            image = reduce(image, size, drafted and drafted[1])
        image = _opaque(_upright(_in_8_bits(image, file, input.white)))
        if size := reduced(image, input):
            image = reduce(image, size)
    return np.asarray(in_srgb(image, info))


def _central_square(image: Image.Image, size: int) -> Image.Image:
    """What models of format 1 were trained on. Their hashes of those images need it exactly."""
    if image.width * image.height > 2_000_000 and image.format in _JPEG:
        drafted = image.draft(None, (round(size * 1.5),) * 2)
        width, height = drafted[1][2:] if drafted else image.size
        side = min(width, height)
        box = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
        image = image.resize((size, size), Image.Resampling.BILINEAR, box)
    image.load()
    if depth.is_deep_grey(image):
        image = _from_values(np.asarray(image), image, WHITE_16_BIT)
    return fit(_opaque(_upright(image)), size)


def _aspect_and_white(file: IO[bytes]) -> tuple[float, int | None]:
    image = open_image(file)
    aspect, white = image.width / image.height, None
    # The decoders of TIFF and HEIC have turned the size already, and leave no such EXIF.
    if "exif" in image.info and image.format not in ("TIFF", "HEIF"):
        with suppress(Exception):
            if image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
                aspect = 1 / aspect
    with _memory_for(image):
        if image.mode != "F" and (values := _deep_values(image, file)) is not None:
            white = depth.white_of(values)
    return aspect, white


def _memory_for(image: Image.Image) -> AbstractContextManager[object]:
    """Large images take turns. Only a baseline JPEG decodes without memory for every pixel."""
    heavy = image.format not in _JPEG or "progressive" in image.info
    large = image.width * image.height > _ONE_AT_A_TIME_ABOVE_PIXELS
    return _large_image if heavy and large else nullcontext()


def _deep_values(image: Image.Image, file: IO[bytes]) -> np.ndarray | None:
    if depth.is_deep_colour(image):
        return depth.colour_values(image, partial(open_image, file))
    return depth.grey_values(image) if depth.is_deep_grey(image) else None


def _in_8_bits(image: Image.Image, file: IO[bytes], white: int) -> Image.Image:
    values = _deep_values(image, file)
    image.load()
    return image if values is None else _from_values(values, image, white)


def _from_values(values: np.ndarray, image: Image.Image, white: int) -> Image.Image:
    """In 8 bits, with the deep image's EXIF, and white where that is transparent."""
    pixels = depth.to_8_bits(values, white)
    if "transparency" in image.info:
        pixels[(np.atleast_3d(values) == image.info["transparency"]).all(2)] = 255
    result = Image.fromarray(pixels)
    result.info = {key: image.info[key] for key in image.info.keys() - {"transparency"}}
    return result


def _upright(image: Image.Image) -> Image.Image:
    # Pillow turns the pixels before it rewrites the other tags, which cameras often malform.
    with suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _opaque(image: Image.Image) -> Image.Image:
    """The image laid on white."""
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        background = Image.new("RGB", image.size, "white")
        background.paste(image, mask=image)
        return background
    return image if image.mode in ("RGB", "L", "CMYK") else image.convert("RGB")
