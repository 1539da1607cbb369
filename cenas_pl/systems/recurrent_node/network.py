"""One recurrent layer of evolved nodes that predicts the next step of text or music."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import default_rng
from torch import Tensor, nn

from evolution.genomes.recurrent_node import Term, Tree

from ...files import derive_seed
from ...models.base import Box, Network
from .cells import Cell, Cells

TABLE_DEVIATION = 0.1
INPUT_GAIN = 3.0
"""Over PyTorch's scale for an LSTM, since these inputs are small or sparse. The LSTM gains too."""

State = Sequence[Tensor]
"""The output and the memories, each [layers, units, batch]."""


@dataclass(frozen=True)
class RecurrentLayer:
    tree: Tree
    units: int
    symbols: int
    music: bool
    """Any symbols may sound together, where text has one at a time."""
    dropout: float = 0.0

    def cost(self) -> dict[str, int]:
        """Parameters, and multiply-adds for one step."""
        rows = len(self.tree.projections) * self.units
        macs = rows * (self.inputs + self.units) + self.symbols * self.units
        embedding = self.symbols * self.units * (self.music and "x" in self.tree.symbols)
        return {"params": macs + rows + self.symbols, "macs": macs + embedding}

    @property
    def inputs(self) -> int:
        return self.symbols if self.music else self.units


