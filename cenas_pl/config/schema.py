"""Every config key. Attribute docstrings are the command line's help."""

from dataclasses import dataclass, field
from typing import Any, Literal

from platformdirs import user_cache_dir

from evolution.settings import SearchSettings

from ..errors import UserError
from ..systems.amoebanet.settings import AmoebaNet
from ..systems.backprop_neat.settings import BackpropNeat
from ..systems.codeepneat.settings import CoDeepNeat
from ..systems.multitask.settings import Multitask
from ..systems.recurrent_node.settings import RecurrentNode
from .checks import at_least, within


@dataclass
class Recipe:
    """How a network is trained."""

    epochs: float = 30
    """Passes over the data; 0 skips training."""
    min_steps: int = 0
    """Small sets get more passes, up to this many steps."""
    batch_size: int = 256
    """Examples in a step, over all devices."""
    optimizer: Literal["adamw", "rmsprop"] = "adamw"
    """The optimiser."""
    learning_rate: float = 4e-3
    """The peak rate."""
    schedule: Literal["linear", "constant"] = "linear"
    """`linear` warms up and then decays to zero."""
    weight_decay: float = 0.05
    """Applied to matrices and kernels only."""
    max_gradient_norm: float | None = None
    """Gradients are scaled down to this norm."""
    label_smoothing: float = 0.1
    """The share of each label that is spread over all classes."""
    shift: float = 0.1
    """The largest random shift of an image, as a share of its side."""
    flip: bool = True
    """Mirror images at random."""
    turn: float = 0.0
    """The largest random rotation in degrees."""
    zoom: float = 0.0
    """The largest random magnification, less 1. Reductions reach a fifth as far."""
    colour: float = 0.0
    """The largest random change of brightness, contrast and saturation, as a share."""
    bf16: bool = True
    """Train in bfloat16 on devices that have it natively."""

    def __post_init__(self) -> None:
        at_least(self, 0, "epochs", "min_steps", "learning_rate", "weight_decay")
        at_least(self, 0, "max_gradient_norm")
        at_least(self, 1, "batch_size")
        within(self, 0, 0.5, "label_smoothing", "shift", "colour")
        within(self, 0, 1, "zoom")
        within(self, 0, 180, "turn")

    @property
    def distorts(self) -> bool:
        return bool(self.turn or self.zoom or self.colour)


@dataclass
class Source(Recipe):
    """The trained networks that the search starts from."""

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


@dataclass
class Target:
    """The new job."""

    data: str | list[str] = "digits"
    """A named set, a folder per class, a CSV or an .npz; for `multitask`, a list of these."""
    test: str | None = None
    """Test data kept elsewhere. With none here or in `data`, a fifth is held out."""
    size: int | None = None
    """Images keep their shape, with the area of a square of this side: 192 for files."""
    per_class: int | None = None
    """Train on the first so many images of each class."""

    def __post_init__(self) -> None:
        within(self, 4, 1024, "size")
        at_least(self, 1, "per_class")


@dataclass
class Budget:
    """Hard limits on the delivered model."""

    macs: float | None = None
    """Multiply-adds for one input."""
    params: float | None = None
    """Parameters."""
    latency_ms: float | None = None
    """Milliseconds for one input in ONNX Runtime, on one core of this machine."""

    def __post_init__(self) -> None:
        at_least(self, 0, "macs", "params", "latency_ms")

    @property
    def limits(self) -> dict[str, float]:
        return {name: limit for name, limit in vars(self).items() if limit is not None}


@dataclass
class Expansion:
    """The conceptual-expansion search space."""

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
class Distill:
    """Soft labels for the finalists."""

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
        if not all(name.startswith("timm/") for name in self.timm_teachers):
            raise UserError(f"distill.teacher must be baseline, timm/NAME or null: {self.teacher}")
        within(self, 0, 1, "mix", "replay", "weight")

    @property
    def timm_teachers(self) -> list[str]:
        if isinstance(self.teacher, list):
            return self.teacher
        return [] if self.teacher in (None, "baseline") else [str(self.teacher)]


@dataclass
class Finetune(Recipe):
    """How finalists are trained and chosen."""

    finalists: int = 4
    """How many candidates leave the search."""
    keep: int = 1
    """How many of them are trained to the end and reported."""
    trial: float = 0.05
    """The first round of successive halving, as a share of the epochs; 0 trains all in full."""
    holdout: float = 0.1
    """The share of training data that judges finalists; with 0, training data does."""
    frozen: float = 0.0
    """With `cenas`, this share of a finalist's layers, from the first on, is not trained."""
    baseline: bool = True
    """Also fine-tune the source plainly, for comparison."""

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(self, 1, "finalists", "keep")
        within(self, 0, 1, "trial", "frozen")
        within(self, 0, 0.5, "holdout")


@dataclass
class Wandb:
    """Weights & Biases. It gets figures and the config, never images."""

    mode: Literal["online", "offline", "disabled"] | None = None
    """By default online when logged in, else offline."""
    project: str = "cenas"
    """The project to log to."""


@dataclass
class Ray:
    """Evaluation on many processes or machines."""

    address: str | None = None
    """`local`, or a cluster's address."""


@dataclass
class Config:
    """Evolve a small network for a new job."""

    name: str = "run"
    """Starts the name of the run folder."""
    system: str = "cenas"
    """What evolves: cenas, amoebanet, codeepneat, backprop_neat, recurrent_node or multitask."""
    out: str | None = None
    """The run folder, by default runs/NAME-HASH. The same command again resumes it."""
    seed: int = 0
    """Seeds everything."""
    minutes: float | None = None
    """A wall-clock limit for the whole run, which still ends with a usable model."""
    data_dir: str = "data"
    """Holds NAME.npz for named sets."""
    cache_dir: str = user_cache_dir("cenas", appauthor=False)
    """Holds trained sources and decoded images, shared between runs."""
    source: Source = field(default_factory=Source)
    target: Target = field(default_factory=Target)
    budget: Budget = field(default_factory=Budget)
    search: SearchSettings = field(default_factory=SearchSettings)
    expansion: Expansion = field(default_factory=Expansion)
    amoebanet: AmoebaNet = field(default_factory=AmoebaNet)
    codeepneat: CoDeepNeat = field(default_factory=CoDeepNeat)
    backprop_neat: BackpropNeat = field(default_factory=BackpropNeat)
    recurrent_node: RecurrentNode = field(default_factory=RecurrentNode)
    multitask: Multitask = field(default_factory=Multitask)
    distill: Distill = field(default_factory=Distill)
    finetune: Finetune = field(default_factory=Finetune)
    trainer: dict[str, Any] = field(default_factory=dict)
    """Arguments of Lightning's Trainer, as --trainer.devices 2."""
    wandb: Wandb = field(default_factory=Wandb)
    ray: Ray = field(default_factory=Ray)

    def __post_init__(self) -> None:
        within(self, 0, 2**32 - 1, "seed")
        at_least(self, 0.01, "minutes")
        if self.wants_front and self.search.objectives == ["fitness"]:
            self.search.objectives = ["fitness", "min:macs"]

    @property
    def wants_front(self) -> bool:
        """With no budget, the default method trains a front of sizes and picks from it."""
        solved = self.system == "cenas" and self.expansion.alphas == "solved"
        return solved and not self.budget.limits
