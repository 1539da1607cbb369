"""How unlike a model's training images an image is, by the textures that its layers see."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Self

import safetensors.torch
import torch
from torch import Tensor, nn

from .base import ImageNetwork
from .card import SavedFamiliarity


@dataclass(frozen=True)
class Familiarity:
    """A Mahalanobis distance between the log variances of channels and those of the nearest class.

    The covariance is a few principal axes and a diagonal, which keeps it small.
    """

    layers: tuple[str, ...]
    """The modules whose outputs are read."""
    floor: Tensor
    """[channels], added to each variance before its logarithm."""
    scale: Tensor
    """[channels]"""
    axes: Tensor
    """[channels, rank], each as long as the root of the share that whitening takes off it."""
    centres: Tensor
    """[count, channels], whitened."""
    limits: Tensor
    """[count]: the squared distance from each centre up to which an image is familiar."""

    def whitened(self, variances: Tensor) -> Tensor:
        x = (variances + self.floor).log() * self.scale
        return x - x @ self.axes @ self.axes.T

    def strangeness(self, variances: Tensor) -> Tensor:
        """At most 1 for a familiar image."""
        distances = (self.whitened(variances)[:, None] - self.centres).square().sum(2)
        return (distances / self.limits).amin(1)

    def saved(self) -> SavedFamiliarity:
        tensors = {name: x.contiguous() for name, x in vars(self).items() if isinstance(x, Tensor)}
        return SavedFamiliarity(self.layers, safetensors.torch.save(tensors))

    @classmethod
    def restored(cls, saved: SavedFamiliarity, network: ImageNetwork) -> Self:
        familiarity = cls(saved.layers, **safetensors.torch.load(saved.tensors))
        with torch.no_grad():
            strangeness = Watched(network, familiarity)(network.example())[1]
        if strangeness.shape != (1,) or not strangeness.isfinite().all():
            raise ValueError("its familiarity does not fit the network")
        return familiarity


class Watched(nn.Module):
    """Maps images to their logits and their strangeness."""

    def __init__(self, network: ImageNetwork, familiarity: Familiarity) -> None:
        super().__init__()
        self.network, self.familiarity = network, familiarity

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits, maps = with_maps(self.network, self.familiarity.layers, images)
        return logits, self.familiarity.strangeness(variances_of([*maps.values()]).cpu())


def with_maps(
    network: ImageNetwork, layers: Sequence[str], images: Tensor
) -> tuple[Tensor, dict[str, Tensor]]:
    """The logits, and the first output of each of these modules, in the order in which they ran."""
    maps: dict[str, Tensor] = {}

    def keep(name: str, _module: nn.Module, _inputs: object, output: Tensor) -> None:
        maps.setdefault(name, output)

    with ExitStack() as hooks:
        for name in layers:
            hooks.enter_context(
                network.get_submodule(name).register_forward_hook(partial(keep, name))
            )
        return network(images), maps


def variances_of(maps: Sequence[Tensor]) -> Tensor:
    """[images, channels]"""
    return torch.cat([(x - x.mean((2, 3), keepdim=True)).square().mean((2, 3)) for x in maps], 1)
