"""What a run's sources and teacher know of its images."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from datamodules.disk import expanded

from ...deploy.origin import seen_of
from ...deploy.seen import Seen
from ...models.grown import tapped, taps_of
from ...training import infer
from ..images import ImageTask, seen_in
from .settings import SCRATCH, TIMM
from .sources.builtin import BUILT_IN
from .sources.pool import SourcePool
from .teacher import HEAD_IMAGES, FrozenTeacher, plain_views

FEATURE_SIZE = 128


def seen_by_sources(pool: SourcePool) -> dict[str, Seen]:
    """By name, the images that built-in sources and earlier runs were trained on."""
    seen = {}
    for name in pool.models:
        if name != SCRATCH and not name.startswith(TIMM):
            built_in = pool.data if name in BUILT_IN else None
            seen[name] = seen_in(built_in) if built_in else seen_of(expanded(name))
    return seen


def pretrained_features(
    task: ImageTask, pool: SourcePool, teacher: FrozenTeacher | None
) -> list[Tensor]:
    """Of the training images: the first trained source's, and the teacher's if it has them all."""
    train, parts = task.data.train, []
    for name in [name for name in pool.models if name != SCRATCH][:1]:
        network, anatomy = pool.models[name].network, pool.anatomies[name]
        size = min(anatomy.skeleton.sizes, key=lambda size: abs(size - FEATURE_SIZE))
        features = partial(tapped, network, taps_of(network))
        images = train.resized(anatomy.input(size))
        parts.append(infer(network, images, task.config.trainer, features)[0])
    if teacher and len(task.fitting) <= HEAD_IMAGES:
        # In the two sets that it has learned from, whose features are in the cache.
        sets = dict.fromkeys([task.fitting, task.validation])
        views = [plain_views(images, len(task.classes)) for images in sets]
        rows = {key: row for row, key in enumerate(np.concatenate([each.keys for each in sets]))}
        for member in teacher.members:
            known = torch.cat([member.features(each) for each in views])
            parts.append(known[[rows[key] for key in train.keys]])
    return parts
