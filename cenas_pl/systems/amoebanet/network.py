"""Three stacks of normal cells, with a reduction cell between each two."""

from dataclasses import dataclass
from itertools import starmap

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.images.input import Input
from evolution.genomes.amoebanet import Cell, Cells, outputs

from ...models.base import Box, ImageNetwork
from ...models.inheritance import Parts, with_parts
from ...models.kernels import WideDepthwise

SEPARABLE = {"sep3": (3, 1), "sep5": (5, 1), "sep7": (7, 1), "dil3": (3, 2)}
"""Kernel and dilation."""
LABELS = {
    "sep3": "sep 3x3",
    "sep5": "sep 5x5",
    "sep7": "sep 7x7",
    "dil3": "dilated 3x3",
    "avg3": "avg pool",
    "max3": "max pool",
    "1x7-7x1": "1x7, 7x1",
}


@dataclass(frozen=True)
class Stacks:
    cells: Cells
    repeats: int
    """N, the normal cells in a stack."""
    width: int
    """F, the channels of a state in the first stack."""
    input: Input
    classes: int


class AmoebaNet(ImageNetwork):
    architecture_type = Stacks

    def __init__(self, architecture: Stacks) -> None:
        super().__init__(architecture)
        genome, width = architecture.cells, architecture.width
        self.stem = nn.Sequential(
            nn.Conv2d(self.input.colours, 3 * width, 3, padding=1, bias=False),
            nn.BatchNorm2d(3 * width),
        )
        self.cells = nn.ModuleDict()
        older: Parts = {"stem": 3 * width}
        newer, reduced = older, False
        for stack in range(3):
            for place in range(0 if stack else 1, architecture.repeats + 1):
                reduces = place == 0
                genes = genome.reduction if reduces else genome.normal
                cell = CellModule(genes, older, newer, width << stack, reduces, reduced)
                self.cells[f"{stack}-{place}"] = cell
                older, newer, reduced = newer, cell.output_parts, reduces
        self.head = with_parts(newer, nn.Linear(sum(newer.values()), architecture.classes))

    def features(self, images: Tensor) -> Tensor:
        older = newer = self.stem(images - 0.5)
        for cell in self.cells.values():
            older, newer = newer, cell(older, newer)
        return newer.mean((2, 3))

    def drawings(self) -> dict[str, list[Box]]:
        genome, repeats = self.architecture.cells, self.architecture.repeats
        return {
            f"Normal cell, {repeats} in each of three stacks": _boxes(genome.normal),
            "Reduction cell, between stacks": _boxes(genome.reduction),
        }


class CellModule(nn.Module):
    """`reduced` says that the cell before it halved the map, so `older` is twice the size."""

    def __init__(
        self, genes: Cell, older: Parts, newer: Parts, width: int, reduces: bool, reduced: bool
    ) -> None:
        super().__init__()
        self.older = Halving(older, width) if reduced else _squeeze(older, width)
        self.newer = _squeeze(newer, width)
        self.sources = [state for state, _ in genes]
        self.outputs = outputs(genes)
        self.output_parts = {str(state): width for state in self.outputs}

        def build(state: int, op: str) -> nn.Module:
            return _op(op, width, stride=2 if reduces and state < 2 else 1)

        # Separable ops share a name, so that one inherits from another across kernel sizes.
        names = (f"{i}-{'separable' if op in SEPARABLE else op}" for i, (_, op) in enumerate(genes))
        self.ops = nn.ModuleDict(dict(zip(names, starmap(build, genes), strict=True)))
        self.exits = nn.ModuleDict({str(s): build(s, "identity") for s in self.outputs})

    def forward(self, older: Tensor, newer: Tensor) -> Tensor:
        states = [self.older(older), self.newer(newer)]
        results = (op(states[s]) for s, op in zip(self.sources, self.ops.values(), strict=True))
        for left in results:
            states.append(left + next(results))
        return torch.cat([self.exits[str(s)](states[s]) for s in self.outputs], 1)


class Halving(nn.Module):
    """Two 1x1 convolutions of stride 2, a pixel apart, each for half of the channels."""

    def __init__(self, parts: Parts, width: int) -> None:
        super().__init__()
        self.even, self.odd = (_pointwise(parts, n) for n in (width // 2, width - width // 2))
        self.norm = nn.BatchNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        even, odd = x[..., ::2, ::2], F.pad(x, (0, 1, 0, 1))[..., 1::2, 1::2]
        return self.norm(torch.cat([self.even(even.relu()), self.odd(odd.relu())], 1))


class PaddedAverage(nn.AvgPool2d):
    """With padding, PyTorch's GPU kernel for channels-last maps can give wrong gradients."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input if input.is_cpu else input.contiguous())


class Depthwise(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if WideDepthwise.suits(input, self.weight, self.dilation[0]):
            return WideDepthwise.apply(input, self.weight, self.stride[0], list(self.padding))
        return super().forward(input)


def _pointwise(parts: Parts, width: int) -> nn.Conv2d:
    return with_parts(parts, nn.Conv2d(sum(parts.values()), width, 1, bias=False))


def _squeeze(parts: Parts, width: int) -> nn.Module:
    return nn.Sequential(nn.ReLU(), _pointwise(parts, width), nn.BatchNorm2d(width))


def _op(name: str, width: int, stride: int) -> nn.Module:
    match name:
        case "identity":
            return Halving({"state": width}, width) if stride > 1 else nn.Identity()
        case "avg3":
            return PaddedAverage(3, stride, 1, count_include_pad=False)
        case "max3":
            return nn.MaxPool2d(3, stride, 1)
        case "1x7-7x1":
            across = nn.Conv2d(width, width, (1, 7), (1, stride), (0, 3), bias=False)
            down = nn.Conv2d(width, width, (7, 1), (stride, 1), (3, 0), bias=False)
            return nn.Sequential(nn.ReLU(), across, down, nn.BatchNorm2d(width))
    kernel, dilation = SEPARABLE[name]
    layers: list[nn.Module] = []
    for step in (stride, 1):
        padding = dilation * (kernel // 2)
        depthwise = Depthwise(width, width, kernel, step, padding, dilation, width, bias=False)
        pointwise = nn.Conv2d(width, width, 1, bias=False)
        layers += [nn.ReLU(), depthwise, pointwise, nn.BatchNorm2d(width)]
    return nn.Sequential(*layers)


def _boxes(cell: Cell) -> list[Box]:
    boxes = [Box("0", "older input"), Box("1", "newer input")]
    for index, (state, op) in enumerate(cell):
        boxes.append(Box(f"op{index}", LABELS.get(op, op), (str(state),)))
        if index % 2:
            boxes.append(Box(str(2 + index // 2), "add", (f"op{index - 1}", f"op{index}")))
    return [*boxes, Box("output", "concatenate", tuple(map(str, outputs(cell))))]
