"""The config of the system `cenas`."""

from dataclasses import dataclass, field
from typing import Literal

from ...config import Config, Finetune, NoEffect, Recipe
from ...config.checks import at_least, within
from ...errors import UserError

TIMM = "timm/"
TRAINED_HERE = ("cifarnet", "convnet", "convnet_small", "convnet_tiny")
"""The names of the built-in sources."""


@dataclass
class SourceSettings(Recipe):
    """The trained networks that the search starts from."""

    KEY = "source"

    model: str | list[str] = "convnet"
    """A built-in network, `timm/NAME`, an earlier run's folder, or a list of these."""
    data: str | None = None
    """What a built-in network is trained on."""
    classes: list[str] | None = None
    """Train it on these classes only."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model:
            raise UserError("source.model must name at least one network")

    @property
    def names(self) -> list[str]:
        return [self.model] if isinstance(self.model, str) else self.model


@dataclass
class ExpansionSettings:
    """The conceptual-expansion search space."""

    KEY = "expansion"

    alphas: Literal["solved", "evolved", "inherited", "scratch"] = "solved"
    """`solved` by least squares or `evolved` as in the paper. Its NAS baselines have no alphas:
    their weights are `inherited` from the source and the parents, or start from `scratch`."""
    repair: bool = True
    """With `solved`, mend each cut by least squares. Without, filters are only sliced away."""
    sizes: list[int] = field(default_factory=list)
    """Input sizes to choose from, as sides of squares of that area; by default the target's."""
    images: int | None = 1000
    """How many images score a candidate; null for the whole training set."""
    candidate_epochs: float = 0
    """With `inherited` or `scratch`, each candidate is trained this long before it is scored."""

    def __post_init__(self) -> None:
        at_least(self, 0, "candidate_epochs")
        at_least(self, 2, "images")
        if not all(4 <= size <= 1024 for size in self.sizes):
            raise UserError(f"expansion.sizes must be from 4 to 1024: {self.sizes}")


@dataclass
class DistillSettings:
    """Soft labels for the finalists."""

    KEY = "distill"

    teacher: str | list[str] | None = "baseline"
    """`baseline` for the fine-tuned source, one or more frozen `timm/NAME`, or null for none."""
    views: int = 100_000
    """How many augmented views the teacher labels, and at least two for each image."""
    mix: float = 0.5
    """The share of views that blend two images."""
    replay: float = 0.0
    """The share of views that show the source's training images, which only the teacher labels."""
    weight: float = 0.7
    """The teacher's share of each label."""

    def __post_init__(self) -> None:
        at_least(self, 1, "views")
        if not all(name.startswith(TIMM) for name in self.timm_teachers):
            raise UserError(f"distill.teacher must be baseline, timm/NAME or null: {self.teacher}")
        within(self, 0, 1, "mix", "replay", "weight")

    @property
    def timm_teachers(self) -> list[str]:
        if isinstance(self.teacher, list):
            return self.teacher
        return [] if self.teacher in (None, "baseline") else [str(self.teacher)]


@dataclass
class CenasFinetune(Finetune):
    """How finalists are trained and chosen."""

    frozen: float = 0.0
    """With `cenas`, this share of a finalist's layers, from the first on, is not trained."""

    def __post_init__(self) -> None:
        super().__post_init__()
        within(self, 0, 1, "frozen")


@dataclass
class CenasConfig(Config):
    source: SourceSettings = field(default_factory=SourceSettings)
    expansion: ExpansionSettings = field(default_factory=ExpansionSettings)
    distill: DistillSettings = field(default_factory=DistillSettings)
    finetune: CenasFinetune = field(default_factory=CenasFinetune)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.wants_front and self.search.objectives == ["fitness"]:
            self.search.objectives = ["fitness", "min:macs"]

    @property
    def wants_front(self) -> bool:
        """With no budget, the default method trains a front of sizes and picks from it."""
        return self.expansion.alphas == "solved" and not self.budget.limits

    def unused(self) -> dict[str, NoEffect]:
        unused, alphas = {}, self.expansion.alphas
        if not set(TRAINED_HERE) & set(self.source.names):
            unused["source"] = NoEffect("source.model", "source.model is trained already")
            unused["distill.replay"] = NoEffect("source.model", "source.model has no source.data")
        if self.distill.teacher is None:
            unused["distill"] = NoEffect("distill.teacher", "distill.teacher is null")
        why = NoEffect("expansion.alphas", f"expansion.alphas is {alphas}")
        if alphas != "solved":
            unused["expansion.repair"] = why
        if alphas in ("solved", "evolved"):
            unused["expansion.candidate_epochs"] = why
        return unused
