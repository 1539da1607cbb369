"""The `codeepneat` section of a config."""

from dataclasses import dataclass

from ...config.candidates import Candidates
from ...config.checks import within


@dataclass
class CoDeepNeat(Candidates):
    """Blueprints of modules, whose layers have 1 to 8 times `width` channels."""

    depth: int = 3
    """Modules in the chain that a new blueprint starts as."""
    growth: int = 4
    """The most mutations that a new network then gets."""

    def __post_init__(self) -> None:
        super().__post_init__()
        within(self, 1, 16, "depth")
        within(self, 0, 64, "growth")
