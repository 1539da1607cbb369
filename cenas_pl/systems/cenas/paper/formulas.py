"""A genome's logits as a formula over the source's filters, for sources that are plain chains.

Genes that change nothing, such as identity layers and copies of filters, leave no trace in it. So
whatever two genomes compute alike has one formula, and need be computed only once.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import torch

from evolution.genomes.expansion import Filter, Filters, Genome, Term

from ....models.graph import INPUT
from ..surgery.anatomy import FIXED, Anatomy
from ..surgery.express import copy_shares


class Filtered(NamedTuple):
    """A sum of a convolution's source filters, with the norm of `slot` and the activation."""

    slot: int
    terms: tuple[Term, ...]


class Pooled(NamedTuple):
    at: int
    channel: "Channel"


class Mixed(NamedTuple):
    """The ReLU of a sum of channels: all that a filter of an added layer can be, untrained."""

    terms: tuple[tuple[float, "Channel"], ...]


Channel = Filtered | Pooled | Mixed
Sums = frozenset[tuple[int, float, Channel]]
"""Entries of a sparse matrix: an output, a factor, and the channel that it scales."""


@dataclass(frozen=True, eq=False)
class Formula:
    """A tensor of `width` sums over the channels of one convolution."""

    span: range
    """The convolution and the source's layers after it. The head follows the last layer."""
    reads: "Formula | None"
    """The convolution's input, or None for the image."""
    width: int
    sums: Sums


_interned = lru_cache(maxsize=4096)(Formula)
"""Equal formulas are one object, which compares at once."""


def is_chain(anatomy: Anatomy) -> bool:
    """Whether it is only convolutions and pools in a row, which added layers can pass through."""
    layers, skeleton = anatomy.graph.layers, anatomy.skeleton
    before = [INPUT, *(layer.name for layer in layers)]
    return (
        all(layer.inputs == (name,) for layer, name in zip(layers, before, strict=False))
        and FIXED not in (anatomy.group_of[layer.name] for layer in layers)
        and len(anatomy.plain) == len(skeleton.widths)
        and all(layer.op == "conv" or not layer.activation for layer in layers)
        and all(anatomy.passes_identity(layers[at].name) for at in skeleton.sites)
    )


def logits_of(anatomy: Anatomy, genome: Genome) -> Formula:
    """For a genome with a head of its own, over a source that `is_chain`."""
    layers, skeleton = anatomy.graph.layers, anatomy.skeleton
    reads, latest = None, 0
    channels: list[Channel] = []
    slots: list[int] = []

    def input_of(reader: int) -> Formula:
        width = layers[reader - 1].width
        shares = copy_shares(tuple(slots), width, torch.device("cpu")).sum(1).tolist()
        entries = zip((slot % width for slot in slots), shares, channels, strict=True)
        return _interned(range(latest, reader), reads, width, merged(entries))

    for at, layer in enumerate(layers):
        if layer.op != "conv":
            channels = [Pooled(at, channel) for channel in channels]
        elif at not in genome.removed:
            reads, latest = input_of(at) if at else None, at
            filters = _each(genome.groups[anatomy.group_of[layer.name]], layer.width)
            channels = [Filtered(each.slot, each.terms) for each in filters]
            slots = [each.slot for each in filters]
        for added in genome.added:
            if added.after == at:
                filters = _each(added.filters, layer.width)
                channels = [_mixed(each.terms, channels) for each in filters]
                slots = [slots[each.slot % len(slots)] for each in filters]

    rows = _each(genome.head, skeleton.classes)
    sums = frozenset((row.position, 1.0, Filtered(0, row.terms)) for row in rows)
    head = len(layers)
    return _interned(range(head, head + 1), input_of(head), len(rows), sums)


def _each(filters: Filters, available: int) -> list[Filter]:
    edits = {edit.position: edit for edit in filters.edits}
    unedited = Filters(filters.width)
    return [edits.get(p) or unedited.at(p, available) for p in range(filters.width)]


def _mixed(terms: Sequence[Term], inputs: Sequence[Channel]) -> Channel:
    mixed = tuple((alpha, inputs[index % len(inputs)]) for alpha, index in terms)
    return mixed[0][1] if len(mixed) == 1 and mixed[0][0] == 1 else Mixed(mixed)


def merged(entries: Iterable[tuple[int, float, Channel]]) -> Sums:
    """The shares of a filter's copies add up to exactly one again."""
    totals: defaultdict[tuple[int, Channel], float] = defaultdict(float)
    for output, share, channel in entries:
        totals[output, channel] += share
    return frozenset(
        (output, 1.0 if abs(share - 1) < 1e-6 else share, channel)
        for (output, channel), share in totals.items()
    )
