"""How sure an accuracy is, and what a user must hear beside it. It imports no torch."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from datamodules.images.catalogue import listed


def wilson_interval(right: float, total: float) -> tuple[float, float]:
    """At 95%. SciPy's takes a third of a command's time to import."""
    square = NormalDist().inv_cdf(0.975) ** 2
    centre = right + square / 2
    reach = (square * (right - right**2 / total + square / 4)) ** 0.5
    low, high = ((centre + sign * reach) / (total + square) for sign in (-1, 1))
    return max(0.0, low), min(1.0, high)


def accuracy_interval(right: np.ndarray, groups: np.ndarray | None = None) -> tuple[float, float]:
    """From the mask of right answers. The frames of a burst tend to be right or wrong together,
    so a group counts as one trial, and unequal groups as fewer (Kish's effective sample size)."""
    sizes = np.ones(len(right)) if groups is None else np.unique(groups, return_counts=True)[1]
    trials = float(sizes.sum() ** 2 / (sizes**2).sum())
    return wilson_interval(float(right.mean()) * trials, trials)


def accuracy_without(right: np.ndarray, copies: np.ndarray) -> float | None:
    """None if all the images are copies."""
    return None if copies.all() else float(right[~copies].mean())


def shortcomings(
    labels: np.ndarray,
    predicted: np.ndarray,
    classes: Sequence[str],
    groups: np.ndarray | None = None,
) -> list[str]:
    """A sentence if naming the commonest class does as well, and one on classes mostly missed."""
    right, counts = labels == predicted, np.bincount(labels, minlength=len(classes))
    hits, tested = np.bincount(labels[right], minlength=len(classes)), np.flatnonzero(counts)
    recalls, commonest = hits[tested] / counts[tested], counts.max() / len(labels)
    sentences = []
    # Where one class is nearly everything, a model can earn its keep by finding the others.
    finds_the_others = recalls.mean() > (1 + 1 / len(tested)) / 2
    if accuracy_interval(right, groups)[0] <= commonest < 1 and not finds_the_others:
        sentences.append(
            "The model is no better than naming the commonest class"
            f"{', as far as this test can tell' * bool(right.mean() > commonest)}: "
            f"it scores {right.mean():.1%}, and always answering "
            f"{classes[int(counts.argmax())]!r} scores {commonest:.1%}."
        )
    if missed := [c for c in tested[np.argsort(recalls, kind="stable")] if 2 * hits[c] < counts[c]]:
        names = listed(f"{classes[c]} ({hits[c]} of {counts[c]} found)" for c in missed)
        sentences.append(f"Mostly missed: {names}.")
    return sentences
