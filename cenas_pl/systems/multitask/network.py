"""Tasks that take their own routes through the same modules."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.images.input import Input
from evolution.genomes.multitask import Design, Route, Routes, every_design, wiring

from ...models.base import Box, ImageNetwork, Network, as_floats

FIRST_SHARE = 0.1
"""A new detour's share of what its target reads."""
HALVINGS = 2
"""How often the trunk halves the map."""


@dataclass(frozen=True)
class Routed:
    route: Route
    modules: int
    width: int
    input: Input
    classes: int
    designs: tuple[Design, ...] = ()


@dataclass(frozen=True)
class Tasks:
    routes: Routes
    width: int
    inputs: tuple[Input, ...]
    """One for each task, all of one shape."""
    names: tuple[str, ...]
    classes: tuple[int, ...]
    shared: bool = True
    """Without sharing, each task has modules of its own."""

    def task(self, index: int) -> Routed:
        route, modules = self.routes.tasks[index], self.routes.modules
        own = self.inputs[index], self.classes[index]
        return Routed(route, modules, self.width, *own, self.routes.designs)


class SharedConv(nn.Module):
    """A convolution, and the scale and shift of the norm after it."""

    def __init__(self, inputs: int, width: int, kernel: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, width, kernel, padding=kernel // 2, bias=False)
        self.scale, self.shift = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def normed(self, x: Tensor, norm: nn.BatchNorm2d) -> Tensor:
        statistics, momentum = (norm.running_mean, norm.running_var), norm.momentum or 0.0
        x = self.conv(x)
        return F.batch_norm(x, *statistics, self.scale, self.shift, norm.training, momentum)


class SharedModule(SharedConv):
    """A convolution, and then residual ones that add nothing until they are trained."""

    def __init__(self, inputs: int, width: int, design: Design) -> None:
        super().__init__(inputs, width, design.kernels[0])
        self.dropout = nn.Dropout(design.dropout)
        self.residuals = [SharedConv(width, width, kernel) for kernel in design.kernels[1:]]
        for number, residual in enumerate(self.residuals):
            self.add_module(f"residual{number}", residual)
            nn.init.zeros_(residual.scale)

    def forward(self, x: Tensor, norms: Sequence[nn.BatchNorm2d]) -> Tensor:
        x = self.normed(x, norms[0]).relu()
        for residual, norm in zip(self.residuals, norms[1:], strict=True):
            x = (x + residual.normed(x, norm)).relu()
        return self.dropout(x)


class Library(nn.ModuleList):
    """What tasks share: the stem, then the modules."""

    def __init__(self, task: Routed) -> None:
        designs = enumerate(every_design(task.modules, task.designs))
        super().__init__(SharedModule(task.width if n else 3, task.width, d) for n, d in designs)


class Router(nn.Module):
    """What a task has to itself: its statistics at each node, its detours' shares, its head."""

    def __init__(self, task: Routed) -> None:
        super().__init__()
        self.reads, self.end = wiring(task.modules, task.route), task.modules + 1
        self.modules_at = {node: node for node in range(self.end)}
        self.names = {node: str(node) for node in range(self.end)}
        # The trunk halves the map at even intervals, and a detour works at its target's size.
        self.halvings = {n: min(HALVINGS, n * (HALVINGS + 1) // self.end) for n in range(self.end)}
        self.halvings[self.end] = self.halvings[task.modules]
        self.gates = nn.ParameterDict()
        for node, detour in enumerate(task.route, self.end + 1):
            self.modules_at[node], self.halvings[node] = (
                detour.module + 1,
                self.halvings[detour.target],
            )
            self.names[node] = f"{node}-{detour.source}-{detour.module}-{detour.target}"
            self.gates[self.names[node]] = torch.tensor(math.log(FIRST_SHARE / (1 - FIRST_SHARE)))
        designs = every_design(task.modules, task.designs)
        self.designs = {node: designs[module] for node, module in self.modules_at.items()}
        names = (name for node in self.names for name in self._norm_names(node))
        self.norms = nn.ModuleDict({n: nn.BatchNorm2d(task.width, affine=False) for n in names})
        self.head = nn.Linear(task.width, task.classes)

    def _norm_names(self, node: int) -> list[str]:
        return [self.names[node] + "+" * depth for depth in range(len(self.designs[node].kernels))]

    def shares(self, node: int) -> list[Tensor]:
        """How much of each of its inputs the node reads. A detour takes its share from the rest."""
        shares = [self.head.weight.new_ones(())]
        for detour in self.reads[node][1:]:
            share = self.gates[self.names[detour]].sigmoid()
            shares = [*(earlier * (1 - share) for earlier in shares), share]
        return shares

    def features(self, images: Tensor, library: Library) -> Tensor:
        maps: dict[int, Tensor] = {}
        for node in list(self.reads)[:-1]:
            x = self._mixed(node, maps) if node else images - 0.5
            norms = [self.norms[name] for name in self._norm_names(node)]
            maps[node] = library[self.modules_at[node]](x, norms)
        return self._mixed(self.end, maps).mean((2, 3))

    def _mixed(self, node: int, maps: dict[int, Tensor]) -> Tensor:
        steps = {n: 1 << (self.halvings[node] - self.halvings[n]) for n in self.reads[node]}
        inputs = [F.max_pool2d(maps[n], step) if step > 1 else maps[n] for n, step in steps.items()]
        if len(inputs) == 1:
            return inputs[0]
        first, *rest = (x * share for x, share in zip(inputs, self.shares(node), strict=True))
        return sum(rest, first)

    def boxes(self) -> list[Box]:
        labels = {node: f"module {module}" for node, module in self.modules_at.items()}
        labels |= {0: "stem", self.end: "head"}
        for node, design in self.designs.items():
            labels[node] += ": " + " + ".join(f"{size}x{size}" for size in design.kernels)
            labels[node] += f", dropout {design.dropout:g}" * (design.dropout > 0)
        for node, reads in self.reads.items():
            for detour, share in zip(reads[1:], self.shares(node)[1:], strict=True):
                labels[detour] += f", mixed in at {share.item():.0%}"
        return [Box(str(n), labels[n], tuple(map(str, reads))) for n, reads in self.reads.items()]


class RoutedNetwork(ImageNetwork):
    """One task, as an ordinary image classifier."""

    architecture_type = Routed

    def __init__(self, architecture: Routed) -> None:
        super().__init__(architecture)
        self.library = Library(architecture)
        self.router = Router(architecture)

    @property
    def head(self) -> nn.Linear:  # type: ignore[override]
        return self.router.head

    def features(self, images: Tensor) -> Tensor:
        return self.router.features(images, self.library)

    def drawings(self) -> dict[str, list[Box]]:
        return {"Route": self.router.boxes()}


class MultitaskNetwork(Network):
    """Maps [batch, task, 3, height, width] to the logits of all tasks, in a row."""

    architecture_type = Tasks

    def __init__(self, architecture: Tasks) -> None:
        super().__init__(architecture)
        tasks = range(len(architecture.names))
        self.libraries = nn.ModuleList(
            Library(architecture.task(index))
            for index in (tasks[:1] if architecture.shared else tasks)
        )
        self.routers = nn.ModuleList(Router(architecture.task(index)) for index in tasks)

    def parts(self, index: int) -> tuple[Library, Router]:
        return self.libraries[index % len(self.libraries)], self.routers[index]  # type: ignore[return-value]

    def task(self, index: int) -> RoutedNetwork:
        """A task's own network, which holds these very parameters."""
        network = RoutedNetwork(self.architecture.task(index))
        network.library, network.router = self.parts(index)
        return network.train(self.training)

    def forward(self, images: Tensor) -> Tensor:
        logits = []
        for index, own in enumerate(images.unbind(1)):
            library, router = self.parts(index)
            logits.append(router.head(router.features(as_floats(own), library)))
        return torch.cat(logits, 1)

    def example(self) -> Tensor:
        height, width, colours = self.architecture.inputs[0].shape
        return torch.zeros(1, len(self.routers), colours, height, width)

    def drawings(self) -> dict[str, list[Box]]:
        names = self.architecture.names
        return {f"Route of {name}": self.parts(i)[1].boxes() for i, name in enumerate(names)}
