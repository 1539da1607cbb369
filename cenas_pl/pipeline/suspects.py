"""Training images whose labels look wrong."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from datamodules.images.images import Images
from datamodules.images.originals import Arrays

from ..files import write_atomically
from ..systems.cenas.surgery.head import solve_head
from ..text import cell

FILE = "suspects.csv"


class Suspect(NamedTuple):
    image: int
    suggested: int
    confidence: float


def find_suspects(features: Sequence[Tensor], labels: Tensor, classes: int) -> list[Suspect]:
    """Those that a ridge classifier, fitted to all the other images, gives another class.

    The one whose label it finds the least likely comes first. Each set of features counts the same.
    """
    parts = [x / (x.var(0, correction=0).sum().sqrt() + 1e-12) for x in features]
    logits = solve_head(torch.cat(parts, 1).nan_to_num(), labels, classes).held_out
    confidence, suggested = logits.softmax(1).max(1)
    doubt = logits.amax(1) - logits.gather(1, labels[:, None])[:, 0]
    doubt[labels.bincount()[labels] == 1] = 0  # No other image speaks for its class.
    order = doubt.argsort(descending=True, stable=True)[: int((doubt > 0).sum())]
    return [Suspect(i, int(suggested[i]), float(confidence[i])) for i in order.tolist()]


def write_suspects(
    folder: Path, suspects: Sequence[Suspect], train: Images, classes: Sequence[str]
) -> None:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    rows.writerow(["path", "label", "suggested", "confidence"])
    for image, suggested, confidence in suspects:
        names = name_of(train, image), classes[int(train.labels[image])], classes[suggested]
        rows.writerow([*map(cell, names), f"{confidence:.4f}"])
    write_atomically(folder / FILE, text.getvalue().encode(errors="surrogateescape"))


def name_of(images: Images, index: int) -> str:
    """Its file, or else its place in the array that it came from."""
    if isinstance(images.originals, Arrays):
        return f"image {images.originals.rows[index]}"
    return str(images.paths[index]) if images.paths else f"image {index}"
