"""The config of the system `backprop_neat`."""

from dataclasses import dataclass, field

from ...config import Config, NoEffect
from ...config.checks import at_least
from ...config.schema import without_images


@dataclass
class BackpropNeatSettings:
    """NEAT topologies for tables of numbers."""

    KEY = "backprop_neat"

    label: str | None = None
    """The CSV's column of classes. By default the one headed label, class or target."""
    columns: list[str] | None = None
    """The CSV's columns to learn from. By default all others, except row numbers and ids."""
    penalty: float = 0.03
    """The r in the fitness -E * sqrt(1 + r * connections), where E is the training loss."""
    batches: int = 200
    """Batches that train each candidate, which starts from its parents' weights."""
    rows: int = 2000
    """Rows that train and score a candidate. A smaller table is repeated, with other noise."""
    noise: float = 0.08
    """Added to the training rows, in standard deviations of each column."""

    def __post_init__(self) -> None:
        at_least(self, 0, "penalty", "noise")
        at_least(self, 1, "batches")
        at_least(self, 2, "rows")


@dataclass
class BackpropNeatConfig(Config):
    backprop_neat: BackpropNeatSettings = field(default_factory=BackpropNeatSettings)

    def unused(self) -> dict[str, NoEffect]:
        return without_images("backprop_neat")
