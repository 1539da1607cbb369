"""Recurrent nodes evolved for text or music, against an LSTM of the same size."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.sequences import SequenceDataModule, Stream
from evolution.engine import Outcome
from evolution.genomes import recurrent_node as trees
from evolution.genomes.recurrent_node import LSTM, Tree
from evolution.space import Candidate, Evaluation, Record, Space

from ..config import Config, Recipe
from ..errors import UserError
from ..files import derive_seed
from ..networks.base import Network
from ..networks.recurrent_node import Layer, Layers, RecurrentNetwork, surprise
from ..running.run import Run
from ..training import Job, fit
from ..training.devices import TrainerOptions, device_of, one_device
from ..training.scoring import Scorer
from .base import System

SCORED_ROW = 256
"""Scoring runs far longer than training, which weeds out memories that blow up."""
PROXY_SCORED_STEPS = 1 << 15
VALUES_AT_ONCE = {"cpu": 1 << 23, "cuda": 1 << 29}
"""Roughly how many activations the layers that train or score together may have."""


def summed_loss(logits: Tensor, steps: Tensor, recipe: Recipe) -> Tensor:
    """Each layer's mean, so that none affects another's gradients."""
    return surprise(logits, steps).mean((-2, -1)).sum()


def losses(network: nn.Module, stream: Stream, values: int, trainer: TrainerOptions) -> Tensor:
    """The loss of each step, [..., steps]. `values` is the network's activations for one."""
    rows = stream.rows(max(SCORED_ROW, stream.window))

    def batches(device: torch.device) -> Any:
        return rows.to(device).batches(max(1, _room(device) // (values * rows.window)))

    def score(batch: tuple[Tensor, Tensor]) -> Tensor:
        return surprise(network(batch[0]), batch[1]).flatten(-2).cpu()

    found = torch.cat(Scorer(network, score, batches).run(trainer), -1)
    return found[..., : stream.length - 1][..., stream.scored[1:]]


def log_prior(stream: Stream, symbols: int) -> Tensor:
    """Output biases that predict how common each symbol is."""
    if stream.steps.ndim == 2:
        return ((stream.steps.sum(0) + 0.5) / (stream.length + 1)).logit()
    return ((stream.steps.bincount(minlength=symbols) + 0.5) / stream.length).log()


def _room(device: torch.device) -> int:
    return VALUES_AT_ONCE.get(device.type, VALUES_AT_ONCE["cpu"])


def _values(layer: Layer) -> int:
    return layer.symbols + 16 * layer.units


def fitted(layer: Layer, limits: Mapping[str, float]) -> Layer:
    """No wider than it is, and narrow enough for the limits if any width is."""

    def too_large(units: int) -> bool:
        cost = replace(layer, units=units).cost()
        return any(cost[name] > limit for name, limit in limits.items())

    return replace(layer, units=bisect_right(range(1, layer.units + 1), False, key=too_large))


@dataclass
class NodeSpace(Space[Tree]):
    """Fitness is minus the validation loss of a narrow layer after short training.

    All candidates start from the same draws and see the same batches.
    """

    genome_type = Tree
    mutations = trees.MUTATIONS
    crossovers = {"homologous": trees.homologous}  # noqa: RUF012
    features = staticmethod(trees.features)
    distance = staticmethod(trees.distance)

    lstm: Layer
    """At full size."""
    limits: Mapping[str, float]
    proxy: Layer
    train: Stream
    validation: Stream
    recipe: Recipe
    batches: int
    seed: int
    trainer: TrainerOptions

    def seeds(self) -> Sequence[Tree]:
        return [LSTM]

    def sample(self, rng: Random) -> Tree:
        return trees.sample(rng)

    def repair(self, genome: Tree) -> Tree:
        return genome if self._full(genome).units else LSTM

    def evaluate(self, candidates: Sequence[Candidate[Tree]]) -> list[Evaluation]:
        each = _values(self.proxy) * self.recipe.batch_size * self.train.window
        size = max(1, _room(device_of(self.trainer)) // each)
        full = [self._full(candidate.genome) for candidate in candidates]
        groups = (full[start : start + size] for start in range(0, len(full), size))
        scores = [score for group in groups for score in self._fitness(group)]
        return [Evaluation({"fitness": s} | f.cost()) for s, f in zip(scores, full, strict=True)]

    def _full(self, tree: Tree) -> Layer:
        return fitted(replace(self.lstm, tree=tree), self.limits)

    def _fitness(self, group: Sequence[Layer]) -> list[float]:
        scale = self.proxy.units / self.lstm.units
        narrow = [
            replace(self.proxy, tree=f.tree, units=round(scale * f.units) or 1) for f in group
        ]
        layers = Layers(narrow, self.proxy.units)
        layers.reset(self.seed, log_prior(self.train, self.proxy.symbols))
        job = Job(layers, self.train, self.recipe, self.seed, summed_loss)
        fit(job.among_others(self.batches), self.trainer)
        values = len(group) * _values(self.proxy) // 4
        return (-losses(layers, self.validation, values, self.trainer).mean(1)).tolist()


class RecurrentNodes(System[Tree]):
    """Every job starts from fresh weights, so that node and LSTM get exactly the same training."""

    space_type = NodeSpace

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.settings = settings = config.recurrent_node
        if config.budget.latency_ms is not None:
            raise UserError("recurrent_node has no budget.latency_ms; use budget.macs or params")
        if not isinstance(config.target.data, str):
            raise UserError("target.data must be one file for the system recurrent_node")
        self.data = SequenceDataModule(
            config.target.data,
            validation=settings.validation,
            test=config.target.test,
            unit=settings.unit,
            vocabulary=settings.vocabulary,
            steps=settings.steps,
            holdout=config.finetune.holdout,
            window=settings.window,
        )
        self.data.setup()
        self.classes, self.fingerprint = self.data.symbols, self.data.fingerprint
        asked = Layer(LSTM, settings.units, len(self.classes), self.data.music, settings.dropout)
        self.lstm = fitted(asked, config.budget.limits)
        if not self.lstm.units:
            least = replace(asked, units=1).cost()
            raise UserError(f"the budget is too small for one LSTM unit, which needs {least}")
        self.limits = config.budget.limits | {"params": self.lstm.cost()["params"]}
        self.lstm_rate = config.finetune.learning_rate

    def space(self, run: Run) -> NodeSpace:
        settings, data = self.settings, self.data
        proxy = replace(self.lstm, units=min(settings.proxy_units, self.lstm.units))
        streams = [data.train, data.validation.first(PROXY_SCORED_STEPS)]
        if not data.music:
            proxy = replace(proxy, symbols=min(proxy.symbols, settings.proxy_vocabulary))
            streams = [replace(s, steps=s.steps * (s.steps < proxy.symbols)) for s in streams]
        return NodeSpace(
            lstm=self.lstm,
            limits=self.limits,
            proxy=proxy,
            train=streams[0],
            validation=streams[1],
            recipe=self.config.finetune,
            batches=settings.proxy_batches,
            seed=derive_seed(self.config.seed, "search"),  # So that luck does not carry over.
            trainer=one_device(self.config.trainer),
        )

    def finalists(self, outcome: Outcome) -> Sequence[Record[Tree]]:
        """The LSTM enters too, since what wins the short trial can lose at full size."""
        records = {record.genome: record for record in outcome.best}
        lstm = records.pop(LSTM, Record(0, LSTM, (), "seed", {}))
        return [*list(records.values())[: self.config.finetune.finalists], lstm]

    def network(self, genome: Tree, weights: bytes | None = None) -> RecurrentNetwork:
        return RecurrentNetwork(fitted(replace(self.lstm, tree=genome), self.limits))

    def job(self, network: Network, final: bool) -> Job:
        assert isinstance(network, RecurrentNetwork)
        recipe = replace(self.config.finetune, learning_rate=self._rate(network))
        stream = self.data.train
        if final and recipe.holdout:
            stream += self.data.validation
        network.reset(self.config.seed, log_prior(stream, len(self.classes)))
        epoch = max(1, stream.length // stream.window)
        return Job(network, stream, recipe, self.config.seed, summed_loss, epoch=epoch)

    def validate(self, network: Network) -> Tensor:
        return -self._losses(network, self.data.validation)

    def baseline(self, run: Run) -> Network | None:
        """The LSTM at the learning rate that suits it best."""
        recipe = self.config.finetune
        if not recipe.baseline:
            return None

        def trained(rate: float, final: bool) -> Network:
            self.lstm_rate, network = rate, self.network(LSTM)
            run.fit({f"lstm-{rate:g}{'-final' * final}": self.job(network, final)}, time_share=0.07)
            return network

        rates = [recipe.learning_rate * multiple for multiple in self.settings.baseline_rates]
        tried = {rate: trained(rate, final=False) for rate in rates}
        scores = {rate: self.validate(tried[rate]).mean().nan_to_num(-1e30) for rate in rates}
        self.lstm_rate = max(rates, key=lambda rate: float(scores[rate]))
        return trained(self.lstm_rate, final=True) if recipe.holdout else tried[self.lstm_rate]

    def test(self, network: Network) -> dict[str, Any]:
        """Perplexity is for one step: a token, or all the keys at one time."""
        loss, layer = self._losses(network, self.data.test).double().mean(), network.architecture
        return {
            "test_perplexity": float(loss.exp()),
            "test_loss": float(loss),
            "units": layer.units,
            "learning_rate": self._rate(network),
            "node": str(layer.tree),
        }

    def preprocessing(self) -> dict[str, Any]:
        return {"unit": "pitches" if self.data.music else self.settings.unit}

    def _rate(self, network: Network) -> float:
        is_lstm = network.architecture.tree == LSTM
        return self.lstm_rate if is_lstm else self.config.finetune.learning_rate

    def _losses(self, network: Network, stream: Stream) -> Tensor:
        return losses(network, stream, _values(network.architecture) // 4, self.config.trainer)
