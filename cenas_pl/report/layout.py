"""Layered drawings of networks: rows by depth, ordered and placed near their neighbours."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from statistics import fmean

from scipy.optimize import isotonic_regression

from ..models.base import Box
from .figures import elided

MAX_BOXES = 400
MAX_LABEL = 56
COLUMNS, COLUMN_ROWS = 5, 15
HEIGHT, GAP, MARGIN = 22, 10, 2
CHARACTER = 6.7
"""The width of one in the 11 px monospace font of the labels."""


@dataclass(eq=False)
class Node:
    """A box, or with no label, the place where a long edge passes through a row."""

    row: int
    label: str | None = None
    kind: str = ""
    x: float = 0
    y: float = 0
    above: list["Node"] = field(default_factory=list)
    below: list["Node"] = field(default_factory=list)

    @property
    def width(self) -> float:
        return 0 if self.label is None else max(HEIGHT, round(CHARACTER * len(self.label) + 14))

    @property
    def weight(self) -> float:
        """Boxes line up with each other, and edges bend around them."""
        return 0.02 if self.label is None else 1

    def read(self, other: "Node") -> "Node":
        self.above.append(other)
        other.below.append(self)
        return self


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    boxes: list[Node]
    edges: str
    """SVG path data."""


def columns(boxes: Sequence[Box]) -> list[Drawing]:
    """A deep network is cut where one box carries everything on, and numbers join the cuts."""
    boxes = boxes[:MAX_BOXES]
    rows = _rows(boxes)
    last_read = {name: index for index, box in enumerate(boxes) for name in box.inputs}
    reach = [0, *accumulate((last_read.get(box.name, 0) for box in boxes), max)]
    bottlenecks = {
        rows[box.name]: box.name
        for index, box in enumerate(boxes)
        if reach[index] <= index < reach[index + 1] and box.inputs
    }
    depth = max(rows.values(), default=0)
    count = min(COLUMNS, 1 + depth // COLUMN_ROWS) if bottlenecks else 1
    cuts = {
        bottlenecks[min(bottlenecks, key=lambda row: abs(row - depth * n / count))]
        for n in range(1, count)
    }

    parts: list[list[Box]] = [[]]
    for box in boxes:
        parts[-1].append(box)
        if box.name in cuts:
            join = _Join(f"{box.name} goes on", str(len(parts)), (box.name,))
            parts[-1].append(join)
            parts.append([_Join(box.name, join.label)])
    kinds = {box.name: "output" for box in boxes if box.name not in last_read}
    kinds |= {box.name: "input" for box in boxes if not box.inputs}
    return [_draw(part, kinds) for part in parts if part]


class _Join(Box):
    """Where one column ends and the next goes on."""


def _rows(boxes: Sequence[Box]) -> dict[str, int]:
    """Each box lies under all its inputs. One with a single reader lies right above it.

    Outputs share the last row.
    """
    rows: dict[str, int] = {}
    readers = defaultdict(set)
    for box in boxes:
        rows[box.name] = 1 + max((rows[name] for name in box.inputs), default=-1)
        for name in box.inputs:
            readers[name].add(box.name)
    last = max(rows.values(), default=0)
    for box in reversed(boxes):
        if box.inputs and not readers[box.name]:
            rows[box.name] = last
        elif len(readers[box.name]) == 1:
            rows[box.name] = rows[min(readers[box.name])] - 1
    return rows


def _draw(boxes: Sequence[Box], kinds: dict[str, str]) -> Drawing:
    depths = _rows(boxes)
    trails: dict[str, list[Node]] = {}
    for box in boxes:
        kind = "join" if isinstance(box, _Join) else kinds.get(box.name, "")
        node = Node(depths[box.name], elided(box.label, MAX_LABEL), kind)
        for trail in (trails[name] for name in dict.fromkeys(box.inputs)):
            # The long edges from one box share a trail.
            while trail[-1].row < node.row - 1:
                trail.append(Node(trail[-1].row + 1).read(trail[-1]))
            node.read(trail[node.row - 1 - trail[0].row])
        trails[box.name] = [node]
    nodes = [node for trail in trails.values() for node in trail]
    rows: list[list[Node]] = [[] for _ in range(max(depths.values()) + 1)]
    for node in nodes:
        rows[node.row].append(node)

    for sweep in range(7):
        for row in reversed(rows) if sweep % 2 else rows:
            _place(row, [node.below if sweep % 2 else node.above for node in row])
    for row in [*reversed(rows), *rows]:
        _place(row, [node.above + node.below for node in row])

    left = min(node.x - node.width / 2 for node in nodes) - MARGIN
    y = MARGIN - HEIGHT / 2
    for row in rows:
        slant = max((abs(node.x - other.x) for node in row for other in node.above), default=-1)
        y += HEIGHT + (min(48, 10 + slant / 6) if slant >= 0 else 0)
        for node in row:
            node.y = round(y)
    for node in nodes:
        node.x = round(node.x - left)
    return Drawing(
        max(node.x + node.width / 2 for node in nodes) + MARGIN,
        rows[-1][0].y + HEIGHT / 2 + MARGIN,
        [trail[0] for trail in trails.values()],
        "".join(_edge(node, other) for node in nodes for other in node.below),
    )


def _place(row: list[Node], neighbours: list[list[Node]]) -> None:
    """Order a row by its neighbours, as near to them as it can lie without overlap."""
    for node, others in zip(row, neighbours, strict=True):
        if others:
            node.x = fmean([other.x for other in others], [other.weight for other in others])
    row.sort(key=lambda node: (round(node.x), node.label is None))
    offsets, edge = [], 0.0
    for node in row:
        offsets.append(edge + node.width / 2)
        edge += node.width + GAP
    wanted = [node.x - offset for node, offset in zip(row, offsets, strict=True)]
    shifts = isotonic_regression(wanted, weights=[node.weight for node in row]).x
    for node, shift, offset in zip(row, shifts, offsets, strict=True):
        node.x = float(shift + offset)


def _edge(start: Node, end: Node) -> str:
    def port(node: Node, other: Node) -> int:
        room = max(0, node.width / 2 - 11)
        return round(node.x + max(-room, min(room, (other.x - node.x) / 2)))

    x0, x1 = port(start, end), port(end, start)
    y0, y1 = start.y + HEIGHT / 2, end.y - HEIGHT / 2
    middle = (y0 + y1) / 2
    through = f"v{HEIGHT}" if end.label is None else ""
    return f"M{x0} {y0:g}C{x0} {middle:g} {x1} {middle:g} {x1} {y1:g}{through}"
