"""Works out formulas over batches of images, computing only the channels that it has not kept."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ....models.base import as_floats
from ....models.graph import GraphNetwork, Layer, folded
from .formulas import Channel, Filtered, Formula, Mixed, Pooled, Sums, merged

FILTER_STEP = 16
"""Convolutions run with multiples of this many filters, since each new shape must be planned."""
SPARE_CHANNELS = 16
"""A table starts afresh when it holds this many more than are of use."""

Channels = tuple[Channel, ...]
_Key = tuple[range, Formula | None, int]


class _Table(NamedTuple):
    channels: Channels
    values: Tensor
    """[images, rows, columns, channels]"""


class Calculator:
    """For one source. What each convolution made of each input is kept, up to `memory` bytes."""

    def __init__(
        self, network: GraphNetwork, batches: Callable[[int], Tensor], memory: int
    ) -> None:
        self.network, self.batches, self.free_bytes = network, batches, memory
        graph = network.architecture
        self.layers = (*graph.layers, Layer("head", "conv", (), graph.classes, bias=True))
        self.tables: OrderedDict[_Key, _Table] = OrderedDict()
        self.filters = lru_cache(maxsize=64)(self._filters)

    def value(self, formula: Formula | None, batch: int) -> Tensor:
        if formula is None:
            return self.network.normalise(as_floats(self.batches(batch)))
        table = self._table(formula, batch)
        return _summed(table, formula.sums, formula.width)

    def _table(self, formula: Formula, batch: int) -> _Table:
        key, needed = (formula.span, formula.reads, batch), _channels_in(formula.sums)
        table = self._take(key)
        known = set(table.channels if table else ())
        if missing := tuple(channel for channel in needed if channel not in known):
            if len(known) + len(missing) > max(len(needed), formula.width) + SPARE_CHANNELS:
                table, missing = None, needed
            values = self._compute(formula.span[0], self.value(formula.reads, batch), missing)
            values = values.permute(0, 2, 3, 1)
            if table:
                missing, values = table.channels + missing, torch.cat([table.values, values], 3)
            table = _Table(missing, values)
        assert table
        self.tables[key] = table
        self.free_bytes -= table.values.nbytes
        while self.free_bytes < 0:
            self._take(next(iter(self.tables)))
        return table

    def _take(self, key: _Key) -> _Table | None:
        table = self.tables.pop(key, None)
        self.free_bytes += table.values.nbytes if table else 0
        return table

    def _compute(self, at: int, x: Tensor, channels: Channels) -> Tensor:
        """Undo the channels' last step, compute what that needs, and take the step."""
        if any(isinstance(channel, Mixed) for channel in channels):
            sums = _unmixed(channels)
            parts = _channels_in(sums)
            table = _Table(parts, self._compute(at, x, parts).permute(0, 2, 3, 1))
            return _summed(table, sums, len(channels)).relu()
        layer, count = self.layers[at], len(channels)
        if not isinstance(first := channels[0], Pooled):
            return layer.activate(layer.apply([x], *self.filters(at, channels))[:, :count])
        pool = self.layers[first.at]
        parts = tuple(each.channel for each in channels if isinstance(each, Pooled))
        if pool.op == "max" and all(isinstance(part, Filtered) for part in parts):
            # A ReLU gives the same after the pool, where there is less to do.
            x = layer.apply([x], *self.filters(at, parts))
            return layer.activate(pool.apply([x], None, None)[:, :count])
        return pool.apply([self._compute(at, x, parts)], None, None)

    def _filters(self, at: int, channels: Sequence[Filtered]) -> tuple[Tensor, Tensor]:
        """Their weights and biases, with any norm folded in."""
        unit: Any = self.network.units[self.layers[at].name] if self.layers[at].inputs else None
        source, norm = (unit.conv, unit.norm) if unit else (self.network.head, None)
        padded = [*channels, *[Filtered(0, ())] * (-len(channels) % FILTER_STEP)]
        alphas = np.zeros((len(padded), len(source.weight)), np.float32)
        for row, channel in enumerate(padded):
            for alpha, index in channel.terms:
                alphas[row, index] += alpha
        factors = _uploaded(alphas, self.network.device)
        bias = factors.new_zeros(len(padded)) if source.bias is None else factors @ source.bias
        if norm:
            slots = _uploaded(np.array([channel.slot for channel in padded]), factors.device)
            scale, shift = (values[slots] for values in folded(norm))
            bias = bias * scale + shift
            factors = factors * scale[:, None]
        weight = torch.tensordot(factors, source.weight, 1)
        weight = weight if unit else weight[..., None, None]
        return weight.contiguous(memory_format=torch.channels_last), bias


@lru_cache(maxsize=256)
def _channels_in(sums: Sums) -> Channels:
    in_order = sorted(sums, key=lambda entry: entry[0])
    return tuple(dict.fromkeys(channel for _, _, channel in in_order))


@lru_cache(maxsize=256)
def _unmixed(channels: Channels) -> Sums:
    """The other channels pass through, which a ReLU leaves as they are."""
    return merged(
        (output, alpha, part)
        for output, channel in enumerate(channels)
        for alpha, part in (channel.terms if isinstance(channel, Mixed) else [(1.0, channel)])
    )


def _summed(table: _Table, sums: Sums, width: int) -> Tensor:
    matrix = _matrix(table.channels, sums, width, table.values.device)
    return (table.values if matrix is None else table.values @ matrix).permute(0, 3, 1, 2)


@lru_cache(maxsize=256)
def _matrix(channels: Channels, sums: Sums, width: int, device: torch.device) -> Tensor | None:
    """None stands for the identity."""
    rows = {channel: row for row, channel in enumerate(channels)}
    matrix = np.zeros((len(channels), width), np.float32)
    for output, factor, channel in sums:
        matrix[rows[channel], output] += factor
    return None if np.array_equal(matrix, np.eye(width)) else _uploaded(matrix, device)


def _uploaded(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")
