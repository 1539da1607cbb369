"""The keys of every system that trains its candidates on images."""

from dataclasses import dataclass

from .checks import at_least, within


@dataclass
class Candidates:
    """Candidates are trained by the `finetune` recipe, but for these epochs."""

    epochs: float = 3
    """For a candidate that starts from random weights."""
    inherit: bool = True
    """Start a child from its parents' weights wherever its structure is unchanged."""
    inherited_epochs: float = 1
    """For a candidate that inherits."""
    inherited_rate: float = 0.3
    """Its share of the learning rate."""
    images: int | None = 1000
    """Images in a candidate's epoch, and the most that score it; null for the whole set."""
    size: int = 32
    """Larger images are scaled down to this side."""
    width: int = 8
    """Sets a candidate's channels. It is lowered where the budget demands."""

    def __post_init__(self) -> None:
        at_least(self, 0.01, "epochs", "inherited_epochs", "inherited_rate")
        at_least(self, 2, "images")
        within(self, 4, 1024, "size")
        within(self, 2, 1024, "width")
