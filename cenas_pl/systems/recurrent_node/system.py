"""Recurrent nodes evolved for text or music, against an LSTM of the same size."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from random import Random
from typing import Any, Self

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from datamodules.sequences import SequenceDataModule
from evolution.engine import Outcome
from evolution.genomes.recurrent_node import LSTM, Tree
from evolution.space import Record

from ...errors import UserError
from ...files import MAX_MODEL_BYTES, derive_seed, reading, write_atomically
from ...models.base import Network
from ...running.run import Run
from ...training import Job
from ...training.devices import one_device
from ...training.learner import jobs_per_device
from ..base import SimpleSystem
from .curves import CurvePredictor
from .network import RecurrentLayer, RecurrentNetwork
from .settings import RecurrentNodeConfig
from .space import LayerTrainer, NodeSpace, narrowed

PROXY_SCORED_STEPS = 1 << 15
FURTHER_RATES, FURTHER_TIME_SHARE = 3, 0.05
CURVES_TIME_SHARE, CURVES_AT_ONCE_IN_TIME = 0.1, 4


class RecurrentNodes(SimpleSystem[Tree]):
    """The best nodes of the search meet at full size, each at every learning rate."""

    config_type = RecurrentNodeConfig
    space_type = NodeSpace
    baseline_description = "an LSTM at its best learning rate"
    config: RecurrentNodeConfig
    space: NodeSpace

    def __init__(self, config: RecurrentNodeConfig) -> None:
        super().__init__(config)
        self.settings = settings = config.recurrent_node
        config.budget.require_counted(config.system)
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
        self.test_examples = len(self.data.test) // self.data.test.window
        self.classes, self.fingerprint = self.data.symbols, self.data.fingerprint
        asked = RecurrentLayer(
            LSTM, settings.units, len(self.classes), self.data.music, settings.dropout
        )
        lstm = narrowed(asked, config.budget.limits)
        if not lstm.units:
            least = replace(asked, units=1).cost()
            raise UserError(f"the budget is too small for one LSTM unit, which needs {least}")
        self.full = LayerTrainer(
            lstm, config.budget.limits, config.finetune, one_device(config.trainer)
        )
        self.trials: dict[Tree, dict[float, float]] = {}
        """For each tuned node, its validation loss by learning rate."""
        self.space = self._proxy_space()

    def _proxy_space(self) -> NodeSpace:
        settings, data, lstm = self.settings, self.data, self.full.lstm
        lstm = replace(lstm, units=min(lstm.units, settings.proxy_units or lstm.units))
        train, validation = data.train, data.validation.first(PROXY_SCORED_STEPS)
        if not data.music and settings.proxy_vocabulary:
            lstm = replace(lstm, symbols=min(lstm.symbols, settings.proxy_vocabulary))
            train, validation = (each.below(lstm.symbols) for each in (train, validation))
        proxy = replace(self.full, lstm=lstm)
        seed = derive_seed(self.config.seed, "search")  # So that luck does not carry over.
        batches, stop_at = settings.proxy_batches, settings.stop_at
        return NodeSpace(self.full, proxy, train, validation, batches, seed, stop_at)

    def prepare(self, run: Run) -> Self:
        if self.settings.stop_at:
            path = run.folder / "checkpoints" / "curves.safetensors"
            if not path.exists():
                write_atomically(path, safetensors.numpy.save({"curves": self._whole_curves(run)}))
            with reading(path, MAX_MODEL_BYTES, "delete it") as content:
                curves = safetensors.numpy.load(content)["curves"]
                self.space.predictor = CurvePredictor.fit(curves[:, :-1], curves[:, -1])
        return self

    def _whole_curves(self, run: Run) -> np.ndarray:
        """Of the seeds and of random nodes, as many as there is time for."""
        space, count, seconds = self.space, self.settings.curves, run.seconds(CURVES_TIME_SHARE)
        rng, began, found = Random(space.seed), time.monotonic(), [np.empty((0, 4))]
        nodes = [*space.seeds(), *(space.repair(space.sample(rng)) for _ in range(count))][:count]
        step = max(1, count) if seconds is None else CURVES_AT_ONCE_IN_TIME
        for start in range(0, count, step):
            if seconds is None or time.monotonic() - began < seconds:
                groups = space.proxy.groups(nodes[start : start + step], space.train.window)
                found += [space.curves(group, to_the_end=True) for group in groups]
        return np.concatenate(found)

    def baseline(self, run: Run) -> Network | None:
        """The LSTM at the learning rate that suits it best."""
        if not self.config.finetune.baseline:
            return None
        self.tune([LSTM], run, "lstm-rates", time_share=0.15)
        network = self.network(LSTM)
        run.fit({"lstm": self.job(network, final=True)}, time_share=0.07)
        return network

    def finalists(self, outcome: Outcome, run: Run) -> Sequence[Record[Tree]]:
        """The playoff's best, and the LSTM, which is delivered if none of them beats it."""
        records = {record.genome: record for record in outcome.best}
        lstm = records.pop(LSTM, Record(0, LSTM, (), "seed", {}))
        nodes = list(records)[: self.settings.playoff]
        self.tune([*nodes, LSTM], run, "playoff", time_share=0.6)
        nodes.sort(key=lambda tree: min(self.trials[tree].values()))
        return [*(records[tree] for tree in nodes[: self.config.finetune.finalists]), lstm]

    def tune(self, nodes: Sequence[Tree], run: Run, name: str, time_share: float = 1.0) -> None:
        """Enter new `nodes` in `trials`. The LSTM goes on past the rates while the last is best."""
        rates = [self.full.recipe.learning_rate * multiple for multiple in self.settings.rates]
        new = [tree for tree in dict.fromkeys(nodes) if tree not in self.trials]
        self._try(new, rates, run, name, time_share)
        for step in range(FURTHER_RATES if LSTM in new and len(rates) > 1 else 0):
            best, tried = self.rate(LSTM), self.trials[LSTM]
            if min(tried) < best < max(tried):
                break
            further = best * 1.5 if best == max(tried) else best / 1.5
            self._try([LSTM], [further], run, f"{name}-further-{step}", FURTHER_TIME_SHARE)

    def _try(
        self, nodes: Sequence[Tree], rates: Sequence[float], run: Run, name: str, time_share: float
    ) -> None:
        full, train, repeats = self.full, self.data.train, self.settings.repeats
        seeds = [derive_seed(self.config.seed, "tune", each) for each in range(repeats)]
        copies = min(len(rates) * len(seeds), jobs_per_device(full.trainer))
        groups = list(full.groups(nodes, train.window, copies))
        for done, group in enumerate(groups):
            networks, jobs = [], {}
            for number, (rate, seed) in enumerate(product(rates, seeds)):
                networks.append(full.layers(group))
                job = full.job(networks[-1], train, seed, rate)
                jobs[f"{name}-{done}-{number}"] = job.for_population(job.steps)
            run.fit(jobs, time_share / (len(groups) - done * time_share))
            losses = torch.stack([full.losses(n, self.data.validation).mean(1) for n in networks])
            means = losses.view(len(rates), len(seeds), -1).mean(1).nan_to_num(torch.inf)
            for tree, own in zip(group, means.T.tolist(), strict=True):
                self.trials.setdefault(tree, {}).update(zip(rates, own, strict=True))

    def rate(self, tree: Tree) -> float:
        """The best learning rate of those tried."""
        tried = self.trials.get(tree, {})
        return min(tried, key=tried.__getitem__, default=self.full.recipe.learning_rate)

    def network(self, genome: Tree, weights: bytes | None = None) -> RecurrentNetwork:
        return RecurrentNetwork(self.full.layer(genome))

    def job(self, network: Network, final: bool) -> Job:
        assert isinstance(network, RecurrentNetwork)
        stream = self.data.train
        if final and self.config.finetune.holdout:
            stream += self.data.validation
        return self.full.job(
            network, stream, self.config.seed, self.rate(network.architecture.tree)
        )

    def validate(self, network: Network) -> Tensor:
        assert isinstance(network, RecurrentNetwork)
        return -self.full.losses(network, self.data.validation)[0]

    def test(self, network: Network) -> dict[str, Any]:
        """Perplexity is for one step: a token, or all the keys at one time."""
        assert isinstance(network, RecurrentNetwork)
        loss, layer = (
            self.full.losses(network, self.data.test).double().mean(),
            network.architecture,
        )
        return {
            "test_perplexity": float(loss.exp()),
            "test_loss": float(loss),
            "units": layer.units,
            "learning_rate": self.rate(layer.tree),
            "node": str(layer.tree),
        }

    def preprocessing(self) -> dict[str, Any]:
        return {"unit": "pitches" if self.data.music else self.settings.unit}
