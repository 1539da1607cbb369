"""Temperature scaling, folded into the head so that every export has it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..models.base import ImageNetwork

LOG_SCALES = torch.linspace(-1.5, 1.5, 61)
LOG_SCALE_SPREAD = 0.2
"""Of the prior. Most trained networks are nearly calibrated, and a few images are a noisy judge."""


def best_scale(logits: Tensor, labels: Tensor) -> float:
    """The most probable factor for the logits, given those of held-out images."""
    losses = [F.cross_entropy(logits * s, labels, reduction="sum") for s in LOG_SCALES.exp()]
    # With heavy tails, so that a network that is far off is still corrected in full.
    prior = 2 * torch.log1p((LOG_SCALES / LOG_SCALE_SPREAD) ** 2 / 3)
    return float(LOG_SCALES[(torch.stack(losses) + prior).argmin()].exp())


@torch.no_grad()
def scale_logits(network: ImageNetwork, scale: float) -> None:
    for parameter in network.head.parameters():
        parameter.mul_(scale)
