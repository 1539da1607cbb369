"""A genome becomes a plain network that is really smaller.

With a reference, alphas are solved: each convolution regresses the channels that it read in the
source on those that reach it now. Layers are solved in order, so each mends the damage before it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from evolution.genomes.expansion import Filters, Genome

from ....models.base import as_floats
from ....models.graph import INPUT, GraphNetwork, Unit
from .anatomy import FIXED, Anatomy
from .head import solve_positive

ROWS = 2048
"""How many pixels, over all images, each regression sees."""
SHRINKAGE = 0.1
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


class Reference:
    """Some images, and a sample of what each of the source's convolutions reads from them."""

    @torch.no_grad()
    def __init__(self, network: GraphNetwork, images: Tensor) -> None:
        self.images = as_floats(images)
        layers = network.architecture.layers
        wanted = {layer.inputs[0] for layer in layers if layer.op == "conv"} | {layers[-1].name}
        self.rows = {
            name: sample_rows(x).clone() for name, x in network.walk(self.images) if name in wanted
        }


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
    ends as the source does, or else zero.
    """
    anatomy, device = source.anatomy, source.network.device
    graph, part_of = anatomy.plan(genome, len(source.mapping))
    with device:
        network = GraphNetwork(graph).eval()
    channels = {INPUT: _Channels(FIXED, tuple(range(graph.input.colours)))}
    outputs = {} if reference is None else {INPUT: network.normalise(reference.images)}

    def reread(weight: Tensor, ours: str, theirs: str) -> tuple[Tensor, Tensor]:
        """Kernels that read the source's tensor `theirs`, for our tensor `ours`; and a shift."""
        alphas = copy_shares(channels[ours].slots, weight.shape[1], device)
        offset = torch.zeros(weight.shape[1], device=device)
        if reference is not None and ours != INPUT:
            alphas *= channels[ours].group == anatomy.group_of[theirs]
            alphas, offset = _regress(sample_rows(outputs[ours]), reference.rows[theirs], alphas)
        return torch.einsum("ochw,kc->okhw", weight, alphas), weight.sum((2, 3)) @ offset

    for layer in graph.layers:
        unit, first = network.units[layer.name], layer.inputs[0]
        assert isinstance(unit, Unit)
        channels[layer.name] = channels[first]
        if layer.name in anatomy.layers:
            original = source.network.units[layer.name]
            assert isinstance(original, Unit)
            weights = _tensors(original)
            group = anatomy.group_of[layer.name]
            if layer.op == "conv" and group != FIXED:
                weights, slots = _expand(weights, genome.groups[group])
                channels[layer.name] = _Channels(group, slots)
            elif weights:
                index = _index(channels[first].slots, device)
                weights = {name: tensor[index] for name, tensor in weights.items()}
            if layer.op == "conv":
                read = original.layer.inputs[0]
                weights["conv.weight"], shift = reread(weights["conv.weight"], first, read)
                if layer.bias:
                    weights["conv.bias"] = weights["conv.bias"] + shift
                elif layer.norm:
                    weights["norm.running_mean"] = weights["norm.running_mean"] - shift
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
        weight, shift = reread(
            rows["conv.weight"][..., None, None], last, anatomy.graph.layers[-1].name
        )
        network.head.load_state_dict(
            {"weight": weight.flatten(1), "bias": rows["conv.bias"] + shift}
        )
    else:
        network.clear_head()
    return network


def _tensors(unit: Unit) -> dict[str, Tensor]:
    """Those that have one entry for each channel."""
    return {name: tensor for name, tensor in unit.state_dict().items() if tensor.ndim}


def _load(unit: Unit, weights: dict[str, Tensor]) -> None:
    for name, tensor in _tensors(unit).items():
        tensor.copy_(weights[name])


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


def _regress(x: Tensor, y: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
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
