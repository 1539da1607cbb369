"""Finds classes that a mirror turns into others, such as b and d, or left and right."""

import torch

from datamodules.images import Images

from ..networks.base import ImageNetwork
from ..training import infer
from ..training.devices import TrainerOptions
from .head import solve_head

LEAST_IMAGES = 8
LOST_RECALL = 0.5


def mirroring_misleads(
    network: ImageNetwork, images: Images, classes: int, trainer: TrainerOptions
) -> bool:
    """Whether a head solved on the images gets most of some class wrong once they are mirrored."""
    features, labels = infer(network, images, trainer, network.embed)
    mirrored, _ = infer(network, images, trainer, lambda x: network.embed(x.flip(3)))
    head = solve_head(features, labels, classes)
    before = head.held_out.argmax(1) == labels
    after = (mirrored @ head.weight.T + head.bias).argmax(1) == labels
    counts = torch.bincount(labels)
    lost = torch.bincount(labels, before.float() - after.float())
    return bool(((counts >= LEAST_IMAGES) & (lost > LOST_RECALL * counts)).any())
