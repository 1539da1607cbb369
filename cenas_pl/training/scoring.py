"""Running a network over data, and accuracy."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torchmetrics.functional.classification import multiclass_stat_scores

from datamodules.examples import Examples

from .devices import TrainerOptions, one_device, using_trainer

BATCH_VALUES = {"cpu": 1 << 20, "cuda": 1 << 23}
LOGIT_SCALES = [2 ** (step / 4) for step in range(-8, 11)]


class Inference(LightningModule):
    """Calls `score` on each of `batches(device)`, with `network` on the device in eval mode."""

    def __init__(self, network: nn.Module, score: Callable[[Any], Any], batches: Any) -> None:
        super().__init__()
        self.network, self.score, self.batches = network, score, batches
        self.results: list[Any] = []

    def val_dataloader(self) -> Iterable[Any]:
        return self.batches(self.device)

    def validation_step(self, batch: Any) -> None:
        self.results.append(self.score(batch))

    def run(self, trainer: TrainerOptions | None) -> list[Any]:
        # Always on one device, where each example counts once, and in the weights' own precision.
        options = one_device(trainer or {}) | {"precision": None}
        with using_trainer(options) as scorer:
            scorer.validate(self.eval(), verbose=False)
        results, self.results = self.results, []
        return results


def infer(
    network: nn.Module,
    examples: Examples,
    trainer: TrainerOptions | None = None,
    forward: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """The outputs of `network`, or of its method `forward`, and the targets, on the CPU."""

    def batches(device: torch.device) -> Iterable[tuple[Tensor, Tensor]]:
        return examples.to(device).batches(batch_size(examples, device))

    def score(batch: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        return (forward or network)(batch[0]).float().cpu(), batch[1].cpu()

    outputs, targets = zip(*Inference(network, score, batches).run(trainer), strict=True)
    return torch.cat(outputs), torch.cat(targets)


def batch_size(examples: Examples, device: torch.device) -> int:
    """A batch size for inference: large enough to keep the device busy, and within its caches."""
    values = examples.take(torch.zeros(1, dtype=torch.long))[0].numel()
    return min(4096, max(4, BATCH_VALUES.get(device.type, BATCH_VALUES["cpu"]) // values))


def accuracies(logits: Tensor, labels: Tensor) -> tuple[float, float]:
    """Overall accuracy, and its mean over the classes that have examples. NaN logits give NaN."""
    if not logits.isfinite().all():
        return torch.nan, torch.nan
    counts = multiclass_stat_scores(
        logits.argmax(1), labels, logits.shape[1], average=None, validate_args=False
    ).double()
    right, support = counts[:, 0], counts[:, 4]
    return float(right.sum() / support.sum()), float((right / support).nanmean())


def balancing_weights(labels: Tensor) -> Tensor:
    """A weight for each example, with mean 1, under which every class counts the same."""
    weights = 1 / labels.bincount()[labels]
    return weights / weights.mean()


def calibrated_losses(logits: Tensor, labels: Tensor) -> tuple[Tensor, float]:
    """Each example's class-balanced loss at the best scale for the logits, and that scale."""
    weights = balancing_weights(labels)
    losses = {
        scale: F.cross_entropy(scale * logits, labels, reduction="none") * weights
        for scale in LOGIT_SCALES
    }
    scale = min(losses, key=lambda scale: float(losses[scale].mean()))
    return losses[scale], scale
