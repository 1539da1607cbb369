"""Readies batch norms for training on new data, without changing what the network computes."""

import torch
from torch import Tensor

from ....models.base import as_floats
from ....models.graph import GraphNetwork, Unit, folded


@torch.no_grad()
def rebase_norms(network: GraphNetwork, images: Tensor) -> None:
    """Give each norm the statistics of `images`, and move the difference into its scale and shift.

    Otherwise the first training step, which uses the batch's statistics, would wipe out what the
    source knew. Filters before a norm get unit length, so one learning rate suits any source.
    """
    moments: dict[Unit, tuple[Tensor, Tensor]] = {}
    hooks = [
        unit.norm.register_forward_pre_hook(
            lambda _, x, unit=unit: moments.update({unit: torch.var_mean(x[0], (0, 2, 3))})
        )
        for unit in network.units.values()
        if isinstance(unit, Unit) and unit.norm
    ]
    network.eval().features(as_floats(images))
    for hook in hooks:
        hook.remove()
    for unit, (variance, mean) in moments.items():
        norm = unit.norm
        assert norm and norm.running_mean is not None and norm.running_var is not None
        slope, offset = folded(norm)
        norm.bias.copy_(slope * mean + offset)
        length = torch.ones_like(mean)
        if unit.conv:
            length = unit.conv.weight.flatten(1).norm(dim=1).clamp_min(1e-6)
            for parameter in unit.conv.parameters():
                parameter.div_(length.view(-1, *[1] * (parameter.ndim - 1)))
        norm.running_mean.copy_(mean / length)
        norm.running_var.copy_(variance / length**2)
        norm.weight.copy_(slope * length * (norm.running_var + norm.eps).sqrt())
