"""The keys that all systems share. Attribute docstrings are the command line's help."""

import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

from platformdirs import user_cache_dir

from evolution.settings import SearchSettings

from ..errors import UserError
from .checks import at_least, within

AUGMENTATIONS = ("shift", "flip", "flip_vertical", "turn", "zoom", "colour", "balance")


class NoEffect(NamedTuple):
    """Why a key does nothing in some config."""

    switch: str
    """The key whose value makes it so."""
    reason: str
    """It ends the sentence "KEY has no effect, since ..."."""


@dataclass
class Recipe:
    """How a network is trained."""

    epochs: float = 30
    """Passes over the data; 0 skips training."""
    min_steps: int = 0
    """Small sets get more passes, up to this many steps."""
    batch_size: int = 256
    """Examples in a step, over all devices."""
    optimizer: Literal["adamw", "muon", "rmsprop"] = "adamw"
    """`muon` is for full convolutions, with AdamW for all else."""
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
    flip_vertical: bool = False
    """Turn images upside down at random, by a mirror."""
    turn: float = 0.0
    """The largest random rotation in degrees."""
    zoom: float = 0.0
    """The largest random magnification, less 1. Reductions reach a fifth as far."""
    colour: float = 0.0
    """The largest random change of brightness, contrast and saturation, as a share."""
    balance: bool = True
    """Show the images of every class equally often."""
    bf16: bool = True
    """Train in bfloat16 on devices that have it natively."""

    def __post_init__(self) -> None:
        at_least(self, 0, "epochs", "min_steps", "learning_rate", "weight_decay")
        at_least(self, 0, "max_gradient_norm")
        at_least(self, 1, "batch_size")
        within(self, 0, 0.5, "label_smoothing", "shift", "colour")
        within(self, 0, 1, "zoom")
        within(self, 0, 180, "turn")

    def for_steps(self, steps: int) -> Self:
        """The same recipe for exactly so many steps, however many examples there are."""
        return replace(self, epochs=sys.float_info.min if steps else 0, min_steps=steps)

    @property
    def distorts(self) -> bool:
        return bool(self.turn or self.zoom or self.colour)


@dataclass
class Target:
    """The new job."""

    data: str | list[str] = "digits"
    """A named set, a folder per class, a CSV or an .npz; for several tasks, a list of these."""
    test: str | None = None
    """Test data kept elsewhere. With none here or in `data`, a fifth is held out."""
    size: int | None = None
    """Images keep their shape, with the area of a square of this side: 192 for files."""
    per_class: int | None = None
    """Train on the first so many images of each class."""
    unlabelled: str | None = None
    """A folder of images with no labels, at any depth, for the teacher to label."""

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
    ram: float | None = None
    """Bytes of TFLite Micro's arena for the int8 model, such as 256k or 256KiB."""
    flash: float | None = None
    """Bytes of the int8 .tflite file."""

    def __post_init__(self) -> None:
        at_least(self, 0, "macs", "params", "latency_ms", "ram", "flash")

    @property
    def limits(self) -> dict[str, float]:
        return {name: limit for name, limit in vars(self).items() if limit is not None}

    @property
    def for_microcontroller(self) -> bool:
        return self.ram is not None or self.flash is not None

    def require_counted(self, system: str) -> None:
        """Refuse limits on anything but MACs and parameters, for a system that only counts."""
        for name in self.limits.keys() - {"macs", "params"}:
            raise UserError(
                f"the system {system} cannot hold budget.{name}; use budget.macs or params"
            )


@dataclass
class Finetune(Recipe):
    """How finalists are trained and chosen."""

    KEY = "finetune"

    finalists: int = 4
    """How many candidates leave the search."""
    keep: int = 1
    """How many of them are trained to the end and reported."""
    trial: float = 0.05
    """The first round of successive halving, as a share of the epochs; 0 trains all in full."""
    holdout: float = 0.1
    """The share of training data that judges finalists; with 0, training data does."""
    baseline: bool = True
    """Also train the system's baseline, for comparison."""

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(self, 1, "finalists", "keep")
        within(self, 0, 1, "trial")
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

    SEARCHED: ClassVar[tuple[str, ...]] = ()
    """The keys that a system searches over unless they are `explicit`."""

    name: str = "run"
    """Starts the name of the run folder."""
    system: str = "cenas"
    """What evolves: a bundled system's name, or package.module.Class."""
    out: str | None = None
    """The run folder, by default runs/NAME-HASH. The same command again resumes it."""
    seed: int = 0
    """Seeds everything."""
    minutes: float | None = None
    """A wall-clock limit for the whole run, which still ends with a usable model."""
    search_share: float | None = None
    """The search's share of the `minutes` that are left when it starts; by default the system's."""
    data_dir: str = "data"
    """Holds NAME.npz for named sets."""
    cache_dir: str = user_cache_dir("cenas", appauthor=False)
    """Holds trained sources and decoded images, shared between runs."""
    target: Target = field(default_factory=Target)
    budget: Budget = field(default_factory=Budget)
    search: SearchSettings = field(default_factory=SearchSettings)
    finetune: Finetune = field(default_factory=Finetune)
    trainer: dict[str, Any] = field(default_factory=dict)
    """Arguments of Lightning's Trainer, as --trainer.devices 2."""
    wandb: Wandb = field(default_factory=Wandb)
    ray: Ray = field(default_factory=Ray)
    explicit: list[str] = field(default_factory=list, compare=False)
    """The keys that you set yourself, which no search changes. It is filled in for you."""

    def __post_init__(self) -> None:
        within(self, 0, 2**32 - 1, "seed")
        at_least(self, 0.01, "minutes")
        within(self, 0.01, 0.95, "search_share")

    def unused(self) -> Mapping[str, NoEffect]:
        """The keys and whole sections that the values of others leave without effect."""
        return {"target.unlabelled": NoEffect("system", f"{self.system} has no teacher")}

    def no_effect(self, key: str) -> NoEffect | None:
        if key == "search_share" and self.minutes is None:
            return NoEffect("minutes", "minutes is null")
        causes = (why for name, why in self.unused().items() if f"{key}.".startswith(f"{name}."))
        return next((why for why in causes if why.switch != key), None)

    def used(self) -> dict[str, Any]:
        """As nested plain data, without the keys that have no effect."""

        def pruned(section: dict[str, Any], prefix: str) -> dict[str, Any]:
            return {
                name: pruned(value, f"{prefix}{name}.") if isinstance(value, dict) else value
                for name, value in section.items()
                if isinstance(value, dict) or not self.no_effect(prefix + name)
            }

        return pruned(asdict(self), "")


def without_images(system: str) -> dict[str, NoEffect]:
    """For `Config.unused` of a system that reads no images."""
    keys = [
        "target.size",
        "target.per_class",
        "target.unlabelled",
        *(f"finetune.{name}" for name in AUGMENTATIONS),
    ]
    return dict.fromkeys(keys, NoEffect("system", f"{system} reads no images"))
