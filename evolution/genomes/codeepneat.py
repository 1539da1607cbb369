"""Modules are NEAT graphs of layers, and blueprints are NEAT graphs of module species."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from random import Random
from statistics import fmean
from typing import Any, TypeVar

from . import neat
from .neat import OUTPUT, NeatGraph

P = TypeVar("P")

GENES: dict[str, Sequence[Any]] = {
    "kernel": (1, 3, 5, 7),
    "units": range(1, 9),
    "activation": ("relu", "leaky_relu", "elu", "silu"),
    "norm": (True, False),
    "dropout": (0.0, 0.05, 0.1, 0.25, 0.5, 0.75),
    "pool": (True, False),
}
RATES = (0.25, 0.5, 1.0, 2.0, 4.0)
FIRST_SPECIES = range(4)


@dataclass(frozen=True)
class LayerGene:
    kernel: int
    units: int
    """Its channels, as a multiple of the network's width."""
    activation: str
    norm: bool
    dropout: float
    pool: bool


Module = NeatGraph[LayerGene]


@dataclass(frozen=True)
class Blueprint:
    graph: NeatGraph[int]
    rate: float = 1.0
    """A factor on the learning rate."""

    @property
    def species(self) -> list[int]:
        return sorted({node.payload for node in self.graph.nodes})


@dataclass(frozen=True)
class Assembly:
    """A whole network: a blueprint, and one module for each of its species, in their order."""

    blueprint: Blueprint
    modules: tuple[Module, ...]

    @property
    def by_species(self) -> dict[int, Module]:
        return dict(zip(self.blueprint.species, self.modules, strict=True))


def assemble(blueprint: Blueprint, modules: Mapping[int, Module]) -> Assembly:
    return Assembly(blueprint, tuple(modules[species] for species in blueprint.species))


def flatten(assembly: Assembly) -> tuple[dict[str, tuple[LayerGene, list[str]]], list[str]]:
    """Each layer with the names of what it reads, and what the head reads. The input is `image`.

    Names are innovation numbers, so a layer keeps its name from parent to child.
    """
    layers: dict[str, tuple[LayerGene, list[str]]] = {}

    def place_module(node: neat.Node[int], inputs: list[str]) -> list[str]:
        def place_layer(layer: neat.Node[LayerGene], reads: list[str]) -> list[str]:
            name = f"{node.id:x}-{layer.id:x}"
            layers[name] = layer.payload, reads
            return [name]

        return _follow(assembly.by_species[node.payload], inputs, place_layer)

    return layers, _follow(assembly.blueprint.graph, ["image"], place_module)


def _follow(
    graph: NeatGraph[P], inputs: list[str], place: Callable[[neat.Node[P], list[str]], list[str]]
) -> list[str]:
    yields = {graph.input_ids[0]: inputs}

    def reads(target: int) -> list[str]:
        return list(dict.fromkeys(n for source in graph.sources(target) for n in yields[source]))

    for node in graph.nodes:
        yields[node.id] = place(node, reads(node.id))
    return reads(OUTPUT)


def sample(depth: int, growth: int, rng: Random) -> Assembly:
    """A chain of `depth` modules of one layer each, after up to `growth` mutations."""
    blueprint = Blueprint(_chain([rng.choice(FIRST_SPECIES) for _ in range(depth)]))
    assembly = assemble(blueprint, {s: _chain([new_layer(rng)]) for s in blueprint.species})
    for _ in range(rng.randint(0, growth)):
        assembly = rng.choice(list(MUTATIONS.values()))(assembly, rng)
    return assembly


def plain(depth: int) -> Assembly:
    """A chain of ordinary layers."""
    layer = LayerGene(kernel=3, units=4, activation="relu", norm=True, dropout=0.0, pool=True)
    return Assembly(Blueprint(_chain(depth * [0])), (_chain([layer]),))


def _chain(payloads: Sequence[P]) -> NeatGraph[P]:
    graph = neat.minimal()
    for payload in payloads:
        graph = neat.split(graph, graph.enabled[-1], payload)
    return graph


def new_layer(rng: Random) -> LayerGene:
    layer = LayerGene(**{gene: rng.choice(values) for gene, values in GENES.items()})
    return replace(layer, norm=True, dropout=0.0)


def change_gene(layer: LayerGene, rng: Random) -> LayerGene:
    gene = rng.choice(list(GENES))
    return replace(layer, **{gene: _other(GENES[gene], getattr(layer, gene), rng)})


def _other(values: Sequence[P], current: P, rng: Random) -> P:
    return rng.choice([value for value in values if value != current] or [current])


def add_layer(module: Module, rng: Random) -> Module:
    return neat.add_node(module, new_layer(rng), rng)


def change_layer(module: Module, rng: Random) -> Module:
    return neat.change_node(module, change_gene, rng)


