"""The search for copies and bursts, applied to the sets of a run."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ..holdout import TEST_SHARE
from .bursts import members_by_key
from .catalogue import numbers_padded
from .duplicates import find_copies, find_groups
from .images import Images


def grouped(images: Images) -> Images:
    """With one group for each image and its copies. A group's number is its lowest key."""
    groups = find_groups(images.thumbnails(), images.labels.numpy(), images.paths)
    return replace(images, groups=_lowest(images.keys, groups))


def copies_among(images: Images, known: Images) -> np.ndarray:
    """The mask of images that copy known ones of their class, or are frames of their bursts."""
    labels = np.concatenate([known.labels.numpy(), images.labels.numpy()])
    thumbnails, paths = _end_to_end(known, images)
    return find_copies(thumbnails, len(known), labels, paths)


def with_lone_bursts_cut(images: Images) -> tuple[Images, list[int]]:
    """A class that is all one group cannot be split, so it is cut into runs of consecutive frames.

    Also returns those classes.
    """
    groups, cut = images.groups.copy(), []
    for members in members_by_key(images.labels.tolist()):
        if len(set(groups[members])) == 1 < len(set(images.keys[members])):
            if paths := images.paths:
                members = members[np.argsort([numbers_padded(str(paths[i])) for i in members])]
            keys = images.keys[members]
            _, first, same = np.unique(keys, return_index=True, return_inverse=True)
            groups[members] = _lowest(keys, first[same] * round(1 / TEST_SHARE) // len(keys))
            cut.append(int(images.labels[members[0]]))
    return replace(images, groups=groups) if cut else images, cut


def usable_unlabelled(images: Images, train: Images, test: Images) -> tuple[Images, list[str]]:
    """Those that leak nothing, each in the group of any training image it copies; and notes."""
    thumbnails, paths = _end_to_end(train, test, images)
    of_train, of_test, joint = np.split(
        find_groups(thumbnails, paths=paths), [len(train), len(train) + len(test)]
    )
    links = np.unique(np.stack([of_train, train.groups]), axis=1)
    trained, places, counts = np.unique(links[0], return_index=True, return_counts=True)
    groups, copied = _lowest(images.keys, joint), np.isin(joint, trained)
    groups[copied] = links[1, places[np.searchsorted(trained, joint[copied])]]
    reasons = {
        "are test images or copies of them": np.isin(joint, of_test),
        "are also training images": np.isin(images.keys, train.keys),
        "resemble training images on both sides of a possible split": np.isin(
            joint, trained[counts > 1]
        ),
    }
    kept, notes = np.ones(len(images), bool), []
    for reason, mask in reasons.items():
        if count := (mask & kept).sum():
            notes.append(f"Left out {count:,} unlabelled images that {reason}.")
        kept &= ~mask
    return replace(images, groups=groups).subset(kept), notes


def _end_to_end(*sets: Images) -> tuple[np.ndarray, list[Path] | None]:
    """The thumbnails, and the paths if all have some."""
    thumbnails = np.concatenate([images.thumbnails() for images in sets])
    paths = [path for images in sets for path in images.paths or ()]
    return thumbnails, paths if len(paths) == len(thumbnails) else None


def _lowest(keys: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each image, the lowest key in its group."""
    lowest = np.full(groups.max(initial=0) + 1, np.iinfo(np.int64).max)
    np.minimum.at(lowest, groups, keys)
    return lowest[groups]
