"""Lightning Trainers from the `trainer` settings, and the devices that they pick."""

import logging
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import nn

from ..errors import UserError
from ..guest import tuned_malloc

TrainerOptions = Mapping[str, Any]

_OURS: dict[str, Any] = {
    "max_epochs": -1,
    "callbacks": None,
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "use_distributed_sampler": False,
    "inference_mode": False,
}

SUPPORTED = (
    *("accelerator", "devices", "strategy", "num_nodes", "sync_batchnorm", "precision"),
    *("deterministic", "benchmark", "callbacks", "logger", "log_every_n_steps"),
)
ALTERNATIVES = {
    "max_epochs": "finetune.epochs",
    "max_steps": "finetune.epochs",
    "limit_train_batches": "finetune.epochs",
    "min_steps": "finetune.min_steps",
    "max_time": "minutes",
    "fast_dev_run": "minutes",
    "gradient_clip_val": "finetune.max_gradient_norm",
    "accumulate_grad_batches": "finetune.batch_size",
    "default_root_dir": "out",
}
CHOICES = {
    "accelerator": ("auto", "cpu", "gpu", "cuda", "mps"),
    "strategy": ("auto", "ddp", "ddp_find_unused_parameters_true"),
    "precision": ("32-true", "16-mixed", "bf16-mixed", "32", "16", "bf16", "None"),
}

_devices: dict[str, torch.device] = {}
_idle_trainers: dict[str, Trainer] = {}


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hide the notices and tips that Lightning would print for each of a run's trainings."""
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.filterwarnings("ignore", module="lightning")
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


def make_trainer(options: TrainerOptions, **observers: Any) -> Trainer:
    """A silent Trainer, on one device by default. Its callbacks and logger are `observers`."""
    # A run starts its own ranks, so there is no cluster to look for, and looking can start MPI.
    options = {"devices": 1, "plugins": [LightningEnvironment()], **options}
    if options.get("accelerator", "auto") == "auto":  # Apple's GPUs lack kernels that we need.
        options["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        with _quiet_lightning():
            return Trainer(**options | _OURS | observers)
    except Exception as error:
        raise UserError(f"Lightning refuses the trainer settings: {error}") from error


@contextmanager
def using_trainer(options: TrainerOptions, **observers: Any) -> Iterator[Trainer]:
    """A Trainer for one `fit` or `validate`. Plain ones are used again, since making one can take
    longer than scoring a candidate."""
    plain = not (observers or options.get("precision") or "strategy" in options)
    trainer = _idle_trainers.pop(repr(options), None) if plain else None
    trainer = trainer or make_trainer(options, **observers)
    with _quiet_lightning(), tuned_malloc():
        yield trainer
    if plain:
        _idle_trainers[repr(options)] = trainer


def count_ranks(options: TrainerOptions) -> int:
    """How many processes train one network. Refuses each setting that would not work."""
    for key, value in options.items():
        if key not in SUPPORTED:
            fix = ALTERNATIVES.get(key) or f"one of trainer.{{{', '.join(SUPPORTED)}}}"
            raise UserError(f"trainer.{key} is not supported; set {fix}")
        if key in CHOICES and str(value) not in CHOICES[key]:
            raise UserError(f"trainer.{key} must be {' or '.join(CHOICES[key][:5])}, not {value}")
        if key in ("benchmark", "sync_batchnorm", "deterministic") and not (
            isinstance(value, bool | None) or (key, value) == ("deterministic", "warn")
        ):
            raise UserError(f"trainer.{key} must be true or false, not {value}")
        if key == "log_every_n_steps" and not (isinstance(value, int) and value > 0):
            raise UserError(f"trainer.{key} must be a whole number above 0, not {value}")
    trainer = make_trainer({**options, "strategy": "auto"})  # In a notebook, ddp would be refused.
    if trainer.num_nodes > 1:
        raise UserError("trainer.num_nodes must be 1; for several machines use ray.address")
    if options.get("sync_batchnorm") and trainer.strategy.root_device.type != "cuda":
        raise UserError("trainer.sync_batchnorm needs CUDA devices; leave it out")
    if trainer.num_devices > 1 and sys.platform == "win32":
        raise UserError("trainer.devices must be 1 on Windows; use WSL or ray.address for more")
    return trainer.num_devices


def one_device(options: TrainerOptions) -> dict[str, Any]:
    """The same options for the first of their devices alone."""
    shared = ("strategy", "num_nodes", "sync_batchnorm")
    single = {key: value for key, value in options.items() if key not in shared}
    return single | {"devices": named_devices(options)[:1] or 1}


def named_devices(options: TrainerOptions) -> list[int]:
    """The device numbers in a list such as [2, 3] or "2,3". Empty where `devices` is a count."""
    devices = options.get("devices")
    if isinstance(devices, str) and "," in devices:
        return [int(number) for number in devices.split(",") if number.strip()]
    return devices if isinstance(devices, list) else []


def device_of(options: TrainerOptions) -> torch.device:
    """The first device of these options."""
    if (key := repr(options)) not in _devices:
        _devices[key] = make_trainer(one_device(options)).strategy.root_device
    return _devices[key]


def autocast(device: torch.device, small: nn.Module | None, wanted: bool = True) -> torch.autocast:
    """bfloat16 on hardware that has it. On a CPU, a `small` network with depthwise layers is
    faster without."""
    if device.type == "cuda":
        faster = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        layers = small.modules() if small else ()
        depthwise = any(isinstance(m, nn.Conv2d) and m.groups > 1 for m in layers)
        faster = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and not depthwise
    return torch.autocast(device.type, torch.bfloat16, wanted and faster, cache_enabled=False)
