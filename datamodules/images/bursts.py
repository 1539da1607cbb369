"""Frames of one burst: file names and capture times suggest them, and pixels confirm them."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from .catalogue import numbers_padded
from .thumbnails import aligned_distances, layouts

_ROBOFLOW_COPY = re.compile(r"(.+)\.rf\.[0-9a-zA-Z]{16,}")
_SHARED_PARTS = (re.compile(r"(\D*\d+)"), re.compile(r"(.*\d\D+)\d+\D*$"))
"""What a burst's names may share: all to the first number, or all before the last."""
_LAST_NUMBER = re.compile(r"(\d{1,18})\D*$")
_BURST_GAP_SECONDS = 2
_BURST_SIZES = (10, 50)
"""Names join up to a third of a class, within these bounds. Longer bursts join frame by frame."""
_PROBES = 256
_STRANGER_OFFSET = 32
_FRAME_DISTANCE = 0.6
_FALSE_LINKS = 0.05


def burst_links(
    thumbnails: np.ndarray, labels: np.ndarray, paths: Sequence[Path]
) -> Iterator[np.ndarray]:
    """Pairs [2, n] of images from one burst, for each kind of evidence in turn."""
    classes = labels.tolist()
    stems = [path.stem for path in paths]
    # A burst may span train/cat and test/cat, unless the numbering starts again in each.
    folders = list(zip(classes, (path.parent.name for path in paths), strict=True))
    if len(set(zip(folders, stems, strict=True))) < len(paths):
        folders = list(zip(classes, (str(path.parent) for path in paths), strict=True))

    def captured(pattern: re.Pattern[str]) -> list[str | None]:
        return [match[1] if (match := pattern.match(stem)) else None for stem in stems]

    yield _chained(_small_groups(captured(_ROBOFLOW_COPY), classes))
    for pattern in _SHARED_PARTS:
        parts = [part and (at, part) for at, part in zip(folders, captured(pattern), strict=True)]
        yield _confirmed_groups(thumbnails, _small_groups(parts, classes), labels)

    numbers = [int(match[1]) if (match := _LAST_NUMBER.search(stem)) else -1 for stem in stems]
    for order in (numbers, list(map(numbers_padded, stems))):
        rank = np.argsort(np.argsort(order, kind="stable"))
        runs = [each[np.argsort(rank[each])] for each in members_by_key(folders)]
        yield _confirmed_neighbours(thumbnails, runs)

    times = _capture_times(paths)
    timed = [each[~np.isnan(times[each])] for each in members_by_key(classes)]
    runs = [each[np.argsort(times[each], kind="stable")] for each in timed if len(each)]
    yield _confirmed_neighbours(thumbnails, runs)
    shots: list[int | None] = [None] * len(paths)
    for run in runs:
        for shot in np.split(run, np.flatnonzero(np.diff(times[run]) > _BURST_GAP_SECONDS) + 1):
            for image in shot:
                shots[image] = int(shot[0])
    yield _confirmed_groups(thumbnails, _small_groups(shots, classes), labels)


def members_by_key(keys: Iterable[Hashable]) -> list[np.ndarray]:
    """For each key but None, the places that hold it."""
    members = defaultdict(list)
    for place, key in enumerate(keys):
        if key is not None:
            members[key].append(place)
    return list(map(np.array, members.values()))


def _small_groups(keys: Sequence[Hashable], classes: list[int]) -> list[np.ndarray]:
    """The images of a class that share a key, unless they are much of the class."""
    sizes = Counter(classes)
    most = {
        label: min(np.clip(size // 3, *_BURST_SIZES), size - 1) for label, size in sizes.items()
    }
    pairs = zip(classes, keys, strict=True)
    groups = members_by_key(None if key is None else (label, key) for label, key in pairs)
    return [group for group in groups if 1 < len(group) <= most[classes[group[0]]]]


def _confirmed_groups(
    thumbnails: np.ndarray, groups: list[np.ndarray], labels: np.ndarray
) -> np.ndarray:
    """Links for all groups or none: whether images far apart in a group are still much alike."""
    group_of = np.full(len(labels), -1)
    for number, group in enumerate(groups):
        group_of[group] = number
    classes = members_by_key(labels.tolist()) if groups else []
    strangers = _paired((each, np.roll(each, len(each) // 2)) for each in classes)
    first, second = group_of[strangers]
    strangers = strangers[:, (first >= 0) & (first != second)]
    if not strangers.size:
        return _chained([])
    mates = _paired((group, np.roll(group, len(group) // 2)) for group in groups)
    within, between = (
        np.median(1 - (layouts(first) * layouts(second)).sum((1, 2)))
        for first, second in (thumbnails[_sample(mates)], thumbnails[_sample(strangers)])
    )
    return _chained(groups if within < 0.6 * between else [])


def _confirmed_neighbours(thumbnails: np.ndarray, runs: list[np.ndarray]) -> np.ndarray:
    """The consecutive images that are more alike than images far apart in a run almost ever are."""
    runs = [run for run in runs if len(run) > 3]
    if not runs:
        return _chained([])
    pairs = _chained(runs)
    strangers = _paired((run, np.roll(run, min(len(run) // 2, _STRANGER_OFFSET))) for run in runs)
    near, far = (
        np.sort(_frame_distances(thumbnails, _sample(each))) for each in (pairs, strangers)
    )
    found = np.arange(1, len(near) + 1) / len(near)
    chance = (np.searchsorted(far, near, "right") + 0.5) / len(far)
    limits = near[np.isfinite(near) & (chance <= _FALSE_LINKS * found)]
    if not len(limits):
        return _chained([])
    return pairs[:, _frame_distances(thumbnails, pairs) <= limits[-1]]


def _frame_distances(thumbnails: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Small for the same details under the same light, and infinite where the details differ."""
    first, second = thumbnails[pairs]
    details = aligned_distances(first, second)
    light = (np.maximum(first, second) - np.minimum(first, second)).mean((1, 2))
    light /= first.mean((1, 2)) + second.mean((1, 2)) + 1
    return np.where(details < _FRAME_DISTANCE, details * light, np.inf)


def _sample(pairs: np.ndarray) -> np.ndarray:
    return pairs[:, np.random.default_rng(0).permutation(pairs.shape[1])[:_PROBES]]


def _chained(runs: list[np.ndarray]) -> np.ndarray:
    return _paired((run[:-1], run[1:]) for run in runs)


def _paired(parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    return np.concatenate([np.empty((2, 0), np.int64), *map(np.stack, parts)], 1)


def _capture_times(paths: Sequence[Path]) -> np.ndarray:
    """In seconds, or NaN. Files are opened only if some of a sample have a time."""
    sample = paths[:: len(paths) // 32 + 1]
    if np.isnan(list(map(_capture_time, sample))).all():
        return np.full(len(paths), np.nan)
    return np.array(list(map(_capture_time, paths)))


def _capture_time(path: Path) -> float:
    formats = [name for name in ("JPEG", "TIFF", "HEIF") if name != "HEIF" or name in Image.OPEN]
    # Cameras malform their tags in every way.
    with suppress(Exception), Image.open(path, formats=formats) as image:
        tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
        year, month, day, hour, minute, second = map(
            int, re.findall(r"\d+", tags[ExifTags.Base.DateTimeOriginal])[:6]
        )
        return (datetime(year, month, day, hour, minute, second) - datetime.min).total_seconds()
    return np.nan
