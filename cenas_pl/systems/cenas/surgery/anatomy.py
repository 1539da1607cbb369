"""Where a source can be cut or grown, and the graph that a genome makes of it."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from scipy.cluster.hierarchy import DisjointSet

from datamodules.images.input import Input
from evolution.genomes.expansion import Genome, Skeleton

from ....models.graph import INPUT, Graph, Layer
from .forms import SPATIAL, reformed

SHALLOWEST_END = 0.25
ADDED = "added"
"""The start of the names of added layers."""
SWISHES = ("hardswish", "silu")
FIXED = -1
"""The group of the image's colours."""
LARGE = Input(1024, 1024)


class Anatomy:
    """`frame` is the input of the target's images, whose shape the genomes' inputs take."""

    def __init__(
        self, name: str, graph: Graph, sizes: Sequence[int], frame: Input | None = None
    ) -> None:
        self.graph, layers = graph, graph.layers
        self.frame = replace(frame or graph.input, colours=graph.input.colours)
        self.layers = {layer.name: layer for layer in layers}
        self.group_of = _groups(graph)
        self.ancestors: dict[str, set[str]] = {INPUT: set()}
        for layer in layers:
            self.ancestors[layer.name] = set(layer.inputs).union(
                *(self.ancestors[name] for name in layer.inputs)
            )
        count = 1 + max(self.group_of.values())
        members = [[x for x in layers if self.group_of[x.name] == g] for g in range(count)]
        self.plain = {g for g in range(count) if all(map(_only_pools, members[g][1:]))}
        """Groups that one convolution writes alone, so that any tensor can take their place."""

        areas, place = graph.areas(), {layer.name: at for at, layer in enumerate(layers)}
        dense = frozenset(g for g in range(count) if areas[members[g][0].name] == 1)
        self.bypass = {
            at: stand_in
            for at, layer in enumerate(layers)
            if (stand_in := self._stand_in(layer, areas)) not in (None, INPUT)
        }
        trunk = [at for at in range(len(layers)) if self._is_trunk(at)]
        # A dense layer over a whole map ties the network to the input that it was made for.
        shapes = graph.shapes()
        self.tied = any(
            x.op == "conv" and not x.padding and x.window == shapes[x.inputs[0]] != (1, 1)
            for x in layers
        )
        usable = [s for s in sizes if self._runs([], self.frame.scaled(s))]
        self.tied |= not usable
        padded = [at for at, layer in enumerate(layers) if _is_padded(layer)]
        self.skeleton = Skeleton(
            name=name,
            sizes=(graph.input.side,) if self.tied else tuple(usable),
            widths=tuple(group[0].width for group in members),
            places=tuple(place[group[0].name] for group in members),
            dense=dense,
            removable=tuple(self.bypass),
            sites={
                at: self.group_of[layers[at].name]
                for at in trunk
                if areas[layers[at].name] > 1 and self.group_of[layers[at].name] != FIXED
            },
            ends=(
                *(
                    at
                    for at, layer in enumerate(layers[:-1])
                    if at >= SHALLOWEST_END * len(layers) and areas[layer.name] > 1
                    if layer.activation and (layer.op == "depthwise" or at in trunk)
                ),
                len(layers) - 1,
            ),
            classes=graph.classes,
            restridable=tuple(at for at in padded if not self.tied and self._runs([at], LARGE)),
            splittable=tuple(
                at for at in padded if layers[at].op == "conv" and layers[at].inputs != (INPUT,)
            ),
        )

    def input(self, size: int) -> Input:
        """The input of a genome of this size."""
        if self.tied:
            return replace(self.frame, height=self.graph.input.height, width=self.graph.input.width)
        return self.frame.scaled(size)

    def strides(self, restrided: Sequence[int]) -> dict[str, int]:
        """Of each of the source's layers."""
        layers = enumerate(self.graph.layers)
        return {x.name: 1 + (x.stride == 1) if at in restrided else x.stride for at, x in layers}

    def form(self, genome: Genome) -> tuple[dict[str, int], set[str]]:
        """Its strides, and the names of its separable layers."""
        separable = {self.graph.layers[at].name for at in genome.separable}
        return self.strides(genome.restrided), separable

    def _runs(self, restrided: Sequence[int], input: Input) -> bool:
        """Whether no map vanishes, and those that are added up are of one size."""
        shapes = reformed(replace(self.graph, input=input), self.strides(restrided), ()).shapes()
        sums = (layer.inputs for layer in self.graph.layers if layer.op == "add")
        return min(map(min, shapes.values())) > 0 and all(shapes[a] == shapes[b] for a, b in sums)

    def _is_trunk(self, at: int) -> bool:
        """Whether everything later depends on the earlier layers through this one alone."""
        earlier = {INPUT, *(layer.name for layer in self.graph.layers[:at])}
        return all(earlier.isdisjoint(layer.inputs) for layer in self.graph.layers[at + 1 :])

    def _stand_in(self, layer: Layer, areas: dict[str, int]) -> str | None:
        """What the readers of a layer get if it is removed."""
        first, last = layer.inputs[0], layer.inputs[-1]
        if layer.op in ("add", "mul") and not layer.norm:
            if first in self.ancestors[last]:
                return first
            return last if last in self.ancestors[first] and layer.op == "add" else None
        plain = layer.op == "conv" and self.group_of[layer.name] in self.plain
        return first if plain and areas[layer.name] == areas[first] > 1 else None

    def passes_identity(self, name: str, removed: Sequence[int] = ()) -> bool:
        """Whether a ReLU layer after this one can be an identity, at any width."""
        if (group := self.group_of[name]) not in self.plain:
            return False
        if (writer := self.skeleton.places[group]) in removed:
            return self.passes_identity(self.bypass[writer], removed)
        return self.graph.layers[writer].activation in ("relu", "relu6")

    def simplified(self, genome: Genome) -> Genome:
        """Without the genes that would change nothing, or strides that its input cannot bear."""
        layers = self.graph.layers[: genome.end + 1]
        swishes = [
            at for at, x in enumerate(layers[: genome.relu_until]) if x.activation in SWISHES
        ]
        mixes_colours = all(self.group_of[layer.name] != FIXED for layer in layers)
        restrided, separable = (
            tuple(at for at in places if at <= genome.end and at not in genome.removed)
            for places in (genome.restrided, genome.separable)
        )
        if restrided and not self._runs(restrided, self.input(genome.size)):
            restrided = ()
        return replace(
            genome,
            restrided=restrided,
            separable=separable,
            grey=genome.grey and self.frame.colours == 3 and mixes_colours,
            relu_until=max(swishes, default=-1) + 1,
            small_kernels=genome.small_kernels and any(_smaller(x) != x for x in layers),
        )

    def input_of(self, genome: Genome) -> Input:
        return replace(self.input(genome.size), colours=1 if genome.grey else self.frame.colours)

    def ends_dense(self, genome: Genome) -> bool:
        """Whether a dense layer lies between the global pool and the head."""
        return [x.op for x in self.graph.layers[: genome.end + 1][-2:]] == ["mean", "conv"]

    def plan(self, genome: Genome, classes: int) -> tuple[Graph, dict[str, int]]:
        """The genome's graph, and for each layer which of `genome.parts` sets its width."""
        widths = [part.width for part in genome.parts] + [self.frame.colours]
        layers: list[Layer] = []
        part_of, output_of = {INPUT: FIXED}, {INPUT: INPUT}

        def append(layer: Layer, inputs: tuple[str, ...], part: int | None = None) -> str:
            part_of[layer.name] = part_of[inputs[0]] if part is None else part
            layers.append(replace(layer, inputs=inputs, width=widths[part_of[layer.name]]))
            return layer.name

        for at, layer in enumerate(self.graph.layers[: genome.end + 1]):
            if at in genome.removed:
                output = output_of[self.bypass[at]]
            else:
                if at < genome.relu_until and layer.activation in SWISHES:
                    layer = replace(layer, activation="relu")
                layer = _smaller(layer) if genome.small_kernels else layer
                part = self.group_of[layer.name] if layer.op == "conv" else None
                output = append(layer, tuple(output_of[name] for name in layer.inputs), part)
            for index, added in enumerate(genome.added):
                if added.after != at:
                    continue
                norm = self.graph.layers[0].norm
                new = Layer(f"{ADDED}{index}", "conv", (), 0, added.kernel, 1, added.kernel // 2)
                new = replace(new, bias=norm is None, norm=norm)
                if self.passes_identity(layer.name, genome.removed):
                    part = len(genome.groups) + index
                    output = append(replace(new, activation="relu"), (output,), part)
                else:
                    branch = append(replace(new, activation="silu"), (output,))
                    output = append(Layer(f"joined{index}", "add", (), 0), (output, branch))
            output_of[layer.name] = output
        if genome.end + 1 < len(self.graph.layers):
            output = append(Layer("pooled", "mean", (), 0), (output,))

        needed = {output}
        for layer in reversed(layers):
            if layer.name in needed:
                needed.update(layer.inputs)
        live = tuple(layer for layer in layers if layer.name in needed)
        graph = replace(self.graph, layers=live, classes=classes, input=self.input_of(genome))
        if genome.grey:
            graph = replace(graph, mean=(fmean(graph.mean),), std=(fmean(graph.std),))
        graph = reformed(graph, *self.form(genome))
        part_of |= {x.name: part_of[x.inputs[0]] for x in graph.layers if x.name.endswith(SPATIAL)}
        return graph, {name: part_of[name] for name in graph.widths()}


def _is_padded(layer: Layer) -> bool:
    """Whether it has a square kernel above 1x1, and at a stride of 1 would keep its map's size."""
    size = layer.kernel
    if not (layer.weighted and isinstance(size, int) and size > 1 and size % 2):
        return False
    return layer.padding == "same" or (layer.dilation == 1 and layer.padding == size // 2)


def _smaller(layer: Layer) -> Layer:
    """With a 3x3 kernel, if it has a larger one that is padded evenly."""
    if not _is_padded(layer):
        return layer
    return replace(layer, kernel=3, padding="same" if layer.padding == "same" else 1)


def _only_pools(layer: Layer) -> bool:
    return layer.op in ("max", "avg", "mean") and not layer.norm


def _groups(graph: Graph) -> dict[str, int]:
    """Only a full convolution starts new channels; every other layer is tied to its inputs."""
    tied = DisjointSet([INPUT, *(layer.name for layer in graph.layers)])
    for layer in graph.layers:
        for name in layer.inputs if layer.op != "conv" else ():
            tied.merge(layer.name, name)
    numbers = {tied[INPUT]: FIXED}
    return {name: numbers.setdefault(tied[name], len(numbers) - 1) for name in tied}
