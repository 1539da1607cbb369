"""A genome becomes a plain network that is really smaller.

With a reference, alphas are solved: each convolution regresses the channels that it read in the
source on those that reach it now. Layers are solved in order, so each mends the damage before it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from evolution.genomes.expansion import Filters, Genome

from ....models.base import as_floats
from ....models.graph import INPUT, GraphNetwork, Unit
from .anatomy import FIXED, Anatomy
from .forms import in_form
from .head import solve_positive

ROWS = 2048
"""How many pixels, over all images, each regression sees."""
SHRINKAGE = 0.1
LUMA = 0.299, 0.587, 0.114
COPY_SHARE = 0.7
"""A copy of a filter gets this share of the original's outgoing weights, so they drift apart."""


@dataclass(frozen=True)
class Source:
    """A source network, adapted to the target and ready to be cut."""

    network: GraphNetwork
    anatomy: Anatomy
    mapping: Tensor
    """[target classes, source classes]: the paper's alphas for the head."""
    losses: Sequence[Tensor] = ()
    """Where filters are sorted: for each group, what a cut at each width is expected to lose."""
    trained: bool = True


class Reference:
    """Some images, and a sample of what each of the source's convolutions reads from them."""

    @torch.no_grad()
    def __init__(self, network: GraphNetwork, images: Tensor) -> None:
        self.images = as_floats(images)
        own = in_colours(self.images, network)
        layers = network.architecture.layers
        wanted = {layer.inputs[0] for layer in layers if layer.op == "conv"} | {layers[-1].name}
        self.rows = {
            name: sample_rows(x).clone() for name, x in network.walk(own) if name in wanted
        }
        self.rows[INPUT] = sample_rows(network.normalise(own))


def in_colours(images: Tensor, network: GraphNetwork) -> Tensor:
    """Float images as grey ones, if the network takes those."""
    if images.shape[1] == network.input.colours:
        return images
    return (images * images.new_tensor(LUMA).view(3, 1, 1)).sum(1, keepdim=True)


