"""A saved model's accuracy on labelled images."""

from pathlib import Path

import numpy as np

from datamodules.catalogue import listed, match_classes
from datamodules.images import Images
from datamodules.splits import labelled

from ..errors import UserError
from ..saved.model import Model
from ..systems.images import accuracy_figures
from .origin import Origin
from .outputs import outputs
from .results import ClassAccuracy, Evaluation, Skipped


def evaluate(model: Model, data: str | Path, data_dir: Path, cache_dir: Path) -> Evaluation:
    network, origin = model.classifier(), Origin.read(model.folder)
    images, names, skipped = labelled(
        data, size=network.size, data_dir=data_dir, cache_dir=cache_dir
    )
    keys = images.keys
    if origin and origin.size != network.size:
        keys = labelled(data, size=origin.size, data_dir=data_dir, cache_dir=cache_dir)[0].keys
    images, notes = test_images(model, images, names, keys)

    logits, labels = outputs(network, images), images.labels
    figures = accuracy_figures(logits, labels)
    counts = np.bincount(labels, minlength=len(model.classes))
    right = np.bincount(labels[logits.argmax(1) == labels], minlength=len(model.classes))
    return Evaluation(
        images=len(images),
        accuracy=figures["test_accuracy"],
        accuracy_interval=tuple(figures["test_accuracy_interval"]),
        class_mean_accuracy=figures["test_class_mean_accuracy"],
        classes={
            name: ClassAccuracy(int(count), float(hits / count) if count else None)
            for name, count, hits in zip(model.classes, counts, right, strict=True)
        },
        skipped=[Skipped(*entry) for entry in skipped],
        notes=notes,
    )


def test_images(
    model: Model, images: Images, names: list[str], keys: np.ndarray
) -> tuple[Images, list[str]]:
    """The images that can test the model, under its own labels, and notes on the others."""
    mapping = match_classes(names, model.classes)
    labels = mapping[images.labels.numpy()]
    kept, notes = labels >= 0, []
    strangers = listed(name for name, label in zip(names, mapping, strict=True) if label < 0)
    if not kept.any():
        raise UserError(
            f"the data's classes ({strangers}) are not the model's ({listed(model.classes)}); "
            "give them the same names"
        )
    if not kept.all():
        notes.append(
            f"Left out {(~kept).sum()} images of classes that the model lacks: {strangers}."
        )
    origin = Origin.read(model.folder)
    if origin and (seen := kept & origin.trained_on(keys)).any():
        if (kept & ~seen).any():
            kept &= ~seen
            notes.append(f"Left out {seen.sum()} images that the model was trained on.")
        else:
            notes.append("The model was trained on all these images: this is training accuracy.")
    return images.relabelled(labels).subset(kept), notes
