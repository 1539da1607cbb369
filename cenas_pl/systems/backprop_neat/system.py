"""NEAT topologies for tables of numbers, with weights trained by backpropagation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.examples import Tensors
from datamodules.tables.points import PointDataModule, holdout
from evolution.genomes import backprop_neat as genes
from evolution.genomes import neat
from evolution.genomes.backprop_neat import Topology, Weights
from evolution.space import Candidate, Evaluation, Space

from ...config import Recipe
from ...errors import UserError
from ...models.base import Box, Network
from ...running.run import Run
from ...training import Job, fit, infer
from ...training.devices import TrainerOptions, device_of, one_device
from ..base import Finalist, SimpleSystem
from ..images import accuracy_figures
from .network import NeatNetwork, Population
from .settings import BackpropNeatConfig

EDGES_AT_ONCE = 8192
"""The most connections in the candidates that train as one module."""
GRID = 96
"""The side of a decision boundary's picture."""


def losses_of(logits: Tensor, labels: Tensor, recipe: Recipe) -> Tensor:
    """The mean cross-entropy of each graph, from logits [batch, graphs, classes]."""
    targets = labels[:, None].expand(logits.shape[:2])
    smoothing = recipe.label_smoothing
    return F.cross_entropy(logits.mT, targets, reduction="none", label_smoothing=smoothing).mean(0)


def summed_loss(logits: Tensor, labels: Tensor, recipe: Recipe) -> Tensor:
    return losses_of(logits, labels, recipe).sum()


def _encode(graph: Topology, weights: Tensor) -> bytes:
    keys = [edge.innovation for edge in graph.enabled]
    return msgspec.msgpack.encode(list(zip(keys, weights.flatten().tolist(), strict=True)))


def _decode(weights: bytes) -> Weights:
    pairs = msgspec.msgpack.decode(weights, type=list[tuple[neat.Innovation, float]])
    return {key: weight for key, weight in pairs if math.isfinite(weight)}


