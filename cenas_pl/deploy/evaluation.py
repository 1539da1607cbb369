"""A saved model's accuracy on labelled images."""

from pathlib import Path

import numpy as np

from datamodules.images.catalogue import listed, match_classes
from datamodules.images.grouping import grouped
from datamodules.images.images import Images
from datamodules.images.named import NAMES
from datamodules.images.splits import labelled

from ..errors import UserError
from .accuracy import accuracy_interval, accuracy_without, shortcomings
from .origin import Origin
from .outputs import outputs
from .prediction import require_finite
from .results import ClassAccuracy, Evaluation
from .runtime import Session
from .seen import Seen


def evaluate(
    session: Session, seen: Seen, data: str | Path, data_dir: Path, cache_dir: Path
) -> Evaluation:
    images, names, skipped = labelled(
        data, input=session.input, data_dir=data_dir, cache_dir=cache_dir
    )
    images, notes = testable(images, names, session.classes, seen)

    logits, labels = outputs(session, images).numpy(), images.labels.numpy()
    require_finite(logits)
    predicted, groups, copies = logits.argmax(1), groups_of(images, data), seen.resembles(images)
    counts = np.bincount(labels, minlength=len(session.classes))
    right = np.bincount(labels[predicted == labels], minlength=len(session.classes))
    return Evaluation(
        images=len(labels),
        accuracy=float(right.sum() / len(labels)),
        accuracy_interval=accuracy_interval(predicted == labels, groups),
        class_mean_accuracy=float(np.mean(right[counts > 0] / counts[counts > 0])),
        classes={
            name: ClassAccuracy(int(count), float(hits / count) if count else None)
            for name, count, hits in zip(session.classes, counts, right, strict=True)
        },
        skipped=skipped,
        notes=notes,
        copies=int(copies.sum()),
        accuracy_without_copies=accuracy_without(predicted == labels, copies),
        warnings=shortcomings(labels, predicted, session.classes, groups),
    )


def seen_by(session: Session, path: Path) -> Seen:
    """The training images of a run folder or an exported file. Its run knows more than a file."""
    origin = Origin.read(path if path.is_dir() else path.parent)
    if origin and (path.is_dir() or not session.seen.keys or session.seen.keys == origin.seen.keys):
        return origin.seen
    return session.seen


def groups_of(images: Images, data: object) -> np.ndarray:
    """Equal for copies and for the frames of a burst. A named set is known to have neither."""
    found = len(np.unique(images.groups)) < len(np.unique(images.keys))
    return images.groups if found or data in NAMES else grouped(images).groups


def testable(
    images: Images, names: list[str], classes: list[str], seen: Seen
) -> tuple[Images, list[str]]:
    """The images that can test a model of these `classes`, relabelled, and notes on the others."""
    mapping = match_classes(names, classes)
    labels = mapping[images.labels.numpy()]
    kept, notes = labels >= 0, []
    strangers = listed(name for name, label in zip(names, mapping, strict=True) if label < 0)
    if not kept.any():
        raise UserError(
            f"the data's classes ({strangers}) are not the model's ({listed(classes)}); "
            "give them the same names"
        )
    if not kept.all():
        notes.append(
            f"Left out {(~kept).sum()} images of classes that the model lacks: {strangers}."
        )
    if (trained := kept & seen.includes(images)).any():
        if (kept & ~trained).any():
            kept &= ~trained
            notes.append(f"Left out {trained.sum()} images that the model was trained on.")
        else:
            notes.append("The model was trained on all these images: this is training accuracy.")
    return images.relabelled(labels).subset(kept), notes
