"""What the Python functions return."""

from dataclasses import dataclass
from pathlib import Path

from datamodules import Skipped
from datamodules.images.input import Input


def input_figures(input: Input) -> dict[str, int]:
    """For result.json. `input_size` is the side of the square with the input's area."""
    lengths = {"input_height": input.height, "input_width": input.width}
    return {"input_size": input.side, **lengths, "input_colours": input.colours}


@dataclass(frozen=True)
class Prediction:
    path: Path
    label: str
    confidence: float
    """The label's softmax probability, which the run calibrated on held-out images."""
    familiar: bool | None
    """Whether it is like the training images. None for a model or file that cannot tell."""


@dataclass(frozen=True)
class ClassAccuracy:
    images: int
    accuracy: float | None
    """None for a class with no images."""


@dataclass(frozen=True)
class Evaluation:
    images: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    """The 95% Wilson interval, with copies and the frames of a burst counted once."""
    class_mean_accuracy: float
    classes: dict[str, ClassAccuracy]
    skipped: list[Skipped]
    notes: list[str]
    """Which images were left out, and why."""
    copies: int
    """How many of the images are edited copies of training images."""
    accuracy_without_copies: float | None
    """None if all are."""
    warnings: list[str]
    """That it is no better than naming the commonest class, or mostly misses a class."""


@dataclass(frozen=True)
class Export:
    path: Path
    format: str
    bytes: int
    """For C source, those of its array."""
    latency_ms: float
    """For one image on one core."""
    images: int
    """How many real images it was checked on."""
    agreement: float
    """The share of those that it labels as the PyTorch model does."""
    max_difference: float
    """The largest difference from the PyTorch model in any class's probability."""
    accuracy: float | None
    """On the same images; None where there were no labelled ones."""
    pytorch_accuracy: float | None
    notes: list[str]
    files: list[Path]
    """`path`, and those that were written beside it."""
    arena_bytes: int | None
    """The RAM that TFLite Micro needs, for the formats that it runs."""
