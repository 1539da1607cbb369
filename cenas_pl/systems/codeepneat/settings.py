"""The config of the system `codeepneat`."""

from dataclasses import dataclass, field

from ...config import Config, NoEffect
from ...config.candidates import Candidates
from ...config.checks import within


@dataclass
class CoDeepNeatSettings(Candidates):
    """Blueprints of modules, whose layers have 1 to 8 times `width` channels."""

    KEY = "codeepneat"

    depth: int = 3
    """Modules in the chain that a new blueprint starts as."""
    growth: int = 4
    """The most mutations that a new network then gets."""

    def __post_init__(self) -> None:
        super().__post_init__()
        within(self, 1, 16, "depth")
        within(self, 0, 64, "growth")


@dataclass
class CoDeepNeatConfig(Config):
    codeepneat: CoDeepNeatSettings = field(default_factory=CoDeepNeatSettings)

    def unused(self) -> dict[str, NoEffect]:
        return {
            **super().unused(),
            "finetune.baseline": NoEffect("system", "codeepneat has no baseline"),
        }
