"""Training a rounded network to match its float self, in its logits and in what its head reads."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.examples import Examples
from datamodules.images.images import Images

from ...config import Recipe
from ...models.graph import GraphNetwork
from ...training import Job
from ...training.augment import Augmented
from ..outputs import outputs
from .ranges import TEMPERATURE
from .rounded import Rounded

FEATURE_WEIGHT = 3.0
"""A few logits say little about an image, so the features count too, relative to their variance."""
RECIPE = Recipe(
    epochs=1,
    batch_size=32,
    learning_rate=2e-3,
    weight_decay=0.0,
    shift=0.15,
    turn=10,
    zoom=0.4,
    colour=0.2,
    bf16=False,
)
"""The targets are the float network's own, so no change to an image can make them wrong."""


def matching_job(
    rounded: Rounded, network: GraphNetwork, images: Images, steps: int, seed: int
) -> Job:
    features = outputs(network.embed, images.sample(64).resized(network.input).to("cpu"))
    weight = FEATURE_WEIGHT / max(1e-6, float(features.var(0, correction=0).mean()))
    return Job(
        _Student(rounded, network.head.weight.detach()),
        _Taught(Augmented.at(network.input, images, RECIPE), network),
        replace(RECIPE, min_steps=steps),
        seed,
        partial(_loss, network.architecture.classes, weight),
        epoch=1,
        capturable=False,
        name="int8",
    )


def divergence(logits: Tensor, wanted: Tensor) -> Tensor:
    """The KL divergence between softened probabilities."""
    logits, wanted = ((each / TEMPERATURE).log_softmax(1) for each in (logits, wanted))
    return TEMPERATURE**2 * F.kl_div(logits, wanted, reduction="batchmean", log_target=True)


def _loss(classes: int, weight: float, got: Tensor, wanted: Tensor, _: Recipe) -> Tensor:
    features = F.mse_loss(got[:, classes:], wanted[:, classes:])
    return divergence(got[:, :classes], wanted[:, :classes]) + weight * features


class _Student(nn.Module):
    """Gives the logits, and then the features at the float network's scale."""

    def __init__(self, rounded: Rounded, float_head: Tensor) -> None:
        super().__init__()
        [number] = [number for number, op in enumerate(rounded.ops) if op.source == "head"]
        self.rounded, self.features = rounded, rounded.ops[number].inputs[0]
        # What levelling did to a feature, it undid in the head's weights.
        head = rounded.get_buffer(f"kernels.{number}.weight").flatten(1)
        self.back = nn.Buffer((head * float_head).sum(0) / (float_head.square().sum(0) + 1e-20))

    def forward(self, pixels: Tensor) -> Tensor:
        tensors = self.rounded.tensors(pixels)
        return torch.cat([tensors[-1].flatten(1), tensors[self.features].flatten(1) * self.back], 1)


@dataclass(frozen=True, eq=False)
class _Taught(Examples):
    """Views, half of them blended with another. The targets are logits and then features."""

    views: Examples
    teacher: GraphNetwork

    def __len__(self) -> int:
        return len(self.views)

    @torch.no_grad()
    def take(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        x, _ = self.views.take(indices)
        blend = (torch.rand(len(x), 1, 1, 1, device=x.device) - 0.5).clamp_(min=0)
        x = x.float().lerp_(x.roll(1, 0).float(), blend).round_().byte()
        features: list[Tensor] = []
        with self.teacher.head.register_forward_pre_hook(lambda _, read: features.extend(read)):
            logits = torch.cat([self.teacher(some) for some in x.split(RECIPE.batch_size)])
        return x, torch.cat([logits, torch.cat(features)], 1)

    def to(self, device: torch.device) -> Self:
        return type(self)(self.views.to(device), copy.deepcopy(self.teacher).to(device))