def sample_rows(x: Tensor, rows: int = ROWS) -> Tensor:
    """[rows, channels], spread evenly over images and positions."""
    pixels = x.permute(0, 2, 3, 1).flatten(0, 2)
    step = max(1, len(pixels) // rows)
    while math.gcd(step, x.shape[2]) > 1:
        step += 1
    return pixels[::step].float()


@dataclass(frozen=True)
class _Channels:
    """Which of the source's channels those of a tensor stand for."""

    group: int
    slots: tuple[int, ...]


# The same few cuts come up again and again, and each upload would stall a GPU.
@lru_cache(maxsize=1024)
def _index(slots: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(slots, device=device)


def copy_shares(slots: tuple[int, ...], available: int, device: torch.device) -> Tensor:
    """[channels, available]: copies of a filter divide its outgoing weights."""
    if slots == tuple(range(min(len(slots), available))):
        return torch.eye(len(slots), available, device=device)
    chosen = _index(slots, device)[:, None] % available == torch.arange(available, device=device)
    shares = chosen * COPY_SHARE ** chosen.cumsum(0)
    return shares / shares.sum(0).clamp_min(1e-30)


@torch.no_grad()
def express(source: Source, genome: Genome, reference: Reference | None = None) -> GraphNetwork:
    """The network, in eval mode.

    Its head is the genome's, or else the source's under `source.mapping` where the network still
    ends as the source does, or else zero. The reference must have the genome's strides.
    """
    anatomy, device = source.anatomy, source.network.device
    graph, part_of = anatomy.plan(replace(genome, separable=()), len(source.mapping))
    source_widths = anatomy.graph.widths()
    with device:
        network = GraphNetwork(graph).eval()
    channels = {INPUT: _Channels(FIXED, tuple(range(graph.input.colours)))}
    outputs = {INPUT: network.normalise(in_colours(reference.images, network))} if reference else {}

    def alphas_for(ours: str, theirs: str) -> tuple[Tensor, Tensor]:
        """The source's tensor `theirs` as a linear function of our tensor `ours`."""
        width = source_widths[theirs]
        alphas = copy_shares(channels[ours].slots, width, device)
        if ours == INPUT:
            return torch.ones_like(alphas) if genome.grey else alphas, alphas.new_zeros(width)
        if reference is None:
            return alphas, alphas.new_zeros(width)
        alphas *= channels[ours].group == anatomy.group_of[theirs]
        return regress(sample_rows(outputs[ours]), reference.rows[theirs], alphas)

    for layer in graph.layers:
        unit, first = network.units[layer.name], layer.inputs[0]
        assert isinstance(unit, Unit)
        channels[layer.name] = channels[first]
        if layer.name in anatomy.layers:
            original = source.network.units[layer.name]
            assert isinstance(original, Unit)
            weights = channel_tensors(original)
            group = anatomy.group_of[layer.name]
            if layer.op == "conv" and group != FIXED:
                weights, slots = _expand(weights, genome.groups[group])
                channels[layer.name] = _Channels(group, slots)
            elif weights:
                index = _index(channels[first].slots, device)
                weights = {name: tensor[index] for name, tensor in weights.items()}
            if layer.op == "conv":
                weights = reread(weights, *alphas_for(first, original.layer.inputs[0]))
            _load(unit, weights)
        elif layer.activation == "relu":
            part = part_of[layer.name]
            available = anatomy.skeleton.available(genome, part)
            slots = _start_as_identity(unit, genome.parts[part], available)
            passed = channels[first].slots
            channels[layer.name] = _Channels(
                channels[first].group, tuple(passed[slot % len(passed)] for slot in slots)
            )
        elif layer.weighted:
            _start_at_zero(unit)
        if reference is not None:
            outputs[layer.name] = unit([outputs[name] for name in layer.inputs])
            for name in network.last_reads[layer.name]:
                del outputs[name]

    last = graph.layers[-1].name
    rows = {"conv.weight": source.network.head.weight, "conv.bias": source.network.head.bias}
    if genome.head.width:
        rows, _ = _expand(rows, genome.head)
    else:
        rows = {name: source.mapping @ tensor for name, tensor in rows.items()}
    if genome.end == anatomy.skeleton.ends[-1]:
        rows["conv.weight"] = rows["conv.weight"][..., None, None]
        rows = reread(rows, *alphas_for(last, anatomy.graph.layers[-1].name))
        network.head.load_state_dict(
            {"weight": rows["conv.weight"].flatten(1), "bias": rows["conv.bias"]}
        )
    else:
        network.clear_head()
    return in_form(network, *anatomy.form(genome))


def channel_tensors(unit: Unit) -> dict[str, Tensor]:
    """Those that have one entry for each channel."""
    return {name: tensor for name, tensor in unit.state_dict().items() if tensor.ndim}


def _load(unit: Unit, weights: dict[str, Tensor]) -> None:
    for name, tensor in channel_tensors(unit).items():
        tensor.copy_(centred(weights[name], tensor.shape))


def centred(tensor: Tensor, shape: torch.Size) -> Tensor:
    """Square kernels cropped or padded to this shape's. Other tensors stay as they are."""
    return F.pad(tensor, [(shape[2] - tensor.shape[2]) // 2] * 4) if len(shape) == 4 else tensor


def reread(weights: dict[str, Tensor], alphas: Tensor, offset: Tensor) -> dict[str, Tensor]:
    """The weights of a convolution that read `x @ alphas + offset`, for reading `x` itself."""
    kernels = weights["conv.weight"]
    changed = {"conv.weight": torch.einsum("ochw,kc->okhw", kernels, alphas)}
    shift = kernels.sum((2, 3)) @ offset
    if "conv.bias" in weights:
        changed["conv.bias"] = weights["conv.bias"] + shift
    elif "norm.running_mean" in weights:
        changed["norm.running_mean"] = weights["norm.running_mean"] - shift
    return weights | changed


def _expand(
    weights: dict[str, Tensor], filters: Filters
) -> tuple[dict[str, Tensor], tuple[int, ...]]:
    """Each filter as the sum of its terms, with the norm of its slot; and the slots."""
    kernels = weights["conv.weight"]
    slots = [position % len(kernels) for position in range(filters.width)]
    for edit in filters.edits:
        slots[edit.position] = edit.slot
    index = _index(tuple(slots), kernels.device)
    chosen = {name: tensor[index] for name, tensor in weights.items()}
    if filters.edits:
        alphas = F.one_hot(torch.tensor(slots), len(kernels)).float()
        for edit in filters.edits:
            alphas[edit.position] = 0
            for alpha, other in edit.terms:
                alphas[edit.position, other] += alpha
        alphas = alphas.to(kernels.device)
        for name in {"conv.weight", "conv.bias"} & weights.keys():
            chosen[name] = torch.tensordot(alphas, weights[name], 1)
    return chosen, tuple(slots)


def regress(x: Tensor, y: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    """`alphas` and `offset` with `x @ alphas + offset` near `y`, shrunk towards `prior`."""
    mean = x.mean(0)
    centred = x - mean
    gram = centred.T @ centred
    wanted = centred.T @ y - gram @ prior
    strength = 1e-4 + SHRINKAGE * x.shape[1] / len(x)
    gram.diagonal().add_(strength * gram.diagonal().mean() + 1e-8)
    alphas = prior + solve_positive(gram, wanted)
    return alphas, y.mean(0) - mean @ alphas


def _start_as_identity(unit: Unit, filters: Filters, available: int) -> tuple[int, ...]:
    assert unit.conv
    kernels = unit.conv.weight
    reads, middle = kernels.shape[1], kernels.shape[2] // 2
    passing = kernels.new_zeros(available, *kernels.shape[1:])
    passing[torch.arange(available), torch.arange(available) % reads, middle, middle] = 1
    weights, slots = _expand({"conv.weight": passing}, filters)
    kernels.copy_(weights["conv.weight"])
    if unit.conv.bias is not None:
        unit.conv.bias.zero_()
    if unit.norm:
        unit.norm.weight.fill_((1 + unit.norm.eps) ** 0.5)
    return slots


def _start_at_zero(unit: Unit) -> None:
    """A residual branch that adds nothing until it is trained."""
    for parameter in (unit.norm or unit).parameters():
        parameter.zero_()
