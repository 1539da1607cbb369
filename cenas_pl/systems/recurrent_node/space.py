"""How recurrent nodes are sized, trained side by side and scored."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from random import Random

import numpy as np
import torch
from torch import Tensor

from datamodules.sequences import Stream
from evolution.genomes import recurrent_node as trees
from evolution.genomes import recurrent_operators as operators
from evolution.genomes.recurrent_node import LSTM, SEEDS, Tree
from evolution.space import Candidate, Evaluation, Space

from ...config import Recipe
from ...training import Job, fit
from ...training.devices import TrainerOptions, device_of
from ...training.scoring import Inference
from ..budget import widest
from .curves import CurvePredictor
from .network import ParallelLayers, RecurrentLayer, surprise

SCORED_ROW = 256
"""Scoring runs far longer than training, which weeds out memories that blow up."""
SCORED_AT_ONCE = 16
VALUES_AT_ONCE = {"cpu": 1 << 23, "cuda": 1 << 29}
"""Roughly how many activations the layers that train or score together may have."""


def narrowed(layer: RecurrentLayer, limits: Mapping[str, float]) -> RecurrentLayer:
    """The layer, narrowed until it is within the limits. It has 0 units if no width is."""
    units = widest(range(1, layer.units + 1), lambda n: replace(layer, units=n).cost(), limits)
    return replace(layer, units=units or 0)


def summed_loss(logits: Tensor, steps: Tensor, recipe: Recipe) -> Tensor:
    """Each layer's mean, so that none affects another's gradients."""
    return surprise(logits, steps).mean((-2, -1)).sum()


def log_prior(stream: Stream, symbols: int) -> Tensor:
    """Output biases that predict how common each symbol is."""
    if stream.steps.ndim == 2:
        return ((stream.steps.sum(0) + 0.5) / (stream.length + 1)).logit()
    return ((stream.steps.bincount(minlength=symbols) + 0.5) / stream.length).log()


@dataclass
class LayerTrainer:
    """Builds, trains and scores layers that cost no more than `lstm`."""

    lstm: RecurrentLayer
    limits: Mapping[str, float]
    """Limits on cost, beyond the LSTM's parameters."""
    recipe: Recipe
    trainer: TrainerOptions

    def __post_init__(self) -> None:
        self.limits = {**self.limits, "params": self.lstm.cost()["params"]}
        lean = replace(self.lstm, tree=SEEDS["coupled_lstm"], units=2 * self.lstm.units)
        # Layers side by side are padded to this width, which matrix kernels like.
        self.widest = -(-narrowed(lean, self.limits).units // 8) * 8
        self.room = VALUES_AT_ONCE.get(device_of(self.trainer).type, VALUES_AT_ONCE["cpu"])
        self.values = self.lstm.symbols + 16 * self.widest

    def layer(self, tree: Tree) -> RecurrentLayer:
        """A node with fewer projections than the LSTM gets more units, and the other way round."""
        return narrowed(replace(self.lstm, tree=tree, units=self.widest), self.limits)

    def groups(self, nodes: Sequence[Tree], window: int, copies: int = 1) -> Iterator[list[Tree]]:
        """As many as fit the device `copies` times over. Like sizes waste the least padding."""
        most = max(1, self.room // (copies * self.values * self.recipe.batch_size * window))
        ordered = sorted(nodes, key=lambda tree: len(tree.projections))
        return (ordered[start : start + most] for start in range(0, len(ordered), most))

    def layers(self, nodes: Sequence[Tree]) -> ParallelLayers:
        layers = [self.layer(tree) for tree in nodes]
        return ParallelLayers(
            [replace(each, units=each.units or 1) for each in layers], self.widest
        )

    def job(self, network: ParallelLayers, stream: Stream, seed: int, rate: float) -> Job:
        """From fresh weights, so that every node gets exactly the same training."""
        network.reset(seed, log_prior(stream, self.lstm.symbols))
        recipe, epoch = replace(self.recipe, learning_rate=rate), stream.length // stream.window
        return Job(network, stream, recipe, seed, summed_loss, epoch=max(1, epoch))

    def losses(self, network: ParallelLayers, stream: Stream) -> Tensor:
        """Each layer's loss at each step, [layers, steps]."""
        rows = stream.rows(max(SCORED_ROW, stream.window))
        size = max(1, self.room // (len(network.layers) * self.values * SCORED_AT_ONCE))

        def score(batch: tuple[Tensor, Tensor]) -> Tensor:
            found, state = [], None
            for x, y in zip(*(part.split(SCORED_AT_ONCE, 1) for part in batch), strict=True):
                logits, state = network.carry_on(x, state)
                found.append(surprise(logits, y))
            return torch.cat(found, 2).flatten(1).cpu()

        scorer = Inference(network, score, lambda device: rows.to(device).batches(size))
        found = torch.cat(scorer.run(self.trainer), 1)
        return found[:, : stream.length - 1][:, stream.scored[1:]]


@dataclass
class NodeSpace(Space[Tree]):
    """Fitness is minus the validation loss of a `proxy` layer after so many `batches`.

    All candidates start from the same draws and see the same batches. With `stop_at`, they stop
    at that share of the batches, and the `predictor` says where their loss would have ended.
    """

    genome_type = Tree
    mutations = operators.MUTATIONS
    crossovers = {"homologous": operators.homologous}  # noqa: RUF012
    features = staticmethod(trees.features)
    distance = staticmethod(trees.distance)

    full: LayerTrainer
    proxy: LayerTrainer
    train: Stream
    validation: Stream
    batches: int | None
    seed: int
    stop_at: float | None = None
    predictor: CurvePredictor | None = None

    def seeds(self) -> Sequence[Tree]:
        return list(SEEDS.values())

    def sample(self, rng: Random) -> Tree:
        return operators.sample(rng)

    def repair(self, genome: Tree) -> Tree:
        return genome if self.full.layer(genome).units else LSTM

    def evaluate(self, candidates: Sequence[Candidate[Tree]]) -> list[Evaluation]:
        nodes = [candidate.genome for candidate in candidates]
        fitness: dict[Tree, float] = {}
        for group in self.proxy.groups(nodes, self.train.window):
            fitness.update(zip(group, self._fitness(group), strict=True))
        return [Evaluation({"fitness": fitness[n]} | self.full.layer(n).cost()) for n in nodes]

    def curves(self, nodes: Sequence[Tree], to_the_end: bool) -> np.ndarray:
        """For each node, the start that a `CurvePredictor` reads and, if asked, the last loss."""
        assert self.stop_at
        losses = self._losses(nodes, [self.stop_at / 2, self.stop_at, *[1.0] * to_the_end])
        return np.insert(losses, 2, [len(node.projections) for node in nodes], 1)

    def _fitness(self, nodes: Sequence[Tree]) -> list[float]:
        if self.predictor:
            return (-self.predictor(self.curves(nodes, to_the_end=False))).tolist()
        return (-self._losses(nodes, [self.stop_at or 1.0])[:, 0]).tolist()

    def _losses(self, nodes: Sequence[Tree], stops: Sequence[float]) -> np.ndarray:
        """[nodes, stops]: the validation loss at each of these shares of one training."""
        proxy, layers, losses = self.proxy, self.proxy.layers(nodes), []
        job = proxy.job(layers, self.train, self.seed, proxy.recipe.learning_rate)
        job = job.for_population(self.batches or job.steps)
        for span in pairwise([0.0, *stops]):
            state = fit(replace(job, span=span), proxy.trainer)
            job = replace(job, optimizer_state=state.optimizer)
            losses.append(proxy.losses(layers, self.validation).mean(1))
        return torch.stack(losses, 1).double().numpy()