def add_module(blueprint: Blueprint, species: Sequence[int], rng: Random) -> Blueprint:
    return replace(blueprint, graph=neat.add_node(blueprint.graph, rng.choice(species), rng))


def join_modules(blueprint: Blueprint, species: Sequence[int], rng: Random) -> Blueprint:
    return replace(blueprint, graph=neat.add_edge(blueprint.graph, rng))


def switch_species(blueprint: Blueprint, species: Sequence[int], rng: Random) -> Blueprint:
    graph = neat.change_node(blueprint.graph, lambda old, _: _other(species, old, rng), rng)
    return replace(blueprint, graph=graph)


def change_rate(blueprint: Blueprint, species: Sequence[int], rng: Random) -> Blueprint:
    return replace(blueprint, rate=_other(RATES, blueprint.rate, rng))


ModuleMutation = Callable[[Module, Random], Module]
BlueprintMutation = Callable[[Blueprint, Sequence[int], Random], Blueprint]

# Each with its relative rate in coevolution.
MODULE_MUTATIONS: dict[str, tuple[ModuleMutation, float]] = {
    "add_layer": (add_layer, 0.1),
    "join_layers": (neat.add_edge, 0.1),
    "change_layer": (change_layer, 0.6),
}
BLUEPRINT_MUTATIONS: dict[str, tuple[BlueprintMutation, float]] = {
    "add_module": (add_module, 0.16),
    "join_modules": (join_modules, 0.12),
    "switch_species": (switch_species, 0.15),
    "change_rate": (change_rate, 0.1),
}


@dataclass(frozen=True)
class InOneModule:
    mutation: ModuleMutation

    def __call__(self, assembly: Assembly, rng: Random) -> Assembly:
        species, module = rng.choice(list(assembly.by_species.items()))
        modules = assembly.by_species | {species: self.mutation(module, rng)}
        return assemble(assembly.blueprint, modules)


@dataclass(frozen=True)
class InBlueprint:
    """Besides the assembly's own species, it may choose a new one."""

    mutation: BlueprintMutation

    def __call__(self, assembly: Assembly, rng: Random) -> Assembly:
        modules = assembly.by_species
        modules[min({*range(len(modules) + 1)} - {*modules})] = _chain([new_layer(rng)])
        return assemble(self.mutation(assembly.blueprint, list(modules), rng), modules)


MUTATIONS: dict[str, Callable[[Assembly, Random], Assembly]] = {
    **{name: InOneModule(mutation) for name, (mutation, _) in MODULE_MUTATIONS.items()},
    **{name: InBlueprint(mutation) for name, (mutation, _) in BLUEPRINT_MUTATIONS.items()},
}


def cross_blueprints(fitter: Blueprint, other: Blueprint, rng: Random) -> Blueprint:
    graph = neat.crossover(fitter.graph, other.graph, rng)
    return Blueprint(graph, rng.choice((fitter.rate, other.rate)))


def align(fitter: Assembly, other: Assembly, rng: Random) -> Assembly:
    """Cross the blueprints, and the modules of each species that both have."""
    ours, theirs = fitter.by_species, other.by_species
    crossed = {s: neat.crossover(ours[s], theirs[s], rng) for s in ours if s in theirs}
    blueprint = cross_blueprints(fitter.blueprint, other.blueprint, rng)
    return assemble(blueprint, theirs | ours | crossed)


CROSSOVERS = {"align": align}


def module_distance(a: Module, b: Module) -> float:
    """NEAT's distance, plus the share of genes that differ in the layers that both have."""
    return neat.distance(a, b) + _unlike(*({n.id: n.payload for n in m.nodes} for m in (a, b)))


def distance(a: Assembly, b: Assembly) -> float:
    """The share of layers that only one has, plus that of differing genes in the others."""
    ours, theirs = ({n: layer for n, (layer, _) in flatten(each)[0].items()} for each in (a, b))
    return len(ours.keys() ^ theirs) / len(ours | theirs) + _unlike(ours, theirs)


def _unlike(ours: Mapping[P, LayerGene], theirs: Mapping[P, LayerGene]) -> float:
    shared = [(astuple(ours[key]), astuple(theirs[key])) for key in ours if key in theirs]
    return fmean([x != y for a, b in shared for x, y in zip(a, b, strict=True)] or [0])


def features(assembly: Assembly) -> list[float]:
    """The network's size, and the share of its layers that have each value of each gene."""
    layers, reads = zip(*flatten(assembly)[0].values(), strict=True)
    sizes = (len(layers), sum(map(len, reads)), assembly.blueprint.rate)
    shares = [fmean(getattr(x, g) == value for x in layers) for g in GENES for value in GENES[g]]
    return [*map(math.log, sizes), *shares]
