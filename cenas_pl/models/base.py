"""What every evolved network offers to training, saving and the report."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from datamodules.images.input import Input


@dataclass(frozen=True)
class Box:
    """A node in the drawing of a network."""

    name: str
    label: str
    inputs: tuple[str, ...] = ()


class Network(nn.Module, ABC):
    """A module that `type(self)(self.architecture)` builds again, weights aside."""

    architecture_type: ClassVar[type]
    """A frozen, JSON-ready dataclass."""

    def __init__(self, architecture: Any) -> None:
        super().__init__()
        self.architecture = architecture

    @abstractmethod
    def example(self) -> Tensor:
        """A batch of one input, on the CPU."""

    @abstractmethod
    def drawings(self) -> dict[str, list[Box]]:
        """What evolved, as titled graphs whose boxes come after their inputs."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def cost(self) -> dict[str, int]:
        """Parameters, and the multiply-adds of convolutions and linear layers for one input."""
        training = self.training
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            self.eval()(self.example().to(self.device))
        self.train(training)
        params = sum(parameter.numel() for parameter in self.parameters())
        return {"params": params, "macs": counter.get_total_flops() // 2}


class ImageNetwork(Network):
    """Maps images, uint8 or floats in 0..1, to logits. Its architecture has an `input`."""

    head: nn.Linear

    @abstractmethod
    def features(self, images: Tensor) -> Tensor:
        """The vectors that `head` reads, from floats in 0..1."""

    @property
    def input(self) -> Input:
        return self.architecture.input

    def embed(self, images: Tensor) -> Tensor:
        return self.features(as_floats(images))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.embed(images))

    def example(self) -> Tensor:
        return torch.zeros(1, self.input.colours, self.input.height, self.input.width)


def as_floats(images: Tensor) -> Tensor:
    if images.dtype != torch.uint8:
        return images
    return images.contiguous(memory_format=torch.channels_last) / 255
