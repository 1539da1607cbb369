"""A network or an export run over a set of images."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from datamodules.images.images import Images

from ..models.base import ImageNetwork, as_floats
from .runtime import BATCH_VALUES

Forward = Callable[[Tensor], Tensor | np.ndarray]


@torch.no_grad()
def outputs(forward: Forward, images: Images) -> Tensor:
    """What `forward` makes of the images as floats in 0..1. It needs no Lightning."""
    device = forward.device if isinstance(forward, ImageNetwork) else "cpu"
    batches = images.batches(max(2, BATCH_VALUES // images.input.values))
    return torch.cat([torch.as_tensor(forward(as_floats(x.to(device)))).cpu() for x, _ in batches])
