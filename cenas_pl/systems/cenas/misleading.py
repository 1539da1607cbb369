"""Finds augmentations that turn one class into another, as a mirror does with b and d."""

from functools import partial

import torch
from torch import Tensor

from datamodules.images.images import Images

from ...config import Recipe
from ...models.base import ImageNetwork
from ...training import infer
from ...training.augment import COLUMNS, move, reach
from ...training.devices import TrainerOptions
from .surgery.head import solve_head

LEAST_IMAGES = 8
LOST_RECALL = 0.5


def misleading(
    recipe: Recipe, network: ImageNetwork, images: Images, classes: int, trainer: TrainerOptions
) -> list[str]:
    """The recipe's changes that, at their strongest, make a solved head lose most of a class."""
    counts = torch.bincount(images.labels)
    changes = [name for name in ("flip", "turn", "zoom", "colour") if getattr(recipe, name)]
    if not changes or counts.max() < LEAST_IMAGES:
        return []
    features, labels = infer(network, images, trainer, network.embed)
    head = solve_head(features, labels, classes)
    before = head.held_out.argmax(1) == labels

    def embed_moved(one: Tensor, x: Tensor) -> Tensor:
        return network.embed(move(x, one.to(x.device).expand(len(x), -1)))

    def misleads(name: str, sign: int) -> bool:
        one = torch.zeros_like(most := reach(recipe))
        one[COLUMNS[name]] = sign * most[COLUMNS[name]]
        moved, _ = infer(network, images, trainer, partial(embed_moved, one))
        after = (moved @ head.weight.T + head.bias).argmax(1) == labels
        lost = torch.bincount(labels, before.float() - after.float())
        return bool(((counts >= LEAST_IMAGES) & (lost > LOST_RECALL * counts)).any())

    return [n for n in changes if misleads(n, 1) or (n in ("turn", "colour") and misleads(n, -1))]
