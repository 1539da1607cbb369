"""Which examples are kept from training."""

from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

import numpy as np

TEST_SHARE = 0.2
"""Of data that comes with no test set."""


def holdout_mask(
    labels: np.ndarray,
    keys: np.ndarray,
    fraction: float,
    seed: int,
    paths: Sequence[Path] | None = None,
) -> np.ndarray:
    """`fraction` of each class, at least one and never all.

    Examples with one key go together. Those that appear under several labels are never held out.
    With `paths`, the lots are drawn by file name, so that adding images moves few others across.
    """
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    disputed = np.unique(group[labels != labels[first][group]])
    order = np.random.default_rng(seed % 2**64).permutation(np.argsort(first))
    if paths:
        lots = np.array([sha256(f"{seed} {paths[i].name!a}".encode()).digest() for i in first])
        order = order[np.argsort(lots[order], kind="stable")]
    order = order[~np.isin(order, disputed)]
    order = order[np.argsort(labels[first][order], kind="stable")]
    _, starts, counts = np.unique(labels[first][order], return_index=True, return_counts=True)
    wanted = np.minimum(np.maximum(np.rint(fraction * counts), fraction > 0), counts - 1)
    return np.isin(group, order[np.arange(len(order)) < np.repeat(starts + wanted, counts)])
