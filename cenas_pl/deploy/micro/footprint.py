"""The RAM and flash that a graph needs in TFLite Micro, by arithmetic and with no weights.

The arena is that of the reference kernels on a 64-bit host. benchmarks/footprint.py checks it.
"""

from dataclasses import dataclass
from math import prod

from ...models.graph import Graph
from .ops import COPYING, FIXED_GRIDS, Op, lower, shape_constants, tensor_shapes

ALIGNMENT = 16
"""Of each buffer, in the arena and in the file."""

_INTERPRETER, _NODE, _TENSOR = 768, 64, 24
_OP_STATE = {
    "CONV_2D": 108,
    "DEPTHWISE_CONV_2D": 112,
    "FULLY_CONNECTED": 112,
    "ADD": 72,
    "MUL": 52,
    "MEAN": 88,
    "MAX_POOL_2D": 72,
    "AVERAGE_POOL_2D": 72,
    "PAD": 64,
    "PADV2": 64,
    "RESHAPE": 40,
    "HARD_SWISH": 32,
    "LEAKY_RELU": 36,
    "LOGISTIC": 16,
    "TANH": 16,
}
"""The bytes that each kernel keeps for itself."""


@dataclass(frozen=True)
class Footprint:
    """In bytes. `ram` and `flash` are never too low."""

    ram: int
    """The tensor arena."""
    flash: int
    """The .tflite file."""
    bookkeeping: int
    """The part of `ram` that is held throughout, for each op, tensor and channel."""
    layers: dict[str, int]
    """The most bytes of maps that are alive while each layer runs, and then the head."""


def footprint(graph: Graph) -> Footprint:
    ops = lower(graph)
    buffers = _buffers(graph, ops)
    planned, alive = _plan(buffers, len(ops))
    layers: dict[str, int] = {}
    for op, size in zip(ops, alive, strict=True):
        layers[op.layer] = max(size, layers.get(op.layer, 0))

    shared = {values for op in ops for values in shape_constants(op)}
    tensors = 1 + len(shared) + sum(3 if op.weights else 1 + (op.kind == "PADV2") for op in ops)
    bookkeeping = _aligned(_INTERPRETER + _TENSOR * tensors + sum(map(_state, ops)))
    # Before the maps, the same room holds each op's tensors in turn, and then the planner's tables.
    preparing = 1024 + 12 * len(ops) + 12 * max(op.scales for op in ops if op.weights)
    planning = 256 + 32 * (tensors + len(buffers) - len(ops)) + 40 * len(buffers)
    ram = bookkeeping + _aligned(max(planned, preparing, planning))
    return Footprint(ram, _file_size(graph, ops, len(shared)), bookkeeping, layers)


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _state(op: Op) -> int:
    """A convolution also keeps a multiplier and a shift for each channel."""
    channels = op.shape[-1] if len(op.weights) == 4 else 0
    return _NODE + _OP_STATE[op.kind] + 2 * _aligned(4 * channels)


def _buffers(graph: Graph, ops: list[Op]) -> list[tuple[int, int, int]]:
    """The size, first op and last op of each tensor, and then of each scratch buffer."""
    last = {x: number for number, op in enumerate(ops) for x in op.inputs}
    buffers = [
        (_aligned(prod(shape)), max(0, x - 1), last.get(x, x - 1))
        for x, shape in enumerate(tensor_shapes(graph, ops))
    ]
    for number, op in enumerate(ops):
        if op.kind == "MEAN":  # Its sums, its index into the map, and its axes.
            buffers += [(_aligned(size), number, number) for size in (4 * op.shape[0], 16, 8)]
    return buffers


def _plan(buffers: list[tuple[int, int, int]], steps: int) -> tuple[int, list[int]]:
    """The room that TFLite Micro's greedy planner needs, and the bytes alive at each op.

    It takes the largest buffer first, and of equals the last, and puts it in the lowest gap.
    """
    taken: list[list[tuple[int, int]]] = [[] for _ in range(steps)]
    alive, room = [0] * steps, 0
    for size, first, last in sorted(buffers, key=lambda buffer: buffer[0])[::-1]:
        offset = 0
        for start, stop in sorted({span for spans in taken[first : last + 1] for span in spans}):
            if start - offset >= size:
                break
            offset = max(offset, stop)
        room = max(room, offset + size)
        for step in range(first, last + 1):
            taken[step].append((offset, offset + size))
            alive[step] += size
    return room, alive


def _file_size(graph: Graph, ops: list[Op], shared: int) -> int:
    """What `to_tflite` writes, if no scales or zero points happen to be equal."""
    weighted = [op for op in ops if op.weights]
    shapes = {(1, *shape) for shape in tensor_shapes(graph, ops)}
    shapes |= {shape for op in weighted for shape in (op.weights, op.shape[-1:])}
    options = {(op.kind, op.fused, op.stride, op.dilation, op.same, op.window) for op in ops}
    size = 368 + 20 * len({op.kind for op in ops}) + 24 * len(options) + 96 * shared
    size += sum(4 + 4 * len(shape) for shape in shapes)
    size += sum(8 + 8 * count for count in {op.scales for op in weighted})  # Zero points.
    for op in ops:
        bare = op.kind in ("HARD_SWISH", *FIXED_GRIDS)  # With no options or constants.
        size += 48 if bare else 60 + 4 * len(op.inputs)  # The operator, and its output tensor.
        if op.kind not in (*COPYING, *FIXED_GRIDS):
            size += 20 if op.fused else 36
        if op.weights:
            size += 140 + 8 * op.scales + prod(op.weights) + 4 * op.shape[-1]
        size += 64 * (op.kind == "PADV2")
    return _aligned(size)
