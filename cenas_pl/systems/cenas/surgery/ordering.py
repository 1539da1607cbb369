"""Sorts each group of a source's filters, so that a cut is a slice."""

from collections import defaultdict

import torch
from torch import Tensor

from ....models.base import as_floats
from ....models.graph import GraphNetwork, Unit
from .anatomy import FIXED, Anatomy
from .express import sample_rows

PIXELS_PER_BATCH = 1 << 18
MOST_STEPS = 64


def sort_filters(
    network: GraphNetwork, anatomy: Anatomy, images: Tensor, head: Tensor
) -> list[Tensor]:
    """Permute `network` in place, which keeps its function. `head` gives the target's logits.

    Returns for each group what keeping only its first 0, 1, 2, ... filters is expected to lose.
    """
    readings = defaultdict(list)
    for name, reading in _readings(network, images, head).items():
        readings[anatomy.group_of[name]].append(reading)
    orders, losses = {FIXED: torch.arange(network.input.colours, device=images.device)}, []
    for group in range(len(anatomy.skeleton.widths)):
        covariances, weights = map(torch.stack, zip(*readings[group], strict=True))
        orders[group], loss = _greedy_order(covariances, weights)
        losses.append(loss.cpu())

    with torch.no_grad():
        for unit in network.units.values():
            assert isinstance(unit, Unit)
            for tensor in unit.state_dict().values():
                if tensor.ndim:
                    tensor.copy_(tensor[orders[anatomy.group_of[unit.layer.name]]])
            if unit.conv and unit.layer.op == "conv":
                read = orders[anatomy.group_of[unit.layer.inputs[0]]]
                unit.conv.weight.copy_(unit.conv.weight[:, read])
        read = orders[anatomy.group_of[anatomy.graph.layers[-1].name]]
        network.head.weight.copy_(network.head.weight[:, read])
    return losses


@torch.enable_grad()
def _readings(
    network: GraphNetwork, images: Tensor, head: Tensor
) -> dict[str, tuple[Tensor, Tensor]]:
    """For each tensor that a convolution or the head reads: its covariance, and how much the
    logits depend on each channel, as summed squared gradients."""
    layers = network.architecture.layers
    read = {layer.inputs[0] for layer in layers if layer.op == "conv"} | {layers[-1].name}
    rows, squares = defaultdict(list), defaultdict(list)
    generator = torch.Generator().manual_seed(0)
    for batch in images.split(max(1, PIXELS_PER_BATCH // images.shape[2:].numel())):
        outputs = {
            name: x
            for name, x in network.walk(as_floats(batch).detach().requires_grad_())
            if name in read
        }
        logits = outputs[layers[-1].name].flatten(1) @ (head - head.mean(0)).T
        direction = torch.randn(logits.shape, generator=generator).sign().to(logits.device)
        gradients = torch.autograd.grad(logits, list(outputs.values()), direction)
        for (name, x), gradient in zip(outputs.items(), gradients, strict=True):
            rows[name].append(sample_rows(x.detach(), 1024).clone())
            squares[name].append(gradient.square().sum((0, 2, 3)) / len(images))
    return {name: (torch.cat(rows[name]).T.cov(), sum(squares[name])) for name in rows}  # type: ignore[misc]


def _greedy_order(covariances: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The next filters are those that explain most of the weighted variance that is left."""
    width = weights.shape[1]
    left = covariances.view(-1, width, width).clone()
    variances = left.diagonal(dim1=1, dim2=2)
    # Without this floor, a few images would seem to explain every channel from a few others.
    variances.add_(0.02 * variances + 1e-4 * variances.mean(1, keepdim=True) + 1e-12)
    floor = 1e-3 * variances
    taken = torch.zeros(width, dtype=torch.bool, device=weights.device)
    order, losses = [], []
    for start in range(0, width, step := -(-width // MOST_STEPS)):
        explained = (weights[:, None] @ left.square())[:, 0] / variances.maximum(floor)
        for pick in (
            explained.sum(0).masked_fill(taken, -1).topk(min(step, width - start)).indices.split(1)
        ):
            losses.append((weights * variances).sum())
            column = left.index_select(2, pick)
            left.baddbmm_(column, column.mT / variances.maximum(floor)[:, pick, None], alpha=-1)
            order.append(pick)
        taken.index_fill_(0, torch.cat(order[start:]), True)
    return torch.cat(order), torch.stack([*losses, 0 * losses[0]]).clamp_min(0)
