"""The LightningModule that trains sources, candidates and finalists."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer, RMSprop

from .checkpoints import Progress, load_checkpoint, save_checkpoint
from .devices import TrainerOptions, autocast, make_trainer
from .graphs import GraphedStep
from .job import Block, Job

WARM_UP = 0.1
CHECKPOINT_SECONDS = 15.0
REPORT_SECONDS = 0.25

Report = Callable[[int, float], None]


def fit(job: Job, trainer: TrainerOptions | None = None, report: Report | None = None) -> Progress:
    """Train `job.network` in place and leave it on the CPU, in eval mode."""
    progress = load_checkpoint(job.checkpoint, job.network)
    if job.steps and not progress.finished:
        options = trainer or {}
        learner = Learner(job, progress, report, tuned="precision" not in options)
        make_trainer(options).fit(learner)
        job.network.zero_grad()
    job.network.eval()
    return progress


class Learner(LightningModule):
    """Each Lightning step takes a block of optimiser steps, which spreads Lightning's overhead."""

    def __init__(self, job: Job, progress: Progress, report: Report | None, tuned: bool) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.job, self.progress, self.report, self.tuned = job, progress, report, tuned
        self.network = job.network.train()
        for module in self.network.modules():
            if isinstance(module, nn.BatchNorm2d) and job.frozen_norms:
                module.eval()
            if isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def graphed(self) -> bool:
        alone = self.trainer.world_size == 1
        return self.tuned and self.job.capturable and self.device.type == "cuda" and alone

    def train_dataloader(self) -> Iterator[Block]:
        job = replace(self.job, examples=self.job.examples.to(self.device))
        return job.blocks(self.progress.step, self.global_rank, self.trainer.world_size)

    def configure_optimizers(self) -> Optimizer:
        recipe = self.job.recipe
        trained = [p for p in self.network.parameters() if p.requires_grad]
        groups = [
            {"params": [p for p in trained if p.ndim > 1], "weight_decay": recipe.weight_decay},
            {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
        ]
        # A graph reads the rate from the device, where it can change between replays.
        rate = torch.zeros((), device=self.device) if self.graphed else 0.0
        self.optimizer: Optimizer
        if recipe.optimizer == "adamw":
            self.optimizer = AdamW(groups, rate, (0.9, 0.99), fused=True, capturable=self.graphed)
        else:
            self.optimizer = RMSprop(groups, rate, 0.9, 1e-7, capturable=self.graphed, foreach=True)
        for index, state in self.progress.optimizer.items():
            parameter = [p for group in self.optimizer.param_groups for p in group["params"]][index]
            self.optimizer.state[parameter] = {
                name: (torch.empty_like(parameter) if saved.ndim else saved.to(self.device)).copy_(
                    saved
                )
                for name, saved in state.items()
            }
        return self.optimizer

    def on_train_start(self) -> None:
        self.step = GraphedStep(self.descend) if self.graphed else self.descend
        self.loss_sum = torch.zeros((), device=self.device)
        self.began = self.saved = self.reported = time.monotonic()
        self.first_step = self.reported_step = self.progress.step

    def training_step(self, block: Block) -> None:
        first, inputs, targets = block
        for step, (x, y) in enumerate(zip(inputs, targets, strict=True), first):
            if self.progress.finished:
                break
            done = max(step / self.job.steps, self.time_used())
            if not self.graphed or step == first:
                self.set_rate(done + 0.5 * (len(inputs) if self.graphed else 1) / self.job.steps)
            self.step(x, y)
            self.progress.step = step + 1
            self.progress.finished = done >= 1 or step + 1 == self.job.steps

    def descend(self, x: Tensor, y: Tensor) -> None:
        recipe = self.job.recipe
        self.optimizer.zero_grad()
        with autocast(self.device, recipe.bf16) if self.tuned else torch.enable_grad():
            loss = self.job.loss(self.network(x), y, recipe)
        self.manual_backward(loss)
        if recipe.max_gradient_norm is not None:
            nn.utils.clip_grad_norm_(self.network.parameters(), recipe.max_gradient_norm)
        (self.optimizer if self.tuned else self.optimizers()).step()  # type: ignore[union-attr]
        self.loss_sum += loss.detach()

    def time_used(self) -> float:
        """How far along the schedule the clock says that we should be. Ranks must agree on it."""
        if self.job.seconds is None:
            return 0.0
        before = self.first_step / self.job.steps
        used = (time.monotonic() - self.began) / max(self.job.seconds, 1e-3)
        return self.trainer.strategy.broadcast(before + (1 - before) * used)

    def set_rate(self, done: float) -> None:
        rate = self.job.recipe.learning_rate
        if self.job.recipe.schedule == "linear":
            rate *= max(0.0, min(done / WARM_UP, (1 - done) / (1 - WARM_UP)))
        for group in self.optimizer.param_groups:
            group["lr"] = group["lr"].fill_(rate) if self.graphed else rate

    def on_train_batch_end(self, *_: object) -> None:
        progress, now = self.progress, time.monotonic()
        self.trainer.should_stop = progress.finished
        if progress.finished or now - self.reported > REPORT_SECONDS:
            loss = self.loss_sum.item() / (progress.step - self.reported_step)
            self.loss_sum.zero_()
            self.reported, self.reported_step = now, progress.step
            progress.curve.append((progress.step, loss))
            if self.report:
                self.report(progress.step, loss)
        due = progress.finished or now - self.saved > CHECKPOINT_SECONDS
        if due and self.job.checkpoint and self.trainer.is_global_zero:
            state = {} if progress.finished else self.optimizer.state_dict()["state"]
            save_checkpoint(self.job.checkpoint, self.network, replace(progress, optimizer=state))
            self.saved = now

    def on_train_end(self) -> None:
        del self.step  # frees the graph's memory now and not at some later collection
