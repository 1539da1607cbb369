"""Which images are edited copies of one another, or frames of one burst. It imports no torch."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .bursts import burst_links, members_by_key
from .thumbnails import aligned_distances, layouts

_COPY_DISTANCE = 0.13
"""The largest aligned distance of a copy, where a class's images are otherwise unlike."""
_NEIGHBOURS = 12
_CROWD_RANK = 32
_CROWD_PROBES = 15
_LEAF_SIZE = 2048
_TREES = 4


def find_groups(
    thumbnails: np.ndarray, labels: np.ndarray | None = None, paths: Sequence[Path] | None = None
) -> np.ndarray:
    """A number for each image, which its copies and the other frames of its burst share.

    Images with different labels share one only if their thumbnails are equal, since a mirror image
    or a small change may be what makes the class.
    """
    count = len(thumbnails)
    if not count:
        return np.empty(0, np.int64)
    labels = np.zeros(count, np.int64) if labels is None else np.asarray(labels)
    # Flat images of different colours can have one grey, so the label counts for them.
    flat = thumbnails.min((1, 2)) == thumbnails.max((1, 2))
    first: dict[tuple[int, bytes], int] = {}
    keys = zip((labels * flat).tolist(), (each.tobytes() for each in thumbnails), strict=True)
    groups = np.array([first.setdefault(key, image) for image, key in enumerate(keys)])
    if paths:
        for links in burst_links(thumbnails, labels, paths):
            groups = _joined(groups, *links)
    return _with_copies(groups, thumbnails, labels)


def find_copies(
    thumbnails: np.ndarray,
    known: int,
    labels: np.ndarray | None = None,
    paths: Sequence[Path] | None = None,
) -> np.ndarray:
    """Of two sets laid end to end, the mask of those in the second that copy one in the first.

    `known` is the length of the first.
    """
    groups = find_groups(thumbnails, labels, paths)
    return np.isin(groups[known:], groups[:known])


def _with_copies(groups: np.ndarray, thumbnails: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each image is aligned with its neighbours, nearest first, until too many prove different."""
    vectors = layouts(thumbnails)

    def distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        others = thumbnails[second]
        mirrored = np.einsum("ij,ij->i", vectors[first, 1], vectors[second, 1]) < 0
        others[mirrored] = others[mirrored, :, ::-1]
        return aligned_distances(thumbnails[first], others)

    count = len(groups)
    classes = [members for members in members_by_key(labels.tolist()) if len(members) > 1]
    neighbours = np.repeat(np.arange(count)[:, None], _NEIGHBOURS, 1)
    limits = np.zeros(count)
    for members in classes:
        nearest = _neighbours(vectors[members])
        neighbours[members, : nearest.shape[1]] = members[nearest]
        # Digits, or parts under a fixed camera, align well with their whole class.
        crowd = np.median(distances(*members[_crowd(vectors[members])]))
        limits[members] = _COPY_DISTANCE * min(crowd, 1) ** 3
    patience = np.full(count, np.clip(6000 // count, 1, 6))
    for column in neighbours.T:
        images = np.flatnonzero((patience > 0) & (groups != groups[column]))
        pairs, pair_of = np.unique(
            np.sort([images, column[images]], 0), axis=1, return_inverse=True
        )
        same = distances(*pairs) < limits[pairs[0]]
        patience[images] -= ~same[pair_of.ravel()]
        groups = _joined(groups, *pairs[:, same])
    return groups


def _likeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The cosine of every two layouts, with one mirrored where that is closer."""
    likeness = np.abs(first[:, 1] @ second[:, 1].T)
    likeness += first[:, 0] @ second[:, 0].T
    return likeness


def _crowd(vectors: np.ndarray) -> np.ndarray:
    """Some pairs [2, n] of an image and a neighbour that is too far down the list to be a copy."""
    probes = np.arange(0, len(vectors), len(vectors) // _CROWD_PROBES + 1)
    rank = min(_CROWD_RANK, len(vectors) * 3 // 4)
    return np.stack([probes, np.argpartition(-_likeness(vectors[probes], vectors), rank)[:, rank]])


def _neighbours(vectors: np.ndarray) -> np.ndarray:
    """Each layout's nearest others, nearest first. Among many, the search is approximate."""
    count, most = len(vectors), min(_NEIGHBOURS, len(vectors) - 1)
    trees = _TREES if count > _LEAF_SIZE else 1
    found: np.ndarray = np.empty((count, trees * most), np.int64)
    scores: np.ndarray = np.empty(found.shape)
    random = np.random.default_rng(0)
    for start in range(0, trees * most, most):
        for leaf in _leaves(vectors, np.arange(count), random):
            likeness = _likeness(vectors[leaf], vectors[leaf])
            np.fill_diagonal(likeness, -2)
            best = np.argpartition(likeness, -most)[:, -most:]
            found[leaf, start : start + most] = leaf[best]
            scores[leaf, start : start + most] = np.take_along_axis(likeness, best, 1)
    order = np.argsort(found)
    found, scores = (np.take_along_axis(each, order, 1) for each in (found, scores))
    scores[:, 1:][found[:, 1:] == found[:, :-1]] = -2  # Found by several trees.
    return np.take_along_axis(found, np.argsort(-scores)[:, :most], 1)


def _leaves(
    vectors: np.ndarray, members: np.ndarray, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """The leaves of a random projection tree over the part of a layout that mirroring keeps."""
    if len(members) <= _LEAF_SIZE:
        yield members
        return
    points = vectors[members, 0]
    one, other = points[random.choice(len(points), 2, replace=False)]
    for half in np.array_split(members[np.argsort(points @ (one - other))], 2):
        yield from _leaves(vectors, half, random)


def _joined(groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The groups after each of these pairs of images is put in one."""
    links = coo_array((np.ones(len(first)), (groups[first], groups[second])), [len(groups)] * 2)
    return connected_components(links, directed=False)[1][groups].astype(np.int64)
