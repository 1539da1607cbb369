"""A network or an export run over a set of images."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from datamodules.images.images import Images

from ..errors import UserError
from ..models.base import ImageNetwork, as_floats
from .runtime import BATCH_VALUES

Forward = Callable[[Tensor], Tensor | np.ndarray]
TOLERANCE = 1e-3
"""As a share of the largest logit, for the exports that compute in float."""


class ExportDiffers(UserError):
    """An export does not compute what the PyTorch model does."""


@torch.no_grad()
def outputs(forward: Forward, images: Images) -> Tensor:
    """What `forward` makes of the images as floats in 0..1. It needs no Lightning."""
    device = forward.device if isinstance(forward, ImageNetwork) else "cpu"
    batches = images.batches(max(2, BATCH_VALUES // images.input.values))
    return torch.cat([torch.as_tensor(forward(as_floats(x.to(device)))).cpu() for x, _ in batches])


def require_same(exported: Tensor, wanted: Tensor) -> None:
    difference = float((exported - wanted).abs().max() / wanted.abs().max().clamp(min=1))
    if not difference <= TOLERANCE:
        raise ExportDiffers(
            f"the export's logits differ from PyTorch's by {difference:.2%}; "
            "cenas_pl.load gives the model in PyTorch"
        )


@torch.no_grad()
def require_same_on_a_pattern(forward: Forward, network: ImageNetwork) -> None:
    """For when no real images are at hand. Logits that are not finite are left to the caller."""
    blank = network.example()
    pattern = 0.5 + 0.3 * torch.arange(blank.numel()).view_as(blank).sqrt().sin()
    if (wanted := network(pattern.to(network.device)).cpu()).isfinite().all():
        require_same(torch.as_tensor(forward(pattern)), wanted)
