"""NEAT topologies as tensor operations, any number of them at once."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import count, groupby

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from evolution.genomes.backprop_neat import BIAS, Topology
from evolution.genomes.neat import pruned

from ...models.base import Box, Network

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": torch.relu,
    # Far below this, exp gives subnormal numbers, on which processors are slow.
    "gaussian": lambda z: (-0.5 * z * z).clamp(min=-30).exp(),
    "sine": torch.sin,
    "abs": torch.abs,
    "square": lambda z: z * z,
    "add": lambda z: z,
}

Input = tuple[int, int]
"""The row of a node's source among the values, and the number of its weight."""


def _indices(values: Sequence[object]) -> Tensor:
    return nn.Buffer(torch.tensor(values, dtype=torch.long), persistent=False)


class Sums(nn.Module):
    """Nodes, sorted by kind, that each apply a function to their weighted sum."""

    def __init__(self, nodes: Sequence[tuple[str, list[Input]]]) -> None:
        super().__init__()
        self.kinds = {kind: len(list(same)) for kind, same in groupby(kind for kind, _ in nodes)}
        self.slots = [slot for _, inputs in nodes for _, slot in inputs]
        self.sources = _indices([row for _, inputs in nodes for row, _ in inputs])
        self.targets = _indices([i for i, (_, inputs) in enumerate(nodes) for _ in inputs])

    def forward(self, values: Tensor, weights: Tensor) -> list[Tensor]:
        sizes = list(self.kinds.values())
        terms = values.index_select(0, self.sources) * weights
        sums = terms.new_zeros(sum(sizes), terms.shape[1]).index_add_(0, self.targets, terms)
        return [ACTIVATIONS[kind](z) for kind, z in zip(self.kinds, sums.split(sizes), strict=True)]


class Products(nn.Module):
    """Nodes that multiply their weighted inputs, padded to one length with the input `one`."""

    def __init__(self, nodes: Sequence[tuple[str, list[Input]]], one: Input) -> None:
        super().__init__()
        self.factors = max(len(inputs) for _, inputs in nodes)
        padded = [own[i] if i < len(own) else one for i in range(self.factors) for _, own in nodes]
        self.slots = [slot for _, slot in padded]
        self.sources = _indices([row for row, _ in padded])

    def forward(self, values: Tensor, weights: Tensor) -> list[Tensor]:
        terms = values.index_select(0, self.sources) * weights
        return [reduce(torch.mul, terms.chunk(self.factors))]


class Population(nn.Module):
    """Maps points [batch, columns] to logits [batch, graphs, classes].

    The nodes of all graphs that lie at one depth are computed together. `weight` holds the
    enabled edges of one graph after another. A single output is the second class's logit.
    """

    def __init__(self, graphs: Sequence[Topology]) -> None:
        nn.Module.__init__(self)
        self.outputs = graphs[0].outputs
        self.sizes = [len(graph.enabled) for graph in graphs]
        self.weight = nn.Parameter(torch.zeros(sum(self.sizes), 1))

        slots, inputs, stages = count(), defaultdict(list), defaultdict(list)
        for member, graph in enumerate(graphs):
            for edge in graph.enabled:
                inputs[member, edge.target].append((edge.source, next(slots)))
            depths = dict.fromkeys(graph.input_ids, 0)
            kinds = {n.id: n.payload for n in graph.nodes} | dict.fromkeys(graph.output_ids, "add")
            for node, kind in kinds.items():
                depths[node] = 1 + max(depths[source] for source, _ in inputs[member, node])
                stages[depths[node], kind == "mult"].append((kind, member, node))

        rows = {(m, node): -1 - node for m, graph in enumerate(graphs) for node in graph.input_ids}
        free = count(graphs[0].inputs)
        modules: list[Sums | Products] = []
        for (_, multiplies), stage in sorted(stages.items()):
            stage.sort()
            nodes = [(k, [(rows[m, s], slot) for s, slot in inputs[m, n]]) for k, m, n in stage]
            one = rows[0, BIAS], len(self.weight)
            modules.append(Products(nodes, one) if multiplies else Sums(nodes))
            rows |= {(member, node): next(free) for _, member, node in stage}
        self.stages = nn.ModuleList(modules)
        self.stage_sizes = [len(each.slots) for each in modules]
        self.slots = _indices([slot for each in modules for slot in each.slots])
        self.ends = _indices([rows[m, end] for m, g in enumerate(graphs) for end in g.output_ids])

    def forward(self, points: Tensor) -> Tensor:
        values = F.pad(points.T, (0, 0, 1, 0), value=1.0)
        weights = F.pad(self.weight, (0, 0, 0, 1), value=1.0).index_select(0, self.slots)
        for stage, own in zip(self.stages, weights.split(self.stage_sizes), strict=True):
            values = torch.cat([values, *stage(values, own)])
        logits = values.index_select(0, self.ends).T.unflatten(1, (-1, self.outputs))
        return F.pad(logits, (1, 0)) if self.outputs == 1 else logits


class NeatNetwork(Population, Network):
    """Maps points [batch, columns], in the table's own units, to logits."""

    architecture_type = Topology

    def __init__(self, architecture: Topology) -> None:
        if not 0 < architecture.inputs + architecture.outputs < 2**16:
            raise ValueError("too many inputs or outputs")
        if pruned(architecture.with_genes()) != architecture:
            raise ValueError("the graph is not sorted, or has nodes that lead nowhere")
        super().__init__([architecture])
        self.architecture = architecture
        self.mean = nn.Buffer(torch.zeros(architecture.inputs - 1, dtype=torch.float64))
        self.scale = nn.Buffer(torch.ones(architecture.inputs - 1, dtype=torch.float64))

    def forward(self, points: Tensor) -> Tensor:
        return super().forward(((points - self.mean) / self.scale).to(self.weight.dtype))[:, 0]

    def example(self) -> Tensor:
        return torch.zeros(1, len(self.mean))

    def cost(self) -> dict[str, int]:
        """A connection is one parameter and one multiply-add."""
        return {"params": len(self.weight), "macs": len(self.weight)}

    def drawings(
        self, columns: Sequence[str] = (), classes: Sequence[str] = ()
    ) -> dict[str, list[Box]]:
        """Without names, inputs and classes are numbered."""
        graph: Topology = self.architecture
        inputs = ["bias", *(columns or (f"x{n}" for n in range(1, graph.inputs)))]
        outputs = (classes or range(max(2, graph.outputs)))[-graph.outputs :]
        read = {edge.source for edge in graph.enabled}
        labels = {n: name for n, name in zip(graph.input_ids, inputs, strict=True) if n in read}
        labels |= {node.id: node.payload for node in graph.nodes}
        labels |= {n: f"class {name}" for n, name in zip(graph.output_ids, outputs, strict=True)}
        boxes = [Box(str(n), text, tuple(map(str, graph.sources(n)))) for n, text in labels.items()]
        return {"The evolved network": boxes}
