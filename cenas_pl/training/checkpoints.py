"""Weights and training progress as safetensors, never as pickles."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from ..files import write_atomically


def to_bytes(tensors: dict[str, Tensor]) -> bytes:
    plain = torch.contiguous_format
    return save(
        {k: v.detach().to("cpu", memory_format=plain, copy=True) for k, v in tensors.items()}
    )


@dataclass
class Progress:
    """How far a job has come."""

    step: int = 0
    finished: bool = False
    curve: list[tuple[int, float]] = field(default_factory=list)
    """Steps, with the mean loss since the one before."""
    optimizer: dict[int, dict[str, Tensor]] = field(default_factory=dict)


def save_checkpoint(path: Path, network: nn.Module, progress: Progress) -> None:
    tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items()}
    for index, state in progress.optimizer.items():
        tensors |= {f"{index}/{name}": tensor for name, tensor in state.items()}
    tensors["progress/at"] = torch.tensor([progress.step, progress.finished])
    tensors["progress/curve"] = torch.tensor(progress.curve, dtype=torch.float64)
    write_atomically(path, to_bytes(tensors))


def load_checkpoint(path: Path | None, network: nn.Module) -> Progress:
    """Put the saved weights, if there are any, into `network`."""
    if path is None or not path.exists():
        return Progress()
    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in load(path.read_bytes()).items():
        part, name = key.split("/", 1)
        parts[part][name] = tensor
    network.load_state_dict(parts.pop("network"))
    progress = parts.pop("progress")
    step, finished = progress["at"].tolist()
    curve = [(int(at), loss) for at, loss in progress["curve"].tolist()]
    return Progress(step, bool(finished), curve, {int(i): state for i, state in parts.items()})
