"""Segmentation masks that lie among the photos of a class."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from PIL import Image

from .catalogue import ANNOTATION_FOLDER
from .reader import open_image

_MASK_ENDING = re.compile(r"[-_. ](masks?|seg|segmentation|gt|labels?)([-_ ]?\d+)?$", re.IGNORECASE)
_PROBES = 5


def without_masks(images: list[Path], folder: Path) -> list[Path]:
    """A mask has its photo's name, is marked by its folder, ending or format, and is flat."""
    stems = [_MASK_ENDING.sub("", path.stem) for path in images]
    counts = Counter(stems)
    jpegs = {path.with_suffix("") for path in images if path.suffix.lower() in (".jpg", ".jpeg")}
    masks = [
        path
        for path, stem in zip(images, stems, strict=True)
        if counts[stem] > 1
        and (
            stem != path.stem
            or any(map(ANNOTATION_FOLDER.fullmatch, path.relative_to(folder).parts[:-1]))
            or (path.suffix.lower() == ".png" and path.with_suffix("") in jpegs)
        )
    ]
    probes = masks[:: len(masks) // _PROBES + 1]
    if len(masks) == len(images) or 2 * sum(map(_is_flat, probes)) <= len(probes):
        return images
    dropped = set(masks)
    return [path for path in images if path not in dropped]


def _is_flat(path: Path) -> bool:
    """Whether a few shades make up nearly all of the image."""
    # A damaged file is named when it is read.
    with suppress(Exception), path.open("rb") as file:
        sample = open_image(file).resize((64, 64), Image.Resampling.NEAREST)
        counts = sample.convert("L").histogram()
        return sum(sorted(counts)[-8:]) > 0.9 * sum(counts)
    return False
