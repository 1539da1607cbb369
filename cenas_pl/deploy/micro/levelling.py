"""Rescaling channels so that each fills the int8 range that its whole tensor shares."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from .folded import CEILINGS, Folded, reading_shape
from .ops import COPYING
from .ranges import HARD_SWISH_FLOOR

MOST_GAIN = 64
WEIGHT_GROWTH = 2
"""How far the largest weight of a layer may grow, where its channels share one scale."""
_PROPORTIONAL = (*COPYING, "MEAN", "ADD", "MUL", "LEAKY_RELU")


@dataclass
class Group:
    """Tensors whose channels must be scaled together, and the weighted ops around them."""

    tensors: set[int] = field(default_factory=set)
    writers: set[int] = field(default_factory=set)
    readers: set[int] = field(default_factory=set)


def group_of(folded: Folded, writer: int) -> Group | None:
    """What a factor on this op's output reaches. None if weights cannot take it out again."""
    ops, group, waiting = folded.ops, Group(writers={writer}), [writer + 1]
    while waiting:
        if (tensor := waiting.pop()) in group.tensors:
            continue
        if tensor in (0, len(ops)):
            return None
        group.tensors.add(tensor)
        source = ops[tensor - 1]
        if source.weights or tensor == writer + 1:
            group.writers.add(tensor - 1)
        elif source.kind not in _PROPORTIONAL:
            return None
        elif source.kind != "MUL":
            waiting += source.inputs
        elif group.tensors.isdisjoint(source.inputs):
            waiting.append(source.inputs[0])
        for number in folded.readers(tensor):
            if ops[number].weights:
                group.readers.add(number)
            else:
                waiting.append(number + 1)
    products = (ops[tensor - 1] for tensor in group.tensors if ops[tensor - 1].kind == "MUL")
    return None if any(group.tensors.issuperset(op.inputs) for op in products) else group


def level(folded: Folded, peaks: dict[int, Tensor]) -> None:
    """Raise each channel until its values or its weights fill their range. The function stays.

    `peaks` has each tensor's largest magnitude in each channel, and is kept up to date.
    """
    done: set[int] = set()
    for writer in folded.weights:
        if writer in done or not (group := group_of(folded, writer)):
            continue
        done |= group.writers
        products = {tensor for tensor in group.tensors if folded.ops[tensor - 1].kind == "MUL"}
        share = torch.stack([_shares(peaks[t]) for t in group.tensors - products]).amax(0)
        for tensor in products:  # Half way, since its other factor can do the rest.
            share = share.maximum((share * _shares(peaks[tensor])).sqrt())
        for number in group.writers:
            share = share.maximum(_weight_shares(folded, number))
        gains = 1 / share.clamp(min=1 / MOST_GAIN)
        if any(CEILINGS.get(folded.ops[t - 1].fused or "", torch.inf) < 7 for t in group.tensors):
            gains = (0.8 * gains).clamp(min=1)  # Unseen images must not meet the ceiling either.
        _rescale(folded, group.writers, group.readers, gains, 0, 1 / gains)
        for tensor in group.tensors:
            peaks[tensor] = peaks[tensor] * gains


def _shares(values: Tensor) -> Tensor:
    return values / values.max().clamp(min=1e-12)


def widen(folded: Folded, samples: dict[int, Tensor], ranges: Tensor) -> None:
    """Raise the faint channels of hard-swish layers, where that does less harm than rounding.

    No factor passes through a hard-swish unchanged, but a faint channel sees nearly a straight
    line of it. `samples` has rows of each tensor's channels.
    """
    for number, op in enumerate(folded.ops):
        if op.kind != "HARD_SWISH" or len(op.shape) == 1:  # Vectors give too few samples.
            continue
        writer, group = op.inputs[0] - 1, group_of(folded, number)
        alone = writer in folded.weights and folded.readers(writer + 1) == [number]
        if not (alone and group and group.writers == {number}):
            continue
        passed = (folded.ops[tensor - 1] for tensor in group.tensors)
        if any(each.fused or each.kind in ("MAX_POOL_2D", "LEAKY_RELU") for each in passed):
            continue  # A channel may change its sign, which would not pass through these.
        top, room = float(ranges[writer + 1, 1]), 1 / _weight_shares(folded, writer)
        _rescale(folded, {writer}, group.readers, *_refit(samples[writer + 1], top, room))


def _refit(x: Tensor, top: float, most: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each channel, `back * hardswish(gain * x + shift)` that is nearest to `hardswish(x)`
    when it is clipped at `top` and rounded. It starts from multiples of `x`, and of the line
    through the channel's values."""

    def regress(y: Tensor, x: Tensor) -> Tensor:
        x = x - x.mean(0)
        return (x * y).mean(0) / (x * x).mean(0).clamp(min=1e-12)

    y, one = F.hardswish(x), torch.ones(x.shape[1])
    centre, slope = y.mean(0), regress(y - y.mean(0), x)
    line = 2 * torch.stack([slope, centre - slope * x.mean(0)])
    noise = ((top - HARD_SWISH_FLOOR) / 255) ** 2 / 12
    best = torch.stack([2 * noise * one, one, 0 * one, one])
    for base in (torch.stack([one, 0 * one]), line, -line):
        for gain, shift in base * 2 ** torch.arange(0, 7, 0.5).view(-1, 1, 1):
            for _ in range(3):  # Newton's steps on the mean, which no bias can mend by padding.
                tried = shift
                z = F.hardswish(torch.addcmul(shift, gain, x).clamp_(max=top))
                back = regress(y - centre, z)
                shift = shift + ((centre - back * z.mean(0)) * gain / slope).nan_to_num(0, 0, 0)
            error = (y - back * z).square().mean(0) + 2 * noise * back**2
            better = (error < best[0]) & (gain.abs() <= most)
            best = torch.where(better, torch.stack([error, gain, tried, back]), best)
    return best[1], best[2], best[3]


def _rescale(
    folded: Folded,
    writers: set[int],
    readers: set[int],
    gain: Tensor,
    shift: Tensor | int,
    back: Tensor,
) -> None:
    for number in writers:
        folded.weights[number] *= gain.view(-1, 1, 1, 1)
        for values in (folded.biases, folded.means):
            values[number] = gain * values[number] + shift
    for number in readers:
        folded.weights[number] *= back.view(reading_shape(folded.ops[number]))


def _weight_shares(folded: Folded, number: int) -> Tensor:
    """How much of their range each output channel's weights fill. Zero if it is their own."""
    shares = _shares(folded.weights[number].abs().amax((1, 2, 3)))
    return shares / WEIGHT_GROWTH if folded.ops[number].scales == 1 else 0 * shares
