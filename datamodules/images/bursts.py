"""Frames of one burst: file names and capture times suggest them, and pixels confirm them."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import numpy as np
from PIL import ExifTags

from .catalogue import numbers_padded
from .reader import open_image
from .thumbnails import aligned_distances, layouts

_ROBOFLOW_COPY = re.compile(r"(.+)\.rf\.[0-9a-zA-Z]{16,}")
_SHARED_PARTS = (re.compile(r"(\D*\d+)"), re.compile(r"(.*\d\D+)\d+\D*$"))
"""What a burst's names may share: all to the first number, or all before the last."""
_LAST_NUMBER = re.compile(r"(\d{1,18})\D*$")
_BURST_GAP_SECONDS = 2
_BURST_SIZES = (10, 50)
"""Names join up to a third of a class, within these bounds. Longer bursts join frame by frame."""
_PROBES = 256
_FAR = 50
_FRAME_DISTANCE = 0.6
"""Between frames of a burst at most, as a share of the distance between images far apart."""
_LEAST_SHARE = 0.1
"""Of consecutive images. Where fewer are alike, the order is taken to say nothing."""
_FALSE_LINKS = 0.05


def burst_links(
    thumbnails: np.ndarray, labels: np.ndarray, paths: Sequence[Path]
) -> Iterator[np.ndarray]:
    """Pairs [2, n] of images from one burst, for each kind of evidence in turn."""
    classes = labels.tolist()
    stems = [path.stem for path in paths]
    # A burst may span folders, such as train/ and test/, unless the numbering starts again in each.
    restarts = len(set(zip(classes, stems, strict=True))) < 0.95 * len(paths)
    parents = [str(path.parent) if restarts else "" for path in paths]
    folders = list(zip(classes, parents, strict=True))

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
    strangers = _far_apart(classes)
    first, second = group_of[strangers]
    strangers = strangers[:, (first >= 0) & (first != second)]
    if not strangers.size:
        return _chained([])
    mates = _far_apart(groups)
    within, between = (
        np.median(1 - (layouts(first) * layouts(second)).sum((1, 2)))
        for first, second in (thumbnails[_sample(mates)], thumbnails[_sample(strangers)])
    )
    return _chained(groups if within < _FRAME_DISTANCE * between else [])


def _confirmed_neighbours(thumbnails: np.ndarray, runs: list[np.ndarray]) -> np.ndarray:
    """The consecutive images that are more alike than images far apart in a run almost ever are."""
    runs = [run for run in runs if len(run) > 3]
    if not runs:
        return _chained([])
    pairs = _chained(runs)
    strangers = _far_apart(runs)
    # Different things in one session's light are alike too, but not in their details.
    most = _FRAME_DISTANCE * np.median(aligned_distances(*thumbnails[_sample(strangers)]))
    near, far = (
        np.sort(_frame_distances(thumbnails, _sample(p), most)) for p in (pairs, strangers)
    )
    found = np.arange(1, len(near) + 1) / len(near)
    chance = (np.searchsorted(far, near, "right") + 0.5) / len(far)
    limits = near[np.isfinite(near) & (found >= _LEAST_SHARE) & (chance <= _FALSE_LINKS * found)]
    if not len(limits):
        return _chained([])
    return pairs[:, _frame_distances(thumbnails, pairs, most) <= limits[-1]]


def _frame_distances(thumbnails: np.ndarray, pairs: np.ndarray, most: float) -> np.ndarray:
    """Small for the same details in the same light; infinite if details differ by over `most`."""
    first, second = thumbnails[pairs]
    details = aligned_distances(first, second)
    light = (np.maximum(first, second) - np.minimum(first, second)).mean((1, 2))
    light /= first.mean((1, 2)) + second.mean((1, 2)) + 1
    return np.where(details < most, details * light, np.inf)


def _sample(pairs: np.ndarray) -> np.ndarray:
    return pairs[:, np.random.default_rng(0).permutation(pairs.shape[1])[:_PROBES]]


def _far_apart(runs: list[np.ndarray]) -> np.ndarray:
    """Pairs beyond one burst's reach, but near enough to share a kind in a set sorted by kind."""
    return _paired((run, np.roll(run, min(len(run) // 2, _FAR))) for run in runs)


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
    # Cameras malform their tags in every way.
    with suppress(Exception), path.open("rb") as file:
        if (image := open_image(file)).format != "PNG":  # Its tags may follow the pixels.
            text = image.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
            time = datetime.strptime(text[:19], "%Y:%m:%d %H:%M:%S")
            return (time - datetime.min).total_seconds()
    return np.nan
