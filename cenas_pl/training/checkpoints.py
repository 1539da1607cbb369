"""Weights and training progress as safetensors, never as pickles."""

from collections import defaultdict
from dataclasses import dataclass, field

import torch
from safetensors.torch import load, save
from torch import Tensor, nn

STATES = ({"step", "exp_avg", "exp_avg_sq"}, {"step", "square_avg"}, {"momentum"})
"""What AdamW, RMSprop and Muon keep for a parameter."""


def to_bytes(tensors: dict[str, Tensor]) -> bytes:
    """The content of a safetensors file."""
    plain = torch.contiguous_format
    return save(
        {k: v.detach().to("cpu", memory_format=plain, copy=True) for k, v in tensors.items()}
    )


@dataclass
class TrainingState:
    """How far a job has come, and its optimiser's state by parameter number."""

    step: int = 0
    finished: bool = False
    optimizer: dict[int, dict[str, Tensor]] = field(default_factory=dict)


def checkpoint(network: nn.Module, progress: TrainingState) -> bytes:
    tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items()}
    for index, state in progress.optimizer.items():
        tensors |= {f"{index}/{name}": tensor for name, tensor in state.items()}
    return to_bytes(tensors | {"progress/at": torch.tensor([progress.step, progress.finished])})


def restore(content: bytes, network: nn.Module) -> TrainingState:
    """Put a checkpoint's weights into `network`. Raises if it is another network's."""
    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in load(content).items():
        part, name = key.split("/", 1)
        parts[part][name] = tensor
    network.load_state_dict(parts.pop("network"))
    step, finished = map(int, parts.pop("progress")["at"].tolist())
    optimizer = {int(index): state for index, state in parts.items()}
    parameters = trained(network)
    for index, state in optimizer.items():
        shapes = dict.fromkeys(state, parameters[index].shape) | {"step": torch.Size()}
        if set(state) not in STATES or any(state[name].shape != shapes[name] for name in state):
            raise ValueError("its optimiser is another network's")
    if step < 0:
        raise ValueError("its step is negative")
    return TrainingState(step, bool(finished), optimizer)


def trained(network: nn.Module) -> list[nn.Parameter]:
    """The trainable parameters, in the order in which the optimiser numbers them."""
    return sorted((p for p in network.parameters() if p.requires_grad), key=lambda p: p.ndim <= 1)
