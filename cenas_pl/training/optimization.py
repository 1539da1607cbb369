"""The optimiser steps of one job, with their schedule, loss reports and checkpoints."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer, RMSprop

from .checkpoints import checkpoint, trained
from .devices import autocast
from .graphs import GraphedStep
from .muon import Muon
from .task import Task

WARM_UP = 0.1
CHECKPOINT_SECONDS = 15.0
REPORT_SECONDS = 0.5


Batch = tuple[Tensor, Tensor]


class Optimization:
    """Trains one task's network: take each of `batches`, and pass it to `step`.

    `own_precision` is false where Lightning handles the precision, at the user's request.
    `hooked` is true where callbacks must see each backward pass and optimiser step.
    """

    def __init__(
        self, owner: LightningModule, task: Task, own_precision: bool, hooked: bool
    ) -> None:
        job = task.job
        self.owner, self.task, self.job, self.progress = owner, task, job, task.progress
        self.device, self.ranks, self.span = owner.device, owner.trainer.world_size, job.step_range
        self.direct = own_precision and not hooked
        on_one_gpu = self.device.type == "cuda" and self.ranks == 1
        self.graphed = self.direct and job.capturable and on_one_gpu
        self.stream = torch.cuda.Stream(self.device) if self.graphed else None
        # A graph reads the rate from the device, where it can change between replays.
        self.rate = torch.zeros((), device=self.device)
        self.loss_sum = torch.zeros((), device=self.device)
        self.loss = self.loss_sum
        self.optimizer = self._optimizer()
        self.precision = (
            autocast(self.device, job.network, job.recipe.bf16) if own_precision else nullcontext()
        )
        self.graph: Callable[[Tensor, Tensor], None] | None = None
        if self.graphed:
            self.graph = GraphedStep(self._update)
        self.first_step = self.reported_step = self.progress.step
        self.began = self.saved = self.reported = time.monotonic()
        self.batches = self._batches()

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
        if recipe.optimizer == "rmsprop":
            optimizer = RMSprop(groups, rate, 0.9, 1e-7, capturable=graphed, foreach=True)
        else:
            adamw = AdamW(groups, rate, (0.9, 0.99), fused=True, capturable=graphed)
            optimizer = Muon(adamw) if recipe.optimizer == "muon" else adamw
        for index, state in self.progress.optimizer.items():
            parameter = parameters[index]
            # Fused kernels need the state laid out in memory as its parameter is.
            optimizer.state[parameter] = {
                name: torch.empty_like(parameter).copy_(saved)
                if saved.ndim
                else saved.to(self.device, copy=True)
                for name, saved in state.items()
            }
        return optimizer

    def on_stream(self) -> AbstractContextManager[Any]:
        return torch.cuda.stream(self.stream) if self.stream else nullcontext()

    def step(self, batch: Batch) -> None:
        (self.graph or self._update)(*batch)
        self.progress.step += 1
        if self.out_of_time or self.progress.step == self.span.stop:
            self.finish()

    def finish(self) -> None:
        self.progress.finished = True
        unfinished_schedule = self.span.stop < self.job.steps
        state = self.optimizer.state_dict()["state"] if unfinished_schedule else {}
        self.progress.optimizer = {
            index: {name: tensor.cpu() for name, tensor in tensors.items()}
            for index, tensors in state.items()
        }
        self._report_and_save()

    def release(self) -> None:
        """Free the device's memory now, where reference cycles would hold it until a collection."""
        self.graph, self.batches, self.loss = None, iter(()), self.loss_sum
        self.optimizer.state.clear()

    def _batches(self) -> Iterator[Batch]:
        """Each batch that is left, with the learning rate set for it."""
        job, progress, span = self.job, self.progress, self.span
        self.began = self.saved = self.reported = time.monotonic()
        total, job = job.steps, replace(job, examples=job.examples.to(self.device))
        start, stop = span.start / total, span.stop / total
        for block in job.blocks(progress.step, self.owner.trainer.global_rank, self.ranks):
            for batch in zip(*block, strict=True):
                taken = progress.step + 1 - span.start
                hurried = min(self._time_used(), start + (stop - start) * taken / job.least_steps)
                done = max((progress.step + 0.5) / total, hurried)
                self.out_of_time = done >= stop
                self._set_rate(min(done, stop))
                yield batch
            self._report_and_save()

    def _update(self, x: Tensor, y: Tensor) -> None:
        network, recipe = self.job.network, self.job.recipe
        self.optimizer.zero_grad()
        with self.precision:
            loss = self.job.loss(network(x), y, recipe)
        if self.ranks > 1:  # DDP takes a plain mean, but shards can differ in size.
            loss = loss * (len(x) * self.ranks / self.job.batch_size)
        self.owner.manual_backward(loss)
        if recipe.max_gradient_norm is not None:
            # Under 16-mixed the gradients are still scaled up, so the limit must be too.
            scaler = getattr(self.owner.trainer.precision_plugin, "scaler", None)
            scale = scaler.get_scale() if scaler else 1.0
            nn.utils.clip_grad_norm_(network.parameters(), scale * recipe.max_gradient_norm)
        (self.optimizer if self.direct else self.owner.optimizers()).step()  # type: ignore[union-attr]
        self.loss = loss.detach()
        self.loss_sum += self.loss

    def _time_used(self) -> float:
        """How far along the schedule the clock says that we should be. Ranks must agree on it."""
        if self.job.seconds is None:
            return 0.0
        before, stop = self.first_step / self.job.steps, self.span.stop / self.job.steps
        used = (time.monotonic() - self.began) / max(self.job.seconds, 1e-3)
        return self.owner.trainer.strategy.broadcast(before + (stop - before) * used)

    def _set_rate(self, done: float) -> None:
        rate = self.job.recipe.learning_rate
        if self.job.recipe.schedule == "linear":
            rate *= max(0.0, min(done / WARM_UP, (1 - done) / (1 - WARM_UP)))
        if self.graphed:
            self.rate.fill_(rate)
        else:
            for group in self.optimizer.param_groups:
                group["lr"] = rate

    def _report_and_save(self) -> None:
        task, progress, now = self.task, self.progress, time.monotonic()
        if self.ranks > 1:
            self.loss_sum = self.owner.trainer.strategy.reduce(self.loss_sum, reduce_op="sum")
            if not self.owner.trainer.is_global_zero:
                self.loss_sum.zero_()
                return
        due = progress.finished or now - self.reported > REPORT_SECONDS
        if due and progress.step > self.reported_step:
            loss = self.loss_sum.item() / (progress.step - self.reported_step) / self.ranks
            self.loss_sum.zero_()
            self.reported, self.reported_step = now, progress.step
            if task.report:
                task.report(progress.step, loss)
        if task.keep and (progress.finished or now - self.saved > CHECKPOINT_SECONDS):
            state = (
                progress.optimizer if progress.finished else self.optimizer.state_dict()["state"]
            )
            task.keep(checkpoint(self.job.network, replace(progress, optimizer=state)))
            self.saved = now
