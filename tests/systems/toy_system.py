"""A whole system outside the package. Run it with `--system tests.systems.toy_system.Toy`."""

from dataclasses import dataclass, field
from typing import ClassVar

from torch import nn

from cenas_pl.config import Config
from cenas_pl.config.candidates import Candidates
from cenas_pl.models.base import Box, ImageNetwork
from cenas_pl.systems.images import ImageSystem
from cenas_pl.systems.trained import ImageSpace
from datamodules.images.input import Input


@dataclass
class ToySettings(Candidates):
    """Perceptrons whose depth evolves."""

    deepest: int = 3
    """The most hidden layers."""


@dataclass
class ToyConfig(Config):
    toy: ToySettings = field(default_factory=ToySettings)


@dataclass(frozen=True)
class Depth:
    layers: int


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    input: Input
    classes: int


class Perceptron(ImageNetwork):
    architecture_type = Shape

    def __init__(self, architecture):
        super().__init__(architecture)
        widths = [architecture.input.values] + [architecture.width] * architecture.layers
        self.hidden = nn.ModuleList(map(nn.Linear, widths, widths[1:]))
        self.head = nn.Linear(widths[-1], architecture.classes)

    def features(self, images):
        x = images.flatten(1) - 0.5
        for layer in self.hidden:
            x = layer(x).tanh()
        return x

    def drawings(self):
        return {"Layers": [Box("all", f"{self.architecture.layers} hidden layers")]}


class Depths(ImageSpace[Depth]):
    genome_type = Depth
    mutations: ClassVar = {"step": lambda genome, rng: Depth(genome.layers + rng.choice([-1, 1]))}

    def sample(self, rng):
        return Depth(rng.randint(0, self.settings.deepest))

    def repair(self, genome):
        return Depth(min(max(genome.layers, 0), self.settings.deepest))

    def build(self, genome, width):
        return Perceptron(Shape(genome.layers, width, self.input, self.classes))


class Toy(ImageSystem[Depth]):
    config_type = ToyConfig
    space_type = Depths
    baseline_description = "a linear classifier"

    def __init__(self, config):
        super().__init__(config)
        self.space = Depths(self, config.toy)

    def network(self, genome, weights):
        return self.space.finalist(self.space.network(genome), weights)

    def baseline(self, run):
        network = self.network(Depth(0), None)
        run.fit({"baseline": self.job(network, final=True)}, time_share=0.1)
        return network
