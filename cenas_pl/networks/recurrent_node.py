"""One recurrent layer of evolved nodes that predicts the next step of text or music."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from evolution.genomes.recurrent_node import ARITIES, MEMORIES, TAGS, Term, Tree, height

from ..files import derive_seed
from .base import Box, Network

FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "add": torch.add,
    "mul": torch.mul,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "sin": torch.sin,
    "keep": lambda value: value,
}
TABLE_DEVIATION = 0.1


@dataclass(frozen=True)
class Layer:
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
        return {"params": macs + rows + self.symbols, "macs": macs}

    @property
    def inputs(self) -> int:
        return self.symbols if self.music else self.units


class Cell(nn.Module):
    """One tree. Values are [1, units, batch]."""

    def __init__(self, tree: Tree) -> None:
        super().__init__()
        self.tree = tree
        self.leaves = [(leaf,) for leaf in (*tree.projections, *MEMORIES.values())]

    def forward(self, projections: Tensor, *memories: Tensor) -> list[Tensor]:
        """The output and the new memories."""
        known = dict(zip(self.leaves, (*projections.split(1), *memories), strict=True))

        def value(term: Term) -> Tensor:
            if term not in known:
                known[term] = FUNCTIONS[term[0]](*map(value, term[1:]))
            return known[term]

        outputs = self.tree.outputs
        return [value(outputs[tag] if tag in outputs else (MEMORIES[tag],)) for tag in TAGS]


class Cells(nn.Module):
    """Many trees at once: one call for each function at each height. Values are [trees, ...]."""

    def __init__(self, trees: Sequence[Tree], projections: int) -> None:
        super().__init__()
        members = list(enumerate(trees))
        # A memory without a tag is never read, so any value can stand in for it.
        wanted = [(m, t.outputs.get(tag, t.outputs["h"])) for tag in TAGS for m, t in members]
        gathers = []
        self.stages: list[tuple[list[str], list[int]]] = []
        for level in range(max(height(term) for _, term in wanted), 1, -1):
            groups: dict[str, list[tuple[int, Term]]] = defaultdict(list)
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
        leaves: dict[tuple[int, Term], int] = {}
        for m, tree in members:
            leaves |= {(m, (b,)): m * projections + i for i, b in enumerate(tree.projections)}
            for i, leaf in enumerate(MEMORIES.values()):
                leaves[m, (leaf,)] = (projections + i) * len(trees) + m
        gathers.append([leaves[item] for item in wanted])
        self.sizes = [len(gather) for gather in reversed(gathers)]
        self.gathers = nn.Buffer(torch.tensor([i for g in reversed(gathers) for i in g]))

    def forward(self, projections: Tensor, *memories: Tensor) -> Sequence[Tensor]:
        *gathers, last = self.gathers.split(self.sizes)
        values = torch.cat([projections, *memories])
        for gather, (names, sizes) in zip(gathers, self.stages, strict=True):
            arguments = iter(values.index_select(0, gather).split(sizes))
            values = torch.cat(
                [FUNCTIONS[f](*(next(arguments) for _ in range(ARITIES.get(f, 1)))) for f in names]
            )
        return values.index_select(0, last).chunk(len(TAGS))


class Layers(nn.Module):
    """Layers that share no weights but train side by side, padded to `units`.

    Maps tokens [batch, time] or keys [batch, time, symbols] to logits [batch, time, symbols],
    with one more dimension in front for the layers. Text shares its input and output table.
    """

    def __init__(self, layers: Sequence[Layer], units: int) -> None:
        nn.Module.__init__(self)
        first, count = layers[0], len(layers)
        self.units, self.music, self.dropout = units, first.music, first.dropout
        self.projections = max(len(layer.tree.projections) for layer in layers)
        self.trees = trees = [layer.tree for layer in layers]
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
        """Fresh weights. Projections of the same name start alike, so trees compare closely."""

        def drawn(name: str, shape: Sequence[int]) -> Tensor:
            generator = torch.Generator().manual_seed(derive_seed(seed, name))
            return torch.randn(*shape, generator=generator)

        self.table.copy_(TABLE_DEVIATION * drawn("table", self.table.shape[1:]))
        for name, weights in (("input", self.from_input), ("output", self.from_output)):
            for tree, blocks in zip(
                self.trees, weights.unflatten(1, (-1, self.units)), strict=True
            ):
                for leaf, block in zip(tree.projections, blocks, strict=False):
                    block.copy_(drawn(name + leaf, block.shape) * (3 * self.units) ** -0.5)
        self.bias.zero_()
        self.prior.copy_(prior.repeat(len(self.trees)))

    def states(self, inputs: Tensor) -> Tensor:
        """Outputs [layers, units, time, batch] for `inputs` [layers, inputs, time, batch]."""
        count, (time, batch) = len(self.trees), inputs.shape[2:]
        drives = torch.baddbmm(self.bias.view(count, -1, 1), self.from_input, inputs.flatten(2))
        h = c = d = self.table.new_zeros(count, self.units, batch)
        outputs = []
        with torch.autocast(inputs.device.type, enabled=False):
            for drive in drives.to(h.dtype).unflatten(2, (time, batch)).unbind(2):
                projections = torch.baddbmm(drive, self.from_output, h)
                h, c, d = self.cells(projections.view(-1, self.units, batch), c, d)
                h = h if self.used is None else h * self.used
                outputs.append(h)
        return torch.stack(outputs, 2)

    def forward(self, steps: Tensor) -> Tensor:
        count, (batch, time) = len(self.trees), steps.shape[:2]
        if self.music:
            inputs = steps.permute(2, 1, 0).to(self.table.dtype).expand(count, -1, -1, -1)
        else:
            vectors = self.table.index_select(1, steps.T.flatten()).mT
            vectors = vectors if self.used is None else vectors * self.used
            inputs = self._dropped(vectors).unflatten(2, (time, batch))
        outputs = self._dropped(self.states(inputs)).permute(0, 3, 2, 1).flatten(1, 2)
        logits = torch.baddbmm(self.prior.view(count, 1, -1), outputs, self.table.mT)
        return logits.unflatten(1, (batch, time))

    def _dropped(self, values: Tensor) -> Tensor:
        """All layers lose the same values, so none depends on its company."""
        if not self.training or not self.dropout:
            return values
        return values * F.dropout(values.new_ones(values.shape[1:]), self.dropout)


class RecurrentNetwork(Layers, Network):
    """Maps tokens [batch, time] or keys [batch, time, symbols] to each next step's logits."""

    architecture_type = Layer
    architecture: Layer

    def __init__(self, architecture: Layer) -> None:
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
