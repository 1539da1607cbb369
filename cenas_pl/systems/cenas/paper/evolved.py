"""The paper's search space: alphas evolve, and no candidate is trained."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from datamodules.images.input import Input
from evolution.genomes.expansion import Genome
from evolution.space import Candidate, Evaluation, Metrics

from ....training.scoring import Inference, batch_size
from .calculator import Calculator
from .formulas import is_chain, logits_of
from .space import PaperSpace

CPU_MEMORY = 2 << 30
GPU_MEMORY_SHARE = 0.4
"""Of its free memory. Both bound the activations that are kept between candidates."""
GPU_BATCH_FACTOR = 3
"""The host waits for the GPU once for each batch."""


class EvolvedSpace(PaperSpace):
    def evaluate(self, candidates: Sequence[Candidate[Genome]]) -> list[Evaluation]:
        scorer = Inference(nn.Identity(), lambda _: self._race(candidates), lambda _: range(1))
        [scores] = scorer.run(self.trainer)
        pairs = zip(candidates, scores, strict=True)
        return [Evaluation(self.constraint.with_costs(c.genome, metrics)) for c, metrics in pairs]

    @torch.no_grad()
    def _race(self, candidates: Sequence[Candidate[Genome]]) -> list[Metrics]:
        """All see each batch in turn. One drops out when its mistakes put it below its cutoff."""
        forwards = [self.forward(candidate.genome) for candidate in candidates]
        support = self.probe.labels.bincount().double()
        right = support.repeat(len(candidates), 1)
        fitness = [1.0] * len(candidates)
        running = list(range(len(candidates)))
        for batch, indices in enumerate(self.batches):
            labels = self.probe.labels[indices]
            logits = torch.stack([forwards[place](batch) for place in running])
            answers = torch.where(logits.isfinite().all(2), logits.argmax(2), torch.nan).cpu()
            wrong = answers.where(answers.isnan(), answers != labels).double()
            right[running] -= torch.zeros_like(right[running]).index_add_(1, labels, wrong)
            # Rounded, so that equal accuracies tie however they add up.
            fitness = (right / support)[:, support > 0].mean(1).round(decimals=12).tolist()
            running = [p for p in running if fitness[p] >= (candidates[p].cutoff or 0)]
            if not running:
                break
        return [{"fitness": each} for each in fitness]

    def forward(self, genome: Genome) -> Callable[[int], Tensor]:
        """From a batch's number to its logits."""
        if calculator := self.calculators.get(genome.source):
            formula = logits_of(self.sources[genome.source].anatomy, genome)
            return lambda batch: calculator.value(formula, batch).flatten(1)
        network = self.network(genome)
        return lambda batch: network(self.pixels(network.input, batch))

    @cached_property
    def batches(self) -> Sequence[Tensor]:
        """The images' indices, first those that the first seed gets most wrong."""
        seed, size = self.seeds()[0], batch_size(self.images, self.device)
        size *= GPU_BATCH_FACTOR if self.device.type == "cuda" else 1
        network, margins = self.network(seed), []
        for x, y in self.images.resized(network.input).batches(size):
            logits = network(x)
            rivals = logits.scatter(1, y[:, None], -torch.inf)
            margins.append(logits.gather(1, y[:, None])[:, 0] - rivals.amax(1))
        return torch.cat(margins).argsort(stable=True).cpu().split(size)

    def pixels(self, input: Input, batch: int) -> Tensor:
        return self.images.resized(input).take(self.batches[batch])[0]

    @cached_property
    def calculators(self) -> dict[str, Calculator]:
        memory = CPU_MEMORY
        if self.device.type == "cuda":
            memory = int(GPU_MEMORY_SHARE * torch.cuda.mem_get_info(self.device)[0])
        return {
            name: Calculator(
                source.network,
                partial(self.pixels, source.anatomy.input(self.skeletons[name].sizes[-1])),
                memory // len(self.sources),
            )
            for name, source in self.on_device.items()
            if is_chain(source.anatomy)
        }
