"""The one image reader, for training and prediction alike. It imports no torch."""

import io
import os
import threading
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from .. import DataError

RESIZE_RULE = (
    "Turn upright by EXIF, convert to sRGB on a white background, scale the shorter side to the "
    "input size with an antialiased bilinear filter and crop the centre: "
    "ImageOps.fit(ImageOps.exif_transpose(image).convert('RGB'), (size, size), Image.BILINEAR)"
)
MAX_PIXELS = 260_000_000

# Formats are named so that no file reaches a plugin that starts a program, as EPS does.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "HEIF", "JPEG2000")
# Pictures all the same, so they are named as skipped where other files are passed over.
_UNREAD_SUFFIXES = {
    *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2"),
    *(".dcm", ".jxl", ".pdf", ".psd", ".svg", ".tga"),
}
IMAGE_SUFFIXES = _UNREAD_SUFFIXES | {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".gif", ".pbm", ".pgm", ".ppm"),
    *(".webp", ".tif", ".tiff", ".avif", ".jp2", ".heic", ".heif", ".hif"),
}
_DRAFT_ABOVE_PIXELS = 2_000_000
_DRAFT_MARGIN = 1.5
_ONE_AT_A_TIME_ABOVE_PIXELS = 16_000_000
_large_image = threading.Lock()

register_heif_opener()
# Pillow's own limit is below a phone's 200 megapixels, and it warns of harmless flaws in tags.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", module=r"PIL\.")


def read_image(path: Path | str, size: int) -> np.ndarray:
    """The image as uint8 [size, size, 3] by `RESIZE_RULE`, or a `DataError`."""
    result = _read_or_explain(Path(path), size)
    if isinstance(result, str):
        raise DataError(f"Cannot read {path}: {result}.")
    return result


def read_images(paths: Iterable[Path | str], size: int) -> Iterator[np.ndarray | str]:
    """For each path in order, its image or the reason that it is unreadable."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(cores or 1, 16)
    pending: deque[Future[np.ndarray | str]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for path in paths:
            pending.append(pool.submit(_read_or_explain, Path(path), size))
            if len(pending) > 4 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def fit(image: Image.Image, size: int) -> Image.Image:
    return ImageOps.fit(image, (size, size), Image.Resampling.BILINEAR)


def looks_like_image(path: Path) -> bool:
    """By its name, or else by its first bytes."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    try:
        if not path.is_file():
            return False
        Image.open(path, formats=_FORMATS).close()
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)
    return True


def _read_or_explain(path: Path, size: int) -> np.ndarray | str:
    try:
        if not path.is_file():
            return "no such file"
        if path.suffix.lower() in _UNREAD_SUFFIXES:
            return f"{path.suffix[1:].upper()} files are not read; export it as JPEG or PNG"
        with path.open("rb") as file:
            if not file.peek(1):
                return "the file is empty"
            return _decode(Image.open(file, formats=_FORMATS), size)
    except UnidentifiedImageError:
        return "not an image in a known format"
    except Image.DecompressionBombError:
        return f"more than {MAX_PIXELS // 10**6} megapixels; scale it down"
    except Exception as error:  # Decoders raise all kinds of error on damaged bytes.
        return " ".join(str(error).split()) or type(error).__name__


def _decode(image: Image.Image, size: int) -> np.ndarray:
    pixels = image.width * image.height
    if pixels > MAX_PIXELS:
        raise Image.DecompressionBombError
    profile = image.info.get("icc_profile")
    with _large_image if pixels > _ONE_AT_A_TIME_ABOVE_PIXELS and _heavy(image) else nullcontext():
        if pixels > _DRAFT_ABOVE_PIXELS and image.format in ("JPEG", "MPO"):
            image = _draft(image, size)
        image.load()
        image = fit(_opaque(_upright(image)), size)
    return np.array(_srgb(image, profile))


def _heavy(image: Image.Image) -> bool:
    """Only a baseline JPEG decodes without memory for every pixel."""
    return image.format not in ("JPEG", "MPO") or "progressive" in image.info


def _draft(image: Image.Image, size: int) -> Image.Image:
    """The centre square of a JPEG, decoded at as little as an eighth of its width."""
    least = round(size * _DRAFT_MARGIN)
    drafted = image.draft(None, (least, least))
    width, height = drafted[1][2:] if drafted else image.size
    side = min(width, height)
    box = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
    return image.resize((size, size), Image.Resampling.BILINEAR, box)


def _upright(image: Image.Image) -> Image.Image:
    # Pillow turns the pixels before it rewrites the other tags, which cameras often malform.
    with suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _opaque(image: Image.Image) -> Image.Image:
    """The image in 8 bits a channel, laid on white."""
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        white = 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise DataError(f"values outside 0 to {white}; save it with 8 or 16 bits")
        grey = np.rint(values * np.float32(255 / white)).astype(np.uint8)
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        return Image.fromarray(grey)
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        background = Image.new("RGB", image.size, "white")
        background.paste(image, mask=image)
        return background
    return image if image.mode in ("RGB", "L", "CMYK") else image.convert("RGB")


def _srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if isinstance(profile, bytes) and (transform := _to_srgb(profile, image.mode)):
        return transform.apply(image)
    return image.convert("RGB")


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where the profile is sRGB already, damaged or made for another mode."""
    with suppress(OSError, ValueError, ImageCms.PyCMSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if mode != "L" and not ImageCms.getProfileDescription(source).startswith("sRGB IEC"):
            return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    return None
