"""One job under way: its optimiser, schedule, reports and checkpoints."""

import time
from collections.abc import Generator
from contextlib import nullcontext
from dataclasses import replace

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer, RMSprop

from .checkpoints import checkpoint, trained
from .devices import autocast
from .graphs import GraphedStep
from .task import Task

WARM_UP = 0.1
CHECKPOINT_SECONDS = 15.0
REPORT_SECONDS = 0.5


class Descent:
    """`tuned` is false where the user has asked for a precision, which Lightning then handles."""

    def __init__(self, owner: LightningModule, task: Task, tuned: bool) -> None:
        job = task.job
        self.owner, self.task, self.job, self.progress = owner, task, job, task.progress
        self.device, self.tuned, self.ranks = owner.device, tuned, owner.trainer.world_size
        self.graphed = tuned and job.capturable and self.device.type == "cuda" and self.ranks == 1
        self.stream = torch.cuda.Stream(self.device) if self.graphed else None
        # A graph reads the rate from the device, where it can change between replays.
        self.rate = torch.zeros((), device=self.device)
        self.loss_sum = torch.zeros((), device=self.device)
        self.optimizer = self._optimizer()
        self.precision = (
            autocast(self.device, job.network, job.recipe.bf16) if tuned else nullcontext()
        )

    def _optimizer(self) -> Optimizer:
        recipe, graphed = self.job.recipe, self.graphed
        parameters = trained(self.job.network)
        kernels = [p for p in parameters if p.ndim > 1]
        others = parameters[len(kernels) :]
        groups = [
            {"params": kernels, "weight_decay": recipe.weight_decay},
            {"params": others, "weight_decay": 0.0},
        ]
        rate = self.rate if graphed else 0.0
        optimizer: Optimizer
        if recipe.optimizer == "adamw":
            optimizer = AdamW(groups, rate, (0.9, 0.99), fused=True, capturable=graphed)
        else:
            optimizer = RMSprop(groups, rate, 0.9, 1e-7, capturable=graphed, foreach=True)
        for index, state in self.progress.optimizer.items():
            parameter = parameters[index]
            # Fused kernels need the state laid out in memory as its parameter is.
            optimizer.state[parameter] = {
                name: torch.empty_like(parameter).copy_(saved)
                if saved.ndim
                else saved.to(self.device)
                for name, saved in state.items()
            }
        return optimizer

    def steps(self) -> Generator[None, None, None]:
        """Pauses after each optimiser step."""
        job, progress, trainer = self.job, self.progress, self.owner.trainer
        descend = GraphedStep(self._descend) if self.graphed else self._descend
        self.began = self.saved = self.reported = time.monotonic()
        self.first_step = self.reported_step = progress.step
        total, job = job.steps, replace(job, examples=job.examples.to(self.device))
        for inputs, targets in job.blocks(progress.step, trainer.global_rank, self.ranks):
            for x, y in zip(inputs, targets, strict=True):
                hurried = min(self._time_used(), (progress.step + 1) / job.least_steps)
                done = max((progress.step + 0.5) / total, hurried)
                self._set_rate(done)
                descend(x, y)
                progress.step += 1
                progress.finished = done >= 1 or progress.step == total
                if progress.finished:
                    self._after_block()
                    return
                yield
            self._after_block()

    def _descend(self, x: Tensor, y: Tensor) -> None:
        network, recipe = self.job.network, self.job.recipe
        self.optimizer.zero_grad()
        with self.precision:
            loss = self.job.loss(network(x), y, recipe)
        if self.ranks > 1:  # DDP takes a plain mean, but shards can differ in size.
            loss = loss * (len(x) * self.ranks / self.job.batch_size)
        self.owner.manual_backward(loss)
        if recipe.max_gradient_norm is not None:
            nn.utils.clip_grad_norm_(network.parameters(), recipe.max_gradient_norm)
        (self.optimizer if self.tuned else self.owner.optimizers()).step()  # type: ignore[union-attr]
        self.loss_sum += loss.detach()

    def _time_used(self) -> float:
        """How far along the schedule the clock says that we should be. Ranks must agree on it."""
        if self.job.seconds is None:
            return 0.0
        before = self.first_step / self.job.steps
        used = (time.monotonic() - self.began) / max(self.job.seconds, 1e-3)
        return self.owner.trainer.strategy.broadcast(before + (1 - before) * used)

    def _set_rate(self, done: float) -> None:
        rate = self.job.recipe.learning_rate
        if self.job.recipe.schedule == "linear":
            rate *= max(0.0, min(done / WARM_UP, (1 - done) / (1 - WARM_UP)))
        if self.graphed:
            self.rate.fill_(rate)
        else:
            for group in self.optimizer.param_groups:
                group["lr"] = rate

    def _after_block(self) -> None:
        task, progress, now = self.task, self.progress, time.monotonic()
        if self.ranks > 1:
            self.loss_sum = self.owner.trainer.strategy.reduce(self.loss_sum, reduce_op="sum")
            if not self.owner.trainer.is_global_zero:
                self.loss_sum.zero_()
                return
        if progress.finished or now - self.reported > REPORT_SECONDS:
            loss = self.loss_sum.item() / (progress.step - self.reported_step) / self.ranks
            self.loss_sum.zero_()
            self.reported, self.reported_step = now, progress.step
            if task.report:
                task.report(progress.step, loss)
        if task.keep and (progress.finished or now - self.saved > CHECKPOINT_SECONDS):
            state = {} if progress.finished else self.optimizer.state_dict()["state"]
            task.keep(checkpoint(self.job.network, replace(progress, optimizer=state)))
            self.saved = now
