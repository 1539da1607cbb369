"""Accuracy per class and the confusion matrix."""

from dataclasses import dataclass

import numpy as np

from .facts import ImageFacts

MAX_CONFUSED = 20


@dataclass(frozen=True)
class ClassScore:
    label: int
    right: int
    tested: int
    trained: int


@dataclass(frozen=True)
class Confusion:
    labels: list[int]
    counts: list[list[int]]
    """A row for each true class in `labels`, with a last column for all other answers."""


def class_scores(images: ImageFacts) -> list[ClassScore]:
    """The weakest class first, and unmeasured ones last."""
    classes = len(images.training_counts)
    tested = np.bincount(images.labels, minlength=classes)
    right = np.bincount(images.labels[images.labels == images.predicted], minlength=classes)
    rows = np.stack([np.arange(classes), right, tested, images.training_counts], axis=1)
    scores = [ClassScore(*row) for row in rows.tolist()]
    return sorted(scores, key=lambda score: score.right / score.tested if score.tested else 2)


def confusion(images: ImageFacts) -> Confusion:
    """Of many classes, only those in the commonest confusions."""
    labels = np.arange(len(images.training_counts))
    if len(labels) > MAX_CONFUSED:
        wrong = (images.labels != images.predicted) & (images.predicted >= 0)
        pairs = np.stack([images.labels[wrong], images.predicted[wrong]], axis=1)
        pairs, times = np.unique(pairs, axis=0, return_counts=True)
        ranked = dict.fromkeys([*pairs[np.argsort(-times, kind="stable")].flat, *labels])
        labels = np.array(list(ranked)[:MAX_CONFUSED])
    places = np.full(len(images.training_counts) + 1, len(labels))
    places[labels] = np.arange(len(labels))
    counts = np.zeros((len(labels) + 1, len(labels) + 1), int)
    np.add.at(counts, (places[images.labels], places[images.predicted]), 1)
    return Confusion(labels.tolist(), counts[:-1].tolist())
