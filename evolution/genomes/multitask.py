"""Modules that all tasks share, and for each task a route through them.

Node 0 is the stem, nodes 1 to M are the trunk, which takes the M modules in order, and node M + 1
is the head. Each detour adds the next node.
"""

from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from random import Random

MOST_DETOURS, MOST_LAYERS = 8, 4
KERNELS = (1, 3, 5)
DROPOUTS = (0.0, 0.1, 0.2, 0.4)


@dataclass(frozen=True)
class Design:
    """A module's own structure."""

    kernels: tuple[int, ...] = (3,)
    """Of its convolutions. Each after the first is added to what it reads."""
    dropout: float = 0.0


@dataclass(frozen=True)
class Detour:
    """A module that reads the node `source` and is mixed into what `target` reads."""

    source: int
    module: int
    target: int


Route = tuple[Detour, ...]


@dataclass(frozen=True)
class Routes:
    modules: int
    tasks: tuple[Route, ...]
    designs: tuple[Design, ...] = ()
    """Of the stem and then each module. With none, all are plain."""

    def with_design(self, node: int, design: Design) -> "Routes":
        designs = every_design(self.modules, self.designs)
        return replace(self, designs=(*designs[:node], design, *designs[node + 1 :]))

    def with_route(self, task: int, route: Route) -> "Routes":
        return replace(self, tasks=(*self.tasks[:task], route, *self.tasks[task + 1 :]))


def every_design(modules: int, designs: tuple[Design, ...]) -> tuple[Design, ...]:
    return designs or (Design(),) * (modules + 1)


def wiring(modules: int, route: Route) -> dict[int, list[int]]:
    """What each node reads, oldest first. Nodes come after those that they read."""
    reads = {node: [node - 1] if node else [] for node in range(modules + 2)}
    for node, detour in enumerate(route, modules + 2):
        reads[node] = [detour.source]
        reads[detour.target].append(node)
    return {node: reads[node] for node in TopologicalSorter(reads).static_order()}


def trunks(modules: int, tasks: int) -> Routes:
    return Routes(modules, ((),) * tasks, every_design(modules, ()))


def sample(genome: Routes, rng: Random) -> Routes:
    """After up to two mutations a task, on average."""
    for _ in range(rng.randint(1, 2 * len(genome.tasks))):
        genome = rng.choice((add_detour, add_layer, change_kernel, change_dropout))(genome, rng)
    return genome


def add_detour(genome: Routes, rng: Random) -> Routes:
    """Put a random module between a node of one task and one of its descendants."""
    task = rng.randrange(len(genome.tasks))
    route = genome.tasks[task][: MOST_DETOURS - 1]
    ancestors: dict[int, set[int]] = {}
    for node, sources in wiring(genome.modules, route).items():
        ancestors[node] = set(sources).union(*(ancestors[source] for source in sources))
    source, target = rng.choice(sorted((a, node) for node in ancestors for a in ancestors[node]))
    return genome.with_route(task, (*route, Detour(source, rng.randrange(genome.modules), target)))


def drop_detour(genome: Routes, rng: Random) -> Routes:
    """Take away one task's latest detour, which no other depends on."""
    task = rng.randrange(len(genome.tasks))
    return genome.with_route(task, genome.tasks[task][:-1])


def add_layer(genome: Routes, rng: Random) -> Routes:
    node, design = _any_module(genome, rng)
    return genome.with_design(node, replace(design, kernels=(*design.kernels, 3)[:MOST_LAYERS]))


def drop_layer(genome: Routes, rng: Random) -> Routes:
    node, design = _any_module(genome, rng)
    return genome.with_design(node, replace(design, kernels=design.kernels[:-1] or design.kernels))


def change_kernel(genome: Routes, rng: Random) -> Routes:
    node, design = _any_module(genome, rng)
    kernels, layer = list(design.kernels), rng.randrange(len(design.kernels))
    kernels[layer] = rng.choice([size for size in KERNELS if size != kernels[layer]])
    return genome.with_design(node, replace(design, kernels=tuple(kernels)))


def change_dropout(genome: Routes, rng: Random) -> Routes:
    node, design = _any_module(genome, rng)
    dropout = rng.choice([share for share in DROPOUTS if share != design.dropout])
    return genome.with_design(node, replace(design, dropout=dropout))


def _any_module(genome: Routes, rng: Random) -> tuple[int, Design]:
    return rng.choice([*enumerate(every_design(genome.modules, genome.designs))])


def mix_tasks(first: Routes, second: Routes, rng: Random) -> Routes:
    both = zip(first.tasks, second.tasks, strict=True)
    return replace(first, tasks=tuple(map(rng.choice, both)))


MUTATIONS = {
    mutation.__name__: mutation
    for mutation in (add_detour, drop_detour, add_layer, drop_layer, change_kernel, change_dropout)
}
CROSSOVERS = {"mix_tasks": mix_tasks}


def features(genome: Routes) -> list[float]:
    """Each module's design, and each task's detours by module, by source and by target."""
    vector: list[float] = []
    for design in every_design(genome.modules, genome.designs):
        vector += [len(design.kernels), sum(design.kernels) / 3, 5 * design.dropout]
    beyond = genome.modules + 2
    for route in genome.tasks:
        for field in ("module", "source", "target"):
            values = [min(getattr(detour, field), beyond) for detour in route]
            vector += [float(values.count(value)) for value in range(beyond + 1)]
    return vector


def distance(first: Routes, second: Routes) -> float:
    """Unshared detours for each task, plus the modules whose designs differ."""
    both = zip(first.tasks, second.tasks, strict=True)
    detours = sum(len({*enumerate(a)} ^ {*enumerate(b)}) for a, b in both) / len(first.tasks)
    designs = (every_design(each.modules, each.designs) for each in (first, second))
    return detours + sum(a != b for a, b in zip(*designs, strict=True))
