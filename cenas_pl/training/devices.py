"""Trainers, and the fast path of the device that they pick."""

import logging
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import nn

from ..errors import UserError

TrainerOptions = Mapping[str, Any]

_OURS = {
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


def make_trainer(options: TrainerOptions) -> Trainer:
    """A silent Trainer on one device, unless `options` says otherwise."""
    options = {"devices": 1, **options}
    if options["devices"] == 1 and not {"strategy", "num_nodes"} & options.keys():
        # One process has no cluster to look for, and looking can start MPI.
        options.setdefault("plugins", [LightningEnvironment()])
    try:
        return Trainer(**_OURS, **options)
    except Exception as error:
        raise UserError(f"Lightning refuses the trainer settings: {error}") from error


def one_device(options: TrainerOptions) -> dict[str, Any]:
    """The same options for the first of their devices alone."""
    single = {key: value for key, value in options.items() if key not in ("strategy", "num_nodes")}
    devices = options.get("devices")
    return single | {"devices": devices[:1] if isinstance(devices, list) else 1}


def device_of(options: TrainerOptions) -> torch.device:
    return make_trainer(one_device(options)).strategy.root_device


def autocast(device: torch.device, network: nn.Module, wanted: bool = True) -> torch.autocast:
    """bfloat16 where it is faster: on hardware that has it, and on a CPU not for depthwise nets."""
    if device.type == "cuda":
        faster = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        depthwise = any(isinstance(m, nn.Conv2d) and m.groups > 1 for m in network.modules())
        faster = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and not depthwise
    return torch.autocast(device.type, torch.bfloat16, wanted and faster, cache_enabled=False)
