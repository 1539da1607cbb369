"""Sets with boxes or outlines in place of one class for each image, which are refused."""

import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from .. import DataError

_BOXES = re.compile(
    # COCO, Hugging Face, Label Studio, Edge Impulse, Create ML and LabelMe.
    r'"(bbox|boundingBoxes|rectanglelabels|polygonlabels|coordinates|shapes)""? *:[\s\[]*[-{\d"]'
    r"|<bndbox>"  # Pascal VOC.
    r"|\A.{0,500}\b[xX]_?[mM]in\b.{1,40}\b[yY]_?[mM]ax\b"  # A header.
    r"|\A\d+( [01]\.\d+){4}"  # YOLO.
)
_SUFFIXES = (".txt", ".xml", ".json", ".jsonl", ".csv", ".labels")
_PROBED_BYTES = 2**20
_PROBED_FILES = 5
_PROBED_FOLDERS = 50


class DetectionError(DataError):
    def __init__(self, message: str = "") -> None:
        super().__init__(
            message
            or "this is a detection or segmentation set, with boxes or outlines. Training needs "
            "one class for each image, so crop the objects into a folder per class."
        )


def has_boxes(text: str) -> bool:
    return bool(_BOXES.search(text[:_PROBED_BYTES] + text[-_PROBED_BYTES:]))


def refuse_boxes(root: Path) -> None:
    """Raise if some of the first annotation files in any folder hold boxes."""
    for folder, subfolders, names in islice(os.walk(root), _PROBED_FOLDERS):
        subfolders[:] = sorted(name for name in subfolders if name[0] != ".")
        for name in sorted(n for n in names if n.lower().endswith(_SUFFIXES))[:_PROBED_FILES]:
            if has_boxes(_ends_of(Path(folder, name))):
                raise DetectionError(f"{Path(folder, name)}: {DetectionError()}")


def _ends_of(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(_PROBED_BYTES)
                file.seek(max(len(start), path.stat().st_size - _PROBED_BYTES))
                return (start + file.read()).decode(errors="replace")
    return ""
