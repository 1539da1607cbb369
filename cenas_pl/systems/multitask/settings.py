"""The config of the system `multitask`."""

from dataclasses import dataclass, field

from ...config import Config
from ...config.candidates import Candidates
from ...config.checks import within


@dataclass
class MultitaskSettings(Candidates):
    """The sets in `target.data` share modules. Images and batches count for each task."""

    KEY = "multitask"

    images: int | None = 200
    """Images of each task in a candidate's epoch, and the most that score it; null for all."""
    width: int = 48
    """The modules' channels. It is lowered where the budget demands."""
    modules: int = 4
    """How many modules the tasks share."""
    align_classes: bool = True
    """Start the heads alike for classes that have the same name in several sets."""
    upright: list[str] = field(default_factory=lambda: ["digits", "fonts", "mnist", "usps"])
    """Sets that are never mirrored, written as in `target.data`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        within(self, 1, 16, "modules")


@dataclass
class MultitaskConfig(Config):
    multitask: MultitaskSettings = field(default_factory=MultitaskSettings)
