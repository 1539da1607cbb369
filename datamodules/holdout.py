"""Which examples are kept from training."""

from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

import numpy as np

TEST_SHARE = 0.2
"""Of data that comes with no test set."""


def holdout_mask(
    labels: np.ndarray,
    groups: np.ndarray,
    fraction: float,
    seed: int,
    paths: Sequence[Path] | None = None,
) -> np.ndarray:
    """About `fraction` of each class: at least one group, and never all.

    A group's examples go together. One that has several labels, or is most of its class, is kept.
    With `paths`, the lots are drawn by file name, so that adding images moves few others across.
    """
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    disputed = np.unique(group[labels != labels[first][group]])
    order = np.random.default_rng(seed % 2**64).permutation(np.argsort(first))
    if paths:
        lots = np.array([sha256(f"{seed} {paths[i].name!a}".encode()).digest() for i in first])
        order = order[np.argsort(lots[order], kind="stable")]
    order = order[~np.isin(order, disputed)]
    order = order[np.argsort(labels[first][order], kind="stable")]
    starts = np.unique(labels[first][order], return_index=True)[1]
    sizes, held = np.bincount(group), np.zeros(len(first), bool)
    for drawn in np.split(order, starts[1:]):
        total = sizes[drawn].sum()
        drawn = drawn[np.argsort(2 * sizes[drawn] > total, kind="stable")][:-1]
        middles = sizes[drawn].cumsum() - sizes[drawn] / 2
        held[drawn[: max((middles <= np.rint(fraction * total)).sum(), int(fraction > 0))]] = True
    return held[group]