class ParallelLayers(nn.Module):
    """ParallelLayers that share no weights but train side by side, padded to `units`.

    Maps tokens [batch, time] or keys [batch, time, symbols] to logits [batch, time, symbols],
    with one more dimension in front for the layers. Text shares its input and output table.
    """

    def __init__(self, layers: Sequence[RecurrentLayer], units: int) -> None:
        nn.Module.__init__(self)
        first, count = layers[0], len(layers)
        self.units, self.music, self.dropout = units, first.music, first.dropout
        self.projections = max(len(layer.tree.projections) for layer in layers)
        self.layers, trees = tuple(layers), [layer.tree for layer in layers]
        self.architecture: object = self.layers  # It names checkpoints.
        self.embeds = self.music and any("x" in tree.symbols for tree in trees)
        self.cells = Cell(first.tree) if count == 1 else Cells(trees, self.projections)
        rows, inputs = self.projections * units, first.symbols if first.music else units
        self.table = nn.Parameter(torch.zeros(count, first.symbols, units))
        self.from_input = nn.Parameter(torch.zeros(count, rows, inputs))
        self.from_output = nn.Parameter(torch.zeros(count, rows, units))
        self.bias = nn.Parameter(torch.zeros(count * rows))
        self.prior = nn.Parameter(torch.zeros(count * first.symbols))
        widths = torch.tensor([layer.units for layer in layers])
        used = (torch.arange(units) < widths[:, None])[..., None].float()
        self.used = nn.Buffer(used) if any(layer.units < units for layer in layers) else None

    @torch.no_grad()
    def reset(self, seed: int, prior: Tensor) -> None:
        """Fresh weights. Those of the same name start alike at any width, so trees compare well."""

        @cache
        def drawn(name: str, columns: int) -> Tensor:
            """[units, columns], of which a narrower layer's draw is a corner."""
            seeds = (derive_seed(seed, name, row) for row in range(self.units))
            return torch.tensor(np.stack([default_rng(s).standard_normal(columns) for s in seeds]))

        self.table.copy_(TABLE_DEVIATION * drawn("table", self.table.shape[1]).T)
        for name, weights, gain in (("x", self.from_input, INPUT_GAIN), ("h", self.from_output, 1)):
            blocks = weights.unflatten(1, (-1, self.units))
            for layer, own in zip(self.layers, blocks, strict=True):
                for leaf, block in zip(layer.tree.projections, own, strict=False):
                    block.copy_(drawn(name + leaf, block.shape[1]))
                own *= gain * (3 * layer.units) ** -0.5
        self.bias.zero_()
        self.prior.copy_(prior.repeat(len(self.layers)))

    def states(self, inputs: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """Outputs [layers, units, time, batch] for `inputs` [layers, inputs, time, batch]."""
        count, shape, inputs = len(self.layers), inputs.shape[2:], inputs.flatten(2)
        batch = shape[1]
        drives = torch.baddbmm(self.bias.view(count, -1, 1), self.from_input, inputs)
        h, c, d = state or self.table.new_zeros(3, count, self.units, batch)
        outputs = []

        def by_time(values: Tensor) -> Sequence[Tensor]:
            return values.to(self.table.dtype).unflatten(2, shape).unbind(2)

        with torch.autocast(inputs.device.type, enabled=False):
            for drive, x in zip(by_time(drives), by_time(self._embedded(inputs)), strict=True):
                projections = torch.baddbmm(drive, self.from_output, h)
                h, c, d = self.cells(projections.view(-1, self.units, batch), c, d, x)
                h = h if self.used is None else h * self.used
                outputs.append(h)
        return torch.stack(outputs, 2), (h, c, d)

    def carry_on(self, steps: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """The logits for steps that follow `state`, and the state after them."""
        count, (batch, time) = len(self.layers), steps.shape[:2]
        if self.music:
            inputs = steps.permute(2, 1, 0).to(self.table.dtype).expand(count, -1, -1, -1)
        else:
            vectors = self.table.index_select(1, steps.T.flatten()).mT
            vectors = vectors if self.used is None else vectors * self.used
            inputs = self._dropped(vectors).unflatten(2, (time, batch))
        outputs, state = self.states(inputs, state)
        outputs = self._dropped(outputs).permute(0, 3, 2, 1).flatten(1, 2)
        logits = torch.baddbmm(self.prior.view(count, 1, -1), outputs, self.table.mT)
        return logits.unflatten(1, (batch, time)), state

    def forward(self, steps: Tensor) -> Tensor:
        return self.carry_on(steps)[0]

    def _embedded(self, inputs: Tensor) -> Tensor:
        """Text is embedded already. A chord is the sum of its keys' rows of the table."""
        if not self.music:
            return inputs
        if self.embeds:
            return self.table.mT @ inputs
        return inputs.new_zeros(len(inputs), self.units, inputs.shape[2])

    def _dropped(self, values: Tensor) -> Tensor:
        """All layers lose the same values, so none depends on its company."""
        if not self.training or not self.dropout:
            return values
        return values * F.dropout(values.new_ones(values.shape[1:]), self.dropout)


class RecurrentNetwork(ParallelLayers, Network):
    """Maps tokens [batch, time] or keys [batch, time, symbols] to each next step's logits."""

    architecture_type = RecurrentLayer
    architecture: RecurrentLayer

    def __init__(self, architecture: RecurrentLayer) -> None:
        super().__init__([architecture], architecture.units)
        self.architecture = architecture

    def forward(self, steps: Tensor) -> Tensor:
        return super().forward(steps).squeeze(0)

    def example(self) -> Tensor:
        layer = self.architecture
        return torch.zeros((1, 1, layer.symbols) if layer.music else (1, 1), dtype=torch.long)

    def drawings(self) -> dict[str, list[Box]]:
        boxes: dict[Term, Box] = {}

        def name(term: Term) -> str:
            if term not in boxes:
                inputs = tuple(map(name, term[1:]))
                boxes[term] = Box(str(len(boxes)), term[0], inputs)
            return boxes[term].name

        tags = [
            Box(tag, tag, (name(term),)) for tag, term in self.architecture.tree.outputs.items()
        ]
        return {"The recurrent node": [*boxes.values(), *tags]}


def surprise(logits: Tensor, steps: Tensor) -> Tensor:
    """The negative log-likelihood of each of `steps`, [..., batch, time], in nats."""
    if steps.ndim == 3:
        return F.softplus(logits.float() * (1 - 2 * steps.float())).sum(-1)
    targets = steps.expand(logits.shape[:-1])
    losses = F.cross_entropy(logits.flatten(0, -2).float(), targets.flatten(), reduction="none")
    return losses.view(targets.shape)
