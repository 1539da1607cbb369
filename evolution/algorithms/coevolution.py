"""CoDeepNEAT (Miikkulainen et al., 2017): blueprints and modules evolve in two populations."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from random import Random
from statistics import fmean
from typing import Generic, TypeVar

from ..genomes import codeepneat, neat
from ..genomes.codeepneat import Assembly, Blueprint, Module
from ..individual import PENALTY, Individual, ranked
from ..toolbox import Toolbox
from . import speciation
from .options import Count

T = TypeVar("T")

ELITE_SHARE = 0.1
BREEDER_SHARE = 0.2
FIRST_THRESHOLD = 0.45
"""The distance within which modules are of one species. It then adapts."""


@dataclass(eq=False)
class Part(Generic[T]):
    """A blueprint or a module."""

    genome: T
    ancestor: Individual | None = None
    """The best network that held it, or its parent, a generation ago."""
    networks: list[Individual] = field(default_factory=list)
    """Those of this generation that hold it."""

    @property
    def fitness(self) -> float:
        """The mean over its networks. A failed one counts as the worst there is."""
        return fmean([network.fitness.wvalues[0] for network in self.networks] or [PENALTY])

    def heir(self, genome: T) -> "Part[T]":
        return Part(genome, next(iter(ranked(self.networks)), self.ancestor))


def coevolution(
    population: list[Individual],
    toolbox: Toolbox,
    lambda_: int,
    cxpb: float,
    mutpb: float,
    blueprints: Count = 5,
    modules: Count = 12,
    species: Count = 4,
) -> None:
    """Each generation assembles networks from the parts, which share those networks' fitness.

    The first has as many parts as networks, and each later one starts with the last one's best.
    """
    rng, count = toolbox.rng, len(population)
    founders: list[Assembly] = [
        toolbox.sample().genome for _ in range(max(blueprints, modules, count))
    ]
    plans = [Part(founder.blueprint) for founder in founders[: max(blueprints, count)]]
    pool = [Part(rng.choice(founder.modules)) for founder in founders[: max(modules, count)]]
    threshold = FIRST_THRESHOLD
    while len(speciation.by_threshold(pool, _distance, threshold)) > species:
        threshold *= speciation.THRESHOLD_STEP  # No blueprint would name the others.
    networks: list[Individual] = []
    groups: dict[int, list[Part[Module]]] = {}
    generations = toolbox.generations()

    def vary_module(fitter: Module, other: Module) -> Module:
        child = neat.crossover(fitter, other, rng) if rng.random() < cxpb else fitter
        if rng.random() >= mutpb:
            return child
        return _draw(codeepneat.MODULE_MUTATIONS, rng)(child, rng)

    def vary_blueprint(fitter: Blueprint, other: Blueprint) -> Blueprint:
        child = codeepneat.cross_blueprints(fitter, other, rng) if rng.random() < cxpb else fitter
        if rng.random() >= mutpb:
            return child
        return _draw(codeepneat.BLUEPRINT_MUTATIONS, rng)(child, list(groups), rng)

    while True:
        champions = {n: max(group, key=lambda p: p.fitness) for n, group in groups.items()}
        groups = speciation.by_threshold(pool, _distance, threshold, champions)
        threshold = speciation.adapted(threshold, len(groups), species)
        for plan in plans:
            plan.genome = repointed(plan.genome, list(groups), rng)
        order = plans[::-1] if networks else plans  # The best has tried the elite blueprint.
        networks += [build(plan, groups, toolbox) for plan in islice(cycle(order), count)]
        population[:] = toolbox.score(networks)
        next(generations)

        ranks = speciation.mean_ranks([[p.fitness for p in group] for group in groups.values()])
        sizes = speciation.quotas(ranks, modules)
        pool = [
            child
            for group, size in zip(groups.values(), sizes, strict=True)
            for child in breed(group, size, vary_module, rng)
        ]
        plans = breed(plans, blueprints, vary_blueprint, rng)
        networks = [again(ranked(population)[0], plans, pool, toolbox)] if lambda_ > 1 else []
        count = lambda_ - len(networks)


def build(
    plan: Part[Blueprint], groups: Mapping[int, Sequence[Part[Module]]], toolbox: Toolbox
) -> Individual:
    """A network with one of the least used modules of each species, entered with its parts."""
    chosen = {
        number: min(groups[number], key=lambda part: (len(part.networks), toolbox.rng.random()))
        for number in plan.genome.species
    }
    assembly = codeepneat.assemble(plan.genome, {n: part.genome for n, part in chosen.items()})
    network = toolbox.individual(assembly, filter(None, [plan.ancestor]), "assemble")
    plan.networks.append(network)
    for part in chosen.values():
        part.networks.append(network)
    return network


def again(
    best: Individual, plans: Sequence[Part], pool: Sequence[Part], toolbox: Toolbox
) -> Individual:
    """The same network from its own weights, entered with those of its parts that live on."""
    network = toolbox.individual(best.genome, [best], "defend")
    for part in (*plans, *pool):
        if part.genome in (best.genome.blueprint, *best.genome.modules):
            part.networks.append(network)
    return network


def breed(
    parts: Sequence[Part[T]], size: int, vary: Callable[[T, T], T], rng: Random
) -> list[Part[T]]:
    """The elites as they are, and children of the best."""
    order = sorted(parts, key=lambda part: -part.fitness)
    children = [part.heir(part.genome) for part in order[: math.ceil(ELITE_SHARE * size)]]
    breeders = range(min(len(order), max(2, math.ceil(BREEDER_SHARE * len(order)))))
    while len(children) < size:
        fitter, other = (order[i] for i in sorted(rng.choices(breeders, k=2)))
        children.append(fitter.heir(vary(fitter.genome, other.genome)))
    return children


def repointed(blueprint: Blueprint, living: Sequence[int], rng: Random) -> Blueprint:
    """Nodes whose species has died name a living one."""
    orphans = [node for node in blueprint.graph.nodes if node.payload not in living]
    nodes = [replace(node, payload=rng.choice(living)) for node in orphans]
    return replace(blueprint, graph=blueprint.graph.with_genes(nodes))


def _draw(mutations: Mapping[str, tuple[T, float]], rng: Random) -> T:
    functions, rates = zip(*mutations.values(), strict=True)
    return rng.choices(functions, rates)[0]


def _distance(a: Part[Module], b: Part[Module]) -> float:
    return codeepneat.module_distance(a.genome, b.genome)
