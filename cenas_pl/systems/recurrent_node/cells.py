"""One step of recurrent nodes: from their leaves to the output and new memories."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from evolution.genomes.recurrent_node import (
    ARITIES,
    MEMORIES,
    PLAIN_LEAVES,
    TAGS,
    Term,
    Tree,
    height,
)

FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "add": torch.add,
    "mul": torch.mul,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "sin": torch.sin,
    "complement": lambda value: 1 - value,
    "keep": lambda value: value,
}
HAS_TRITON = bool(find_spec("triton") and shutil.which("gcc"))

Value = tuple[int, Term]
"""A term, after the number of the tree that it is in."""


class Cell(nn.Module):
    """One tree. Values are [1, units, batch]."""

    def __init__(self, tree: Tree) -> None:
        super().__init__()
        self.tree = tree
        self.leaves = [(leaf,) for leaf in (*tree.projections, *PLAIN_LEAVES)]

    def forward(self, projections: Tensor, *plain: Tensor) -> list[Tensor]:
        """The output and the new memories."""
        known = dict(zip(self.leaves, (*projections.split(1), *plain), strict=True))

        def value(term: Term) -> Tensor:
            if term not in known:
                known[term] = FUNCTIONS[term[0]](*map(value, term[1:]))
            return known[term]

        outputs = self.tree.outputs
        return [value(outputs[tag] if tag in outputs else (MEMORIES[tag],)) for tag in TAGS]


class Cells(nn.Module):
    """Many trees at once. Values are [trees, units, batch], or `projections` rows for each tree."""

    def __init__(self, trees: Sequence[Tree], projections: int) -> None:
        super().__init__()
        members = list(enumerate(trees))
        # A memory without a tag is never read, so any value can stand in for it.
        wanted = [(m, t.outputs.get(tag, t.outputs["h"])) for tag in TAGS for m, t in members]
        leaves: dict[Value, int] = {}
        for m, tree in members:
            leaves |= {(m, (b,)): m * projections + i for i, b in enumerate(tree.projections)}
            for i, leaf in enumerate(PLAIN_LEAVES):
                leaves[m, (leaf,)] = (projections + i) * len(trees) + m
        self.staged, self.fused = Staged(wanted, leaves), Fused(wanted, leaves)

    def forward(self, *leaves: Tensor) -> Sequence[Tensor]:
        values = torch.cat(leaves)
        return (self.fused if values.is_cuda and HAS_TRITON else self.staged)(values).chunk(
            len(TAGS)
        )


class Staged(nn.Module):
    """Maps the rows of `leaves` to those `wanted`, by one call for each function at each height."""

    def __init__(self, wanted: list[Value], leaves: dict[Value, int]) -> None:
        super().__init__()
        gathers = []
        self.stages: list[tuple[list[str], list[int]]] = []
        for level in range(max(height(term) for _, term in wanted), 1, -1):
            groups: dict[str, list[Value]] = defaultdict(list)
            for m, term in dict.fromkeys(wanted):
                groups[term[0] if height(term) == level else "keep"].append((m, term))
            made = {item: i for i, item in enumerate(i for g in groups.values() for i in g)}
            gathers.append([made[item] for item in wanted])
            arguments = [
                [(m, term if name == "keep" else term[1 + position]) for m, term in group]
                for name, group in groups.items()
                for position in range(ARITIES.get(name, 1))
            ]
            self.stages.insert(0, (list(groups), list(map(len, arguments))))
            wanted = [item for argument in arguments for item in argument]
        gathers.append([leaves[item] for item in wanted])
        self.sizes = [len(gather) for gather in reversed(gathers)]
        self.gathers = nn.Buffer(torch.tensor([i for g in reversed(gathers) for i in g]))

    def forward(self, values: Tensor) -> Tensor:
        *gathers, last = self.gathers.split(self.sizes)
        for gather, (names, sizes) in zip(gathers, self.stages, strict=True):
            arguments = iter(values.index_select(0, gather).split(sizes))
            values = torch.cat(
                [FUNCTIONS[f](*(next(arguments) for _ in range(ARITIES.get(f, 1)))) for f in names]
            )
        return values.index_select(0, last)


class Fused(nn.Module):
    """The same as `Staged` in one GPU kernel, which follows a program for each tree."""

    def __init__(self, wanted: list[Value], leaves: dict[Value, int]) -> None:
        super().__init__()
        rows, starts, first = dict(leaves), [0], max(leaves.values()) + 1
        program: list[tuple[int, int, int, int]] = []

        def row(m: int, term: Term) -> int:
            if (m, term) not in rows:
                left, right = row(m, term[1]), row(m, term[-1])
                rows[m, term] = first + len(program)
                program.append((list(ARITIES).index(term[0]), left, right, rows[m, term]))
            return rows[m, term]

        count = len(wanted) // len(TAGS)
        for m in range(count):
            for value in wanted[m::count]:
                row(*value)
            starts.append(len(program))
        self.program = nn.Buffer(torch.tensor(program, dtype=torch.long).view(-1, 4))
        self.starts = nn.Buffer(torch.tensor(starts))
        self.wanted = nn.Buffer(torch.tensor([rows[value] for value in wanted]))

    def forward(self, values: Tensor) -> Tensor:
        from .kernels import Interpret

        return Interpret.apply(values, self.program, self.starts, self.wanted)
