"""The file of class names that goes with a .tflite file."""

from collections.abc import Sequence

LABELS = "labels.txt"


def labels_file(classes: Sequence[str]) -> bytes:
    """One class a line."""
    return "".join(" ".join(name.splitlines()) + "\n" for name in classes).encode()
