"""The config of the system `amoebanet`."""

from dataclasses import dataclass, field

from ...config import Config, NoEffect
from ...config.candidates import Candidates
from ...config.checks import within


@dataclass
class AmoebaNetSettings(Candidates):
    """Cells are searched in a small network, of width F, and the finalists are scaled up."""

    KEY = "amoebanet"

    repeats: int = 1
    """N, the normal cells in each of a candidate's three stacks."""
    final_repeats: int = 2
    """N for the finalists."""
    final_width: int = 16
    """F for the finalists. It is lowered where the budget demands."""

    def __post_init__(self) -> None:
        super().__post_init__()
        within(self, 1, 32, "repeats")
        within(self, self.repeats, 32, "final_repeats")
        within(self, self.width, 1024, "final_width")


@dataclass
class AmoebaConfig(Config):
    amoebanet: AmoebaNetSettings = field(default_factory=AmoebaNetSettings)

    def unused(self) -> dict[str, NoEffect]:
        return {
            **super().unused(),
            "finetune.baseline": NoEffect("system", "amoebanet has no baseline"),
        }
