"""The images that an export is made from and checked on, and what it gives on them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor

from datamodules import DataError
from datamodules.disk import existing
from datamodules.images.catalogue import match_classes
from datamodules.images.images import Images
from datamodules.images.input import Input
from datamodules.images.reader import read_images
from datamodules.images.splits import ImageSplits

from ..models.saved import Model
from .evaluation import testable
from .origin import Origin, seen_of

CHECK_IMAGES = 10_000
PROJECT_DEPTH = 4
"""How many folders above a run a moved project may begin."""


@dataclass(frozen=True)
class ExportData:
    test: Images
    """At the model's input."""
    train: Images | None
    """None if the images were not found, and `test` has unlabelled stand-ins."""
    notes: list[str]
    wanted: str = ""
    """Which images were not found, in words."""


@dataclass(frozen=True)
class Draft:
    """An export that has been run, and is not yet written."""

    files: dict[Path, bytes]
    size: int
    """Of the model itself."""
    logits: Tensor
    """On the test images."""
    latency_ms: float
    arena_bytes: int | None = None


def find_data(model: Model, data: str | Path | None, data_dir: Path, cache_dir: Path) -> ExportData:
    """`data`, or else the run's own images."""
    origin, input = Origin.read(model.folder), model.classifier().input
    splits = None
    if data is not None:
        kept, seed = (origin.input, origin.seed) if origin else (input, 0)
        splits = ImageSplits(data, size=kept, seed=seed, data_dir=data_dir, cache_dir=cache_dir)
        splits.setup()
    elif origin:
        found = origin.at_hand()
        splits = _read(origin, cache_dir) if found else _moved(origin, model.folder, cache_dir)
    if splits is None:
        wanted = "the run's images" + (f", which were at {origin.data!r}" if origin else "")
        note = f"Accuracy is not measured. For that, give {wanted}, as --data."
        return ExportData(_sample_photos(input), None, [note], wanted)
    test, notes = testable(splits.test, splits.classes, model.classes, seen_of(model.folder))
    train, wanted = _with_added(splits, origin, model.folder) if origin else (splits.train, "")
    return ExportData(test.sample(CHECK_IMAGES).resized(input), train, notes, wanted)


def _with_added(splits: ImageSplits, origin: Origin, folder: Path) -> tuple[Images, str]:
    """With images of the added classes, which int8's ranges must cover; and what is missing."""
    train = splits.train
    for label, (name, files) in enumerate(origin.added.items(), len(splits.classes)):
        if match_classes([name], splits.classes)[0] >= 0:
            continue
        paths = [Path(file if existing(file) else _near(file, folder)) for file in files]
        images = read_images([path for path in paths if path.is_file()], origin.input)
        found = [image for image in images if not isinstance(image, str)]
        if not found:
            return (
                train,
                f"images of every class, and those of {name!r} are no longer where they were",
            )
        train = train.joined(Images.from_arrays(np.stack(found), [label] * len(found), train.input))
    return train, ""


def _read(origin: Origin, cache_dir: Path) -> ImageSplits:
    splits = ImageSplits(
        origin.data,
        test=origin.test,
        size=origin.input,
        seed=origin.seed,
        per_class=origin.per_class,
        data_dir=Path(origin.data_dir),
        cache_dir=cache_dir,
    )
    splits.setup()
    return splits


def _moved(origin: Origin, folder: Path, cache_dir: Path) -> ImageSplits | None:
    """The images where they lie if they moved with the run. Their hashes must confirm it."""
    near = partial(_near, folder=folder)
    data, test, data_dir = near(origin.data), origin.test and near(origin.test), origin.data_dir
    moved = replace(origin, data=data, test=test, data_dir=near(data_dir))
    with suppress(DataError):
        if moved.at_hand():
            splits = _read(moved, cache_dir)
            return splits if origin.seen.includes(splits.train).mean() > 0.5 else None
    return None


def _near(old: str, folder: Path) -> str:
    """Where a path would be if it had moved together with this folder, if anything is there."""
    parts, roots = Path(old).parts, folder.absolute().parents[:PROJECT_DEPTH]
    paths = (root.joinpath(*parts[at:]) for at in range(1, len(parts)) for root in roots)
    return str(next(filter(existing, paths), old))


def _sample_photos(input: Input) -> Images:
    """Tiles of the two photographs that scikit-learn ships."""
    from sklearn.datasets import load_sample_images

    photos = load_sample_images().images
    tiles = [
        tile for photo in photos for row in np.split(photo[:426], 2) for tile in np.split(row, 4, 1)
    ]
    return Images.from_arrays(np.stack(tiles), [0] * len(tiles), input)