@dataclass
class TopologySpace(Space[Topology]):
    """A batch of candidates trains as one module, on the same rows in the same order."""

    genome_type = Topology
    mutations = genes.MUTATIONS
    crossovers = {"union": neat.union, "aligned": neat.crossover}  # noqa: RUF012
    features = staticmethod(genes.features)
    distance = staticmethod(genes.distance)
    cacheable = False

    start: Topology
    connections: float
    """The most that a network may have."""
    points: Tensors
    """Standardised."""
    recipe: Recipe
    batches: int
    penalty: float
    seed: int
    trainer: TrainerOptions

    def seeds(self) -> Sequence[Topology]:
        return [self.start]

    def sample(self, rng: Random) -> Topology:
        graph = self.start
        for _ in range(rng.randint(1, 4)):
            graph = rng.choice(list(self.mutations.values()))(graph, rng)
        return graph

    def repair(self, genome: Topology) -> Topology:
        return genes.shrunk(genome, self.connections)

    def evaluate(self, candidates: Sequence[Candidate[Topology]]) -> list[Evaluation]:
        size = max(1, EDGES_AT_ONCE // max(len(each.genome.enabled) for each in candidates))
        groups = (candidates[start : start + size] for start in range(0, len(candidates), size))
        return [evaluation for group in groups for evaluation in self._train(group)]

    def _train(self, candidates: Sequence[Candidate[Topology]]) -> list[Evaluation]:
        graphs = [each.genome for each in candidates]
        population = Population(graphs)
        inherited = [
            genes.inherit(each.genome, list(map(_decode, each.inherited)), Random(each.seed))
            for each in candidates
        ]
        population.weight.data = torch.tensor([[w] for weights in inherited for w in weights])
        job = Job(population, self.points, self.recipe, self.seed, summed_loss)
        fit(job.for_population(self.batches), self.trainer)
        losses = losses_of(*infer(population, self.points, self.trainer), self.recipe).tolist()
        trained = population.weight.detach().split(population.sizes)
        evaluations = []
        for graph, weights, loss in zip(graphs, trained, losses, strict=True):
            fitness = genes.fitness(loss, len(weights), self.penalty)
            metrics = {"fitness": fitness, "loss": loss, "params": len(weights)}
            evaluations.append(
                Evaluation(metrics | {"macs": len(weights)}, _encode(graph, weights))
            )
        return evaluations


class BackpropNeat(SimpleSystem[Topology]):
    config_type = BackpropNeatConfig
    space_type = TopologySpace
    baseline_description = "logistic regression"
    config: BackpropNeatConfig
    space: TopologySpace

    def __init__(self, config: BackpropNeatConfig) -> None:
        if device_of(config.trainer).type == "mps":  # It lacks float64, which the columns need.
            config = replace(config, trainer=config.trainer | {"accelerator": "cpu"})
        super().__init__(config)
        settings, target = config.backprop_neat, config.target
        config.budget.require_counted(config.system)
        if not isinstance(target.data, str):
            raise UserError("target.data must be one table for the system backprop_neat")
        self.data = data = PointDataModule(
            target.data,
            test=target.test,
            label=settings.label,
            columns=settings.columns,
            seed=config.seed,
        )
        data.setup()
        self.classes, self.notes, self.fingerprint = data.classes, data.notes, data.fingerprint
        self.fitting, self.validation = holdout(data.train, config.finetune.holdout, config.seed)
        if not len(self.validation):
            self.validation = self.fitting
        self.mean, deviation = data.train.x.mean(0), data.train.x.std(0)
        self.scale = torch.where(deviation > 1e-12 * self.mean.abs(), deviation, 1.0)
        outputs = len(self.classes) if len(self.classes) > 2 else 1
        self.linear: Topology = neat.minimal(1 + len(data.columns), outputs)
        self.connections = min(config.budget.limits.values(), default=math.inf)
        if self.connections < outputs:
            raise UserError(f"the budget must allow one connection for each of {outputs} outputs")
        x, y = self._jittered(self.fitting, settings.rows)
        self.space = TopologySpace(
            start=genes.shrunk(self.linear, self.connections),
            connections=self.connections,
            points=Tensors(((x - self.mean) / self.scale).float(), y),
            recipe=replace(config.finetune, bf16=False),
            batches=settings.batches,
            penalty=settings.penalty,
            seed=config.seed,
            trainer=one_device(config.trainer),
        )

    def network(self, genome: Topology, weights: bytes | None) -> NeatNetwork:
        network = NeatNetwork(genome)
        values = genes.inherit(genome, [_decode(weights)] if weights else [], Random(0))
        state = {"weight": torch.tensor(values)[:, None], "mean": self.mean, "scale": self.scale}
        network.load_state_dict(state)
        return network

    def job(self, network: Network, final: bool) -> Job:
        recipe = replace(self.config.finetune, bf16=False)
        points = self.data.train if final else self.fitting
        rows = Tensors(*self._jittered(points, max(len(points), self.config.backprop_neat.rows)))
        return Job(network, rows, recipe, self.config.seed, epoch=len(points))

    def _jittered(self, points: Tensors, rows: int) -> tuple[Tensor, Tensor]:
        """Noisy copies, which a boundary that winds around single points cannot fit."""
        generator = torch.Generator().manual_seed(self.config.seed)
        order = torch.randperm(len(points), generator=generator)
        x, y = points.take(order[torch.arange(rows) % len(points)])
        noise = torch.randn(x.shape, generator=generator) * self.config.backprop_neat.noise
        return x + noise * self.scale, y

    def validate(self, network: Network) -> Tensor:
        logits, labels = infer(network, self.validation, self.config.trainer)
        smoothing = self.config.finetune.label_smoothing
        return -F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)

    def baseline(self, run: Run) -> Network | None:
        if not self.config.finetune.baseline:
            return None
        network = self.network(self.linear, None)
        run.fit({"baseline": self.job(network, final=True)}, time_share=0.05)
        return network

    def test(self, network: Network) -> dict[str, Any]:
        logits, labels = infer(network, self.data.test, self.config.trainer)
        equal_rows = self.data.test.x.unique(dim=0, return_inverse=True)[1]
        return accuracy_figures(logits, labels, self.classes, equal_rows.numpy())

    def preprocessing(self) -> dict[str, Any]:
        """The network does its own scaling."""
        return {"columns": self.data.columns}

    def drawings(self, network: Network) -> dict[str, list[Box]]:
        assert isinstance(network, NeatNetwork)
        return network.drawings(self.data.columns, self.classes)

    def explanation(self, winner: Finalist) -> dict[str, Any]:
        """The decision boundary, for data in a plane."""
        x, y = self.data.train.x, self.data.train.y
        if x.shape[1] != 2:
            return {}
        low, high = (x.amin(0) - self.scale / 4).tolist(), (x.amax(0) + self.scale / 4).tolist()
        shares = (torch.arange(GRID).double() + 0.5) / GRID
        across, up = (a + shares * (b - a) for a, b in zip(low, high, strict=True))
        grid = torch.cartesian_prod(up, across).flip(1)
        logits, _ = infer(winner.network, Tensors(grid, grid[:, 0]), self.config.trainer)
        shown = logits.softmax(1)[:, 1] if len(self.classes) == 2 else logits.argmax(1)
        boundary = {
            "axes": list(zip(self.data.columns, zip(low, high, strict=True), strict=True)),
            "grid": shown.view(GRID, GRID).tolist(),
            "points": [
                [*point, label] for point, label in zip(x.tolist(), y.tolist(), strict=True)
            ],
        }
        return {"boundary": boundary}
