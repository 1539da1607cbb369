"""The range of each tensor, chosen for the least change to the network's outputs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .folded import Folded

TEMPERATURE = 2.0
"""Softens the probabilities that are compared, since training images are classified too surely."""
BINS = 32
SAMPLES = 1024
HARD_SWISH_FLOOR = -3.0
"""Below this its output is zero."""


@torch.no_grad()
def extremes(folded: Folded, batches: Sequence[Tensor]) -> dict[int, Tensor]:
    """For each tensor but the image: [2, channels], the least and greatest values, around zero."""
    found: dict[int, Tensor] = {}
    for pixels in batches:
        for tensor, x in enumerate(folded.walk(pixels), 1):
            rows = x.permute(0, 2, 3, 1).flatten(0, 2)
            low, high = found.get(tensor, torch.zeros(2, x.shape[1]))
            found[tensor] = torch.stack([low.minimum(rows.amin(0)), high.maximum(rows.amax(0))])
    return found


@torch.no_grad()
def samples(folded: Folded, batches: Sequence[Tensor]) -> dict[int, Tensor]:
    """For each tensor but the image: [pixels, channels], at pixels drawn from all the batches."""
    found, generator = defaultdict(list), torch.Generator().manual_seed(0)
    for pixels in batches:
        for tensor, x in enumerate(folded.walk(pixels), 1):
            rows = x.permute(0, 2, 3, 1).flatten(0, 2)
            drawn = torch.randperm(len(rows), generator=generator)[: SAMPLES // len(batches)]
            found[tensor].append(rows[drawn])
    return {tensor: torch.cat(parts) for tensor, parts in found.items()}


def with_gradients(
    folded: Folded, batches: Sequence[Tensor]
) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Each tensor's number, values and gradient, batch by batch, as [count, pixels, channels].

    The gradient is of a random direction in the logits. For a small change to the values, the
    mean square of its product with the gradient is twice the KL divergence that it causes.
    """
    generator = torch.Generator().manual_seed(0)
    for pixels in batches:
        with torch.enable_grad():
            tensors = list(folded.walk(pixels, track=True))
        shares = (tensors[-1].detach() / TEMPERATURE).softmax(1)
        direction = shares.sqrt() * torch.randn(shares.shape, generator=generator)
        direction -= shares * direction.sum(1, keepdim=True)
        gradients = torch.autograd.grad(tensors[-1], tensors, direction, materialize_grads=True)
        for tensor, pair in enumerate(zip(tensors, gradients, strict=True), 1):
            x, gradient = (each.detach().permute(0, 2, 3, 1).flatten(1, 2) for each in pair)
            yield tensor, x, gradient


def choose_ranges(folded: Folded, batches: Sequence[Tensor]) -> Tensor:
    """[tensors, 2]. Each weighs the harm of clipping its tails against that of coarser steps."""
    ends = torch.zeros(len(folded.ops) + 1, 2)
    for tensor, (low, high) in extremes(folded, batches).items():
        ends[tensor] = torch.stack([low.min(), high.max().clamp(min=1e-3)])
    for number, op in enumerate(folded.ops):
        if op.kind == "HARD_SWISH" and folded.readers(op.inputs[0]) == [number]:
            ends[op.inputs[0], 0].clamp_(min=HARD_SWISH_FLOOR)

    shares = torch.arange(BINS // 4, BINS + 1) / BINS
    clipping, rounding = torch.zeros(len(ends), 2, len(shares)), torch.zeros(len(ends))
    for tensor, x, gradient in with_gradients(folded, batches):
        x, gradient = x.flatten(1), gradient.flatten(1)
        rounding[tensor] += (gradient * x.sign()).square().sum() / 12  # Zero is exact.
        for side, end in enumerate(ends[tensor].tolist()):
            if end:
                clipping[tensor, side] += _clipping(x / end, gradient * end, shares)

    lows, highs = (ends[:, side, None] * shares for side in (0, 1))
    steps = (highs[:, None, :] - lows[:, :, None]) / 255
    harm = rounding[:, None, None] * steps**2 + clipping[:, 0, :, None] + clipping[:, 1, None, :]
    low, high = torch.unravel_index(harm.flatten(1).argmin(1), harm.shape[1:])
    return ends * torch.stack([shares[low], shares[high]], 1)


def _clipping(x: Tensor, gradient: Tensor, limits: Tensor) -> Tensor:
    """The harm of clipping at each limit. An image's errors add up before they are squared."""
    images, places = (x > limits[0]).nonzero(as_tuple=True)
    excess = (x[images, places, None] - limits).clamp_(min=0).mul_(gradient[images, places, None])
    return torch.zeros(len(x), len(limits)).index_add_(0, images, excess).square().sum(0)
