"""The config of the system `cenas`."""

from dataclasses import dataclass, field, fields, replace
from typing import Literal, Self

from evolution.genomes.recipe import RecipeGenes

from ...config import Config, Finetune, NoEffect, Recipe
from ...config.checks import at_least, within
from ...errors import UserError

TIMM = "timm/"
TRAINED_HERE = ("cifarnet", "convnet", "convnet_small", "convnet_tiny")
"""The names of the built-in sources that are trained on `source.data`."""
SCRATCH = "scratch"
"""The name of the built-in source that starts from random weights."""
GENES = tuple(gene.name for gene in fields(RecipeGenes))


@dataclass
class SourceSettings(Recipe):
    """The trained networks that the search starts from."""

    KEY = "source"

    model: str | list[str] = "convnet"
    """A built-in network, `scratch`, `timm/NAME`, an earlier run's folder, or a list of these."""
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
    steps: int = 400
    """With `solved`, each candidate trains for this many steps, or the winner's if that is less."""
    inherit: bool = True
    """With `solved`, a child starts from its parent's weights, and not as a seed does."""
    genes: list[str] = field(default_factory=lambda: list(GENES))
    """With `solved`, the keys of `finetune` that are searched over, unless you set them."""
    candidate_epochs: float = 0
    """With `inherited` or `scratch`, each candidate is trained this long before it is scored."""

    def __post_init__(self) -> None:
        at_least(self, 0, "candidate_epochs", "steps")
        for name in sorted({*self.genes} - {*GENES}):
            raise UserError(f"expansion.genes cannot hold {name!r}; choose from {', '.join(GENES)}")
        at_least(self, 2, "images")
        if not all(4 <= size <= 1024 for size in self.sizes):
            raise UserError(f"expansion.sizes must be from 4 to 1024: {self.sizes}")


@dataclass
class DistillSettings:
    """A teacher's soft labels."""

    KEY = "distill"

    teacher: str | list[str] | None = "baseline"
    """`baseline` for the fine-tuned source, one or more frozen `timm/NAME`, or null for none.
    A list that you give is averaged; of a bundled config's, the run picks the best."""
    views: int = 100_000
    """How many augmented views the teacher labels, and the most unlabelled images."""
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
    taught: float = 1.0
    """With `cenas`, the share of each batch that a teacher has labelled, if there is one."""
    mix: float = 0.0
    """With `cenas`, the share of the other images that are blended with a second one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        within(self, 0, 1, "frozen", "taught", "mix")

    def under(self, genes: RecipeGenes | None) -> Self:
        return replace(self, **vars(genes)) if genes else self


@dataclass
class CenasConfig(Config):
    SEARCHED = (
        *(f"finetune.{name}" for name in (*GENES, "epochs", "min_steps", "finalists")),
        *("distill.teacher", "distill.views", "distill.weight"),
        *("search.evaluations", "search.generations", "search.rungs"),
    )

    retrain: str | None = None
    """An earlier run. The new model has its layers, input and classes, and only new weights."""
    source: SourceSettings = field(default_factory=SourceSettings)
    expansion: ExpansionSettings = field(default_factory=ExpansionSettings)
    distill: DistillSettings = field(default_factory=DistillSettings)
    finetune: CenasFinetune = field(default_factory=CenasFinetune)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.retrain:
            if self.expansion.alphas != "solved":
                raise UserError("retrain works only with expansion.alphas solved")
            self.source.model = self.retrain
        if self.wants_front and self.search.objectives == ["fitness"]:
            self.search.objectives = ["fitness", "min:macs"]
        if self.target.unlabelled and self.distill.teacher is None:
            raise UserError("target.unlabelled needs a distill.teacher to label the images")

    @property
    def genes(self) -> tuple[str, ...]:
        """The keys of `finetune` that the search may change."""
        fixed = {key.removeprefix("finetune.") for key in self.explicit}
        if self.distill.teacher is None or fixed & {"distill.teacher", "distill.weight"}:
            fixed.add("taught")
        solved = self.expansion.alphas == "solved"
        return tuple(name for name in self.expansion.genes if solved and name not in fixed)

    def stretches(self, *keys: str) -> bool:
        """Whether the work that these keys set grows to fill `minutes`."""
        solved = self.expansion.alphas == "solved"
        return solved and self.minutes is not None and not {*keys} & {*self.explicit}

    @property
    def wants_front(self) -> bool:
        """With no budget, the default method trains a front of sizes and picks from it."""
        return self.expansion.alphas == "solved" and not (self.budget.limits or self.retrain)

    def unused(self) -> dict[str, NoEffect]:
        unused, alphas = {}, self.expansion.alphas
        if not set(TRAINED_HERE) & set(self.source.names):
            unused["source"] = NoEffect("source.model", "source.model is trained already")
            unused["distill.replay"] = NoEffect("source.model", "source.model has no source.data")
        if self.retrain:
            kept = NoEffect("retrain", "retrain keeps that run's network")
            unused |= dict.fromkeys(["source", "expansion.sizes"], kept)
        if self.distill.teacher is None:
            untaught = NoEffect("distill.teacher", "distill.teacher is null")
            unused |= dict.fromkeys(["distill", "finetune.taught"], untaught)
        why = NoEffect("expansion.alphas", f"expansion.alphas is {alphas}")
        if alphas != "solved":
            keys = "repair", "steps", "inherit", "genes"
            unused |= {f"expansion.{key}": why for key in keys}
        if alphas in ("solved", "evolved"):
            unused["expansion.candidate_epochs"] = why
        return unused
