"""For each task, a route through modules that all tasks share.

Node 0 is the stem, nodes 1 to M are the trunk, which takes the M modules in order, and node M + 1
is the head. Each detour adds the next node.
"""

from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from random import Random

MOST_DETOURS = 8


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

    def with_route(self, task: int, route: Route) -> "Routes":
        return replace(self, tasks=(*self.tasks[:task], route, *self.tasks[task + 1 :]))


def wiring(modules: int, route: Route) -> dict[int, list[int]]:
    """What each node reads, oldest first. Nodes come after those that they read."""
    reads = {node: [node - 1] if node else [] for node in range(modules + 2)}
    for node, detour in enumerate(route, modules + 2):
        reads[node] = [detour.source]
        reads[detour.target].append(node)
    return {node: reads[node] for node in TopologicalSorter(reads).static_order()}


def trunks(modules: int, tasks: int) -> Routes:
    return Routes(modules, ((),) * tasks)


def sample(genome: Routes, rng: Random) -> Routes:
    """With up to two more detours a task, on average."""
    for _ in range(rng.randint(1, 2 * len(genome.tasks))):
        genome = add_detour(genome, rng)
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


def mix_tasks(first: Routes, second: Routes, rng: Random) -> Routes:
    both = zip(first.tasks, second.tasks, strict=True)
    return replace(first, tasks=tuple(map(rng.choice, both)))


MUTATIONS = {"add_detour": add_detour, "drop_detour": drop_detour}
CROSSOVERS = {"mix_tasks": mix_tasks}


def features(genome: Routes) -> list[float]:
    """For each task: its detours by module, by source and by target. Detours count as one node."""
    vector = []
    beyond = genome.modules + 2
    for route in genome.tasks:
        for field in ("module", "source", "target"):
            values = [min(getattr(detour, field), beyond) for detour in route]
            vector += [float(values.count(value)) for value in range(beyond + 1)]
    return vector


def distance(first: Routes, second: Routes) -> float:
    """Unshared detours for each task."""
    both = zip(first.tasks, second.tasks, strict=True)
    return sum(len({*enumerate(a)} ^ {*enumerate(b)}) for a, b in both) / len(first.tasks)
