"""The config of the system `recurrent_node`."""

from dataclasses import dataclass, field
from typing import Literal

from ...config import Config, NoEffect
from ...config.checks import at_least, within
from ...config.schema import without_images
from ...errors import UserError


@dataclass
class RecurrentNodeSettings:
    """Recurrent nodes evolved for text or music."""

    KEY = "recurrent_node"

    unit: Literal["characters", "words"] = "characters"
    """What a step of text is."""
    vocabulary: int = 10_000
    """The most tokens that are told apart."""
    validation: str | None = None
    """Validation data kept elsewhere. By default `finetune.holdout` of the training data."""
    steps: int | None = None
    """Train on the first so many steps of the data."""
    window: int = 32
    """Steps that a gradient flows back through."""
    units: int = 128
    """The LSTM's width. Each node is as wide as the LSTM's parameters allow."""
    dropout: float = 0.2
    """On the layer's inputs and outputs."""
    proxy_units: int | None = None
    """Fewer `units` during the search."""
    proxy_vocabulary: int | None = None
    """A smaller `vocabulary` during the search."""
    proxy_batches: int | None = None
    """Batches that train each candidate. By default as many as train a finalist."""
    stop_at: float | None = None
    """Stop each candidate at this share of those batches, and predict the end of its curve."""
    curves: int = 16
    """With `stop_at`, this many nodes are first trained to the end, to learn the prediction."""
    playoff: int = 4
    """How many of the search's best nodes are trained at full size, at each of `rates`."""
    rates: list[float] = field(default_factory=lambda: [0.5, 1.0, 2.0])
    """Multiples of `finetune.learning_rate`. The LSTM and each node keep their best."""
    repeats: int = 1
    """Seeds that each rate is tried with."""

    def __post_init__(self) -> None:
        at_least(self, 3, "vocabulary", "proxy_vocabulary")
        at_least(self, 1, "steps", "proxy_batches")
        within(self, 1, 4096, "window", "units", "proxy_units")
        within(self, 1, 64, "playoff", "repeats")
        within(self, 0, 0.9, "dropout")
        within(self, 0.01, 0.9, "stop_at")
        within(self, 0, 1000, "curves")
        if not all(0 < rate < 1e6 for rate in self.rates) or not self.rates:
            raise UserError("recurrent_node.rates needs one or more numbers above 0")


@dataclass
class RecurrentNodeConfig(Config):
    recurrent_node: RecurrentNodeSettings = field(default_factory=RecurrentNodeSettings)

    def unused(self) -> dict[str, NoEffect]:
        unused = without_images("recurrent_node")
        if self.recurrent_node.stop_at is None:
            switch = "recurrent_node.stop_at"
            unused["recurrent_node.curves"] = NoEffect(switch, f"{switch} is null")
        return unused
