"""Trainers, and the fast path of the device that they pick."""

import ctypes
import logging
import platform
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import nn

from ..errors import UserError

TrainerOptions = Mapping[str, Any]

_OURS: dict[str, Any] = {
    "max_epochs": 1,
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "use_distributed_sampler": False,
    "inference_mode": False,
}

for _name in ("lightning.pytorch", "lightning.fabric"):
    logging.getLogger(_name).setLevel(logging.ERROR)
warnings.filterwarnings("ignore", module="lightning")

# Else glibc hands a step's activations back to the kernel, and the next step faults them in again.
if platform.libc_ver()[0] == "glibc":
    _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
    ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)


def make_trainer(options: TrainerOptions) -> Trainer:
    """A silent Trainer on one device, unless `options` says otherwise."""
    # A run starts its own ranks, so there is no cluster to look for, and looking can start MPI.
    options = {"devices": 1, "plugins": [LightningEnvironment()], **options}
    try:
        return Trainer(**_OURS, **options)
    except Exception as error:
        raise UserError(f"Lightning refuses the trainer settings: {error}") from error


def count_ranks(options: TrainerOptions) -> int:
    """How many processes train one network. Refuses any way to split the work but DDP."""
    if not str(strategy := options.get("strategy", "auto")).startswith(("auto", "ddp")):
        raise UserError(f"trainer.strategy must be ddp or auto, not {strategy}")
    trainer = make_trainer({**options, "strategy": "auto"})  # In a notebook, ddp would be refused.
    if trainer.num_nodes > 1:
        raise UserError("trainer.num_nodes must be 1; for several machines use ray.address")
    return trainer.num_devices


def one_device(options: TrainerOptions) -> dict[str, Any]:
    """The same options for the first of their devices alone."""
    shared = ("strategy", "num_nodes", "sync_batchnorm")
    single = {key: value for key, value in options.items() if key not in shared}
    return single | {"devices": named_devices(options)[:1] or 1}


def named_devices(options: TrainerOptions) -> list[int]:
    """Empty where `devices` is a count, and not a list such as [2, 3] or "2,3"."""
    devices = options.get("devices")
    if isinstance(devices, str) and "," in devices:
        return [int(number) for number in devices.split(",") if number.strip()]
    return devices if isinstance(devices, list) else []


def device_of(options: TrainerOptions) -> torch.device:
    return make_trainer(one_device(options)).strategy.root_device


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
