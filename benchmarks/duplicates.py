"""The search for copies, beside the time that reading the same images takes."""

import argparse
import io
import json
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from datamodules.images.duplicates import find_groups
from datamodules.images.finding import find_images
from datamodules.images.input import Input
from datamodules.images.reader import read_images
from datamodules.images.resizing import to_input
from datamodules.images.thumbnails import thumbnails_of

INPUT = Input(192, 192)


def recompressed(image: Image.Image) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=50)
    return Image.open(file)


def cropped(image: Image.Image, share: float) -> Image.Image:
    x, y = (round(side * share / 2) for side in image.size)
    return ImageOps.crop(image, (x, y, x, y))


EDITS = {
    "resized": lambda image: ImageOps.scale(image, 2 / 3),
    "recompressed": recompressed,
    "mirrored": ImageOps.mirror,
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "turned_5": lambda image: image.rotate(5, Image.Resampling.BILINEAR),
    "cropped_10": lambda image: cropped(image, 0.1),
    "cropped_20": lambda image: cropped(image, 0.2),
}


def drawn(count: int, side: int) -> Iterator[Image.Image]:
    """Scenes of blobs. Every tenth is an edited copy of the one before."""
    random, edits = np.random.default_rng(0), list(EDITS.values())
    for number in range(count):
        if number % 10 < 9:
            blobs = Image.fromarray(random.integers(200, size=(10, 10, 3), dtype=np.uint8))
            yield (image := blobs.resize((side, side)))
        else:
            yield edits[number // 10 % len(edits)](image)


def speed(count: int, files: int, side: int) -> dict[str, float]:
    """Reading is timed on `files` JPEGs, as it costs the same for each. The search takes all."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"IMG_{number}.jpg") for number in range(count)]
        for image, path in zip(drawn(files, side), paths, strict=False):
            image.save(path, quality=90)
        began = time.process_time()
        pixels = np.array(list(read_images(paths[:files], INPUT)))
        reading = (time.process_time() - began) / files
        began = time.process_time()
        thumbnails_of([pixels])
        shrinking = (time.process_time() - began) / files
        thumbnails = thumbnails_of(np.asarray(image)[None] for image in drawn(count, 64))
        began = time.process_time()
        groups = find_groups(thumbnails, np.arange(count) * 2 // count, paths)
        search = (time.process_time() - began) / count + shrinking
    found = (groups[9::10] == groups[8::10][: count // 10]).sum()
    return {
        "images": count,
        "reading_ms_per_image": 1000 * reading,
        "search_ms_per_image": 1000 * search,
        "search_over_reading": search / reading,
        "copies_found": found / (count // 10),
        "false_merges": count - len(set(groups)) - int(found),
        "peak_gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    }


def accuracy(folder: Path, copies: int = 40) -> dict[str, float]:
    """On a folder per class: merges among its own images, and the share of each edit found."""
    paths = find_images([folder])
    labels = np.unique([path.parent.name for path in paths], return_inverse=True)[1]
    thumbnails = thumbnails_of(np.asarray(image)[None] for image in read_images(paths, INPUT))
    merged = len(paths) - len(set(find_groups(thumbnails, labels, paths)))
    sources = np.resize(np.random.default_rng(1).permutation(len(paths)), (len(EDITS), copies))
    edited = thumbnails_of(
        to_input(np.asarray(edit(Image.open(paths[source]).convert("RGB"))), INPUT)[None]
        for edit, chosen in zip(EDITS.values(), sources, strict=True)
        for source in chosen
    )
    groups = find_groups(np.concatenate([thumbnails, edited]), np.append(labels, labels[sources]))
    found = (groups[len(paths) :].reshape(sources.shape) == groups[sources]).mean(1)
    return {"images": len(paths), "merged": merged, **dict(zip(EDITS, found, strict=True))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="*", help="measure merges and misses on these")
    parser.add_argument("--images", type=int, default=100_000, help="how many to draw and search")
    parser.add_argument("--files", type=int, default=2000, help="how many to time reading on")
    parser.add_argument("--side", type=int, default=256, help="of those files")
    options = parser.parse_args()
    results = map(accuracy, options.folders)
    for result in (
        results if options.folders else [speed(options.images, options.files, options.side)]
    ):
        print(json.dumps({key: round(value, 2) for key, value in result.items()}), flush=True)


if __name__ == "__main__":
    main()
