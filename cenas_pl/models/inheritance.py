"""Weights named by structure, so that a child can find its own among its parents'."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import torch
from safetensors.torch import load
from torch import Tensor, nn

Layer = TypeVar("Layer", nn.Conv2d, nn.Linear)

Parts = Mapping[str, int]
"""The names and channel counts of the maps in a concatenation."""


def with_parts(parts: Parts, layer: Layer) -> Layer:
    """Mark the layer's input as a concatenation, whose parts are inherited one by one."""
    vars(layer)["parts"] = parts
    return layer


def pieces(network: nn.Module) -> dict[str, Tensor]:
    """Views of the network's state. The weights that read one part are named `WEIGHT@PART`."""
    state = dict(network.state_dict())
    for path, module in network.named_modules():
        if parts := vars(module).get("parts"):
            views = state.pop(f"{path}.weight").split(list(parts.values()), dim=1)
            state |= {f"{path}.weight@{part}": v for part, v in zip(parts, views, strict=True)}
    return state


@torch.no_grad()
def inherit(network: nn.Module, parents: Sequence[bytes]) -> None:
    """Take each piece from the first parent that has it, as far as the shapes overlap.

    An inherited filter ignores the inputs that are new to it, so growth keeps its function.
    """
    known = {name: piece for parent in reversed(parents) for name, piece in load(parent).items()}
    ours = pieces(network)
    filters = {n.partition("@")[0]: len(known[n]) for n in ours if n in known and "@" in n}
    for name, piece in ours.items():
        if name in known:
            _overlay(piece, known[name])
        elif inherited := filters.get(name.partition("@")[0]):
            piece[:inherited] = 0


def _overlay(new: Tensor, old: Tensor) -> None:
    """Channels line up at their start, and kernels at their centre."""
    if new.ndim > 1:
        new[: len(old)] = 0
    for dim in range(new.ndim):
        length = min(new.size(dim), old.size(dim))
        new, old = (
            t.narrow(dim, (dim > 1) * (t.size(dim) - length) // 2, length) for t in (new, old)
        )
    new.copy_(old)
