"""A saved model's accuracy on labelled images."""

from pathlib import Path

import numpy as np

from datamodules.images.catalogue import listed, match_classes
from datamodules.images.grouping import grouped
from datamodules.images.images import Images
from datamodules.images.named import NAMES
from datamodules.images.splits import labelled

from ..errors import UserError
from .accuracy import accuracy_interval
from .origin import Origin
from .outputs import outputs
from .prediction import require_finite
from .results import ClassAccuracy, Evaluation
from .runtime import Session


def evaluate(
    session: Session, origin: Origin | None, data: str | Path, data_dir: Path, cache_dir: Path
) -> Evaluation:
    images, names, skipped = labelled(
        data, input=session.input, data_dir=data_dir, cache_dir=cache_dir
    )
    images, notes = testable(images, names, session.classes, origin)

    logits, labels = outputs(session, images).numpy(), images.labels.numpy()
    require_finite(logits)
    counts = np.bincount(labels, minlength=len(session.classes))
    right = np.bincount(labels[logits.argmax(1) == labels], minlength=len(session.classes))
    return Evaluation(
        images=len(labels),
        accuracy=float(right.sum() / len(labels)),
        accuracy_interval=accuracy_interval(logits.argmax(1) == labels, groups_of(images, data)),
        class_mean_accuracy=float(np.mean(right[counts > 0] / counts[counts > 0])),
        classes={
            name: ClassAccuracy(int(count), float(hits / count) if count else None)
            for name, count, hits in zip(session.classes, counts, right, strict=True)
        },
        skipped=skipped,
        notes=notes,
    )


def groups_of(images: Images, data: object) -> np.ndarray:
    """Equal for copies and for the frames of a burst. A named set is known to have neither."""
    found = len(np.unique(images.groups)) < len(np.unique(images.keys))
    return images.groups if found or data in NAMES else grouped(images).groups


def testable(
    images: Images, names: list[str], classes: list[str], origin: Origin | None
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
    if origin and (seen := kept & origin.trained_on(images)).any():
        if (kept & ~seen).any():
            kept &= ~seen
            notes.append(f"Left out {seen.sum()} images that the model was trained on.")
        else:
            notes.append("The model was trained on all these images: this is training accuracy.")
    return images.relabelled(labels).subset(kept), notes
