"""Evaluations and training jobs, spread over a Ray cluster whose workers come and go."""

import math
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import ray
from ray import ObjectRef
from ray.actor import ActorHandle
from ray.exceptions import RayError, RayTaskError

from datamodules.images.images import Images
from evolution.ledger import Evaluate
from evolution.space import Candidate, Evaluation, Space

from ..console import say
from ..errors import UserError
from ..training.devices import TrainerOptions
from ..training.task import Task
from .worker import Worker, pack

ATTEMPTS = 3
"""Work that has taken this many workers down with it is given up."""
CHUNKS_PER_WORKER = 4
PATIENCE_SECONDS = 600
"""How long to wait when the cluster has no worker free."""
RECOUNT_SECONDS = 2


@dataclass(eq=False)
class Request:
    """Work for one worker."""

    send: Callable[[Any], Any]
    """Starts it on a worker, and returns Ray's reference to its result or its stream of them."""
    receive: Callable[[Any], None]
    give_up: Callable[[], Sequence["Request"]]
    """Returns what to do instead."""


class Pool:
    """A worker for each GPU of the connected cluster, or for each CPU if it has none."""

    def __init__(self, trainer: TrainerOptions, limit: int | None = None) -> None:
        self.trainer, self.limit = trainer, limit
        # On a Mac, Ray counts Apple's GPU, which runs do not use by themselves.
        cuda = "GPU" in ray.cluster_resources() and sys.platform != "darwin"
        self.on_gpus = cuda and trainer.get("accelerator") != "cpu"
        self.idle: list[ActorHandle] = []
        self.busy: dict[Any, tuple[ActorHandle, Request | None]] = {}
        """By Ray's reference to the call. A worker with no request is still starting."""
        self.images: WeakKeyDictionary[Images, ObjectRef] = WeakKeyDictionary()
        self.counted_at, self.failed_starts = -math.inf, 0
        self._add_workers()
        if not len(self):
            raise UserError("the Ray cluster has no CPUs to work on; add a node that has")

    def __len__(self) -> int:
        return len(self.idle) + len(self.busy)

    def close(self) -> None:
        for worker in [*self.idle, *(worker for worker, _ in self.busy.values())]:
            ray.kill(worker)

    def evaluator(self, space: Space, metrics: Sequence[str]) -> Evaluate:
        """Stands in for `space.evaluate`. A candidate that is given up gets NaN `metrics`."""
        parcel, have_space = pack(space, self.images), set()

        def evaluate(candidates: Sequence[Candidate]) -> list[Evaluation]:
            failed = Evaluation(dict.fromkeys(("fitness", *metrics), math.nan))
            results = [failed] * len(candidates)

            def request(start: int, stop: int) -> Request:
                def send(worker: Any) -> ObjectRef:
                    first = worker not in have_space
                    have_space.add(worker)
                    return worker.evaluate.remote(candidates[start:stop], parcel if first else None)

                def receive(evaluations: list[Evaluation]) -> None:
                    results[start:stop] = evaluations

                def give_up() -> list[Request]:
                    return [request(i, i + 1) for i in range(start, stop) if stop - start > 1]

                return Request(send, receive, give_up)

            count = len(candidates)
            size = math.ceil(count / (CHUNKS_PER_WORKER * max(1, len(self))))
            self._run([request(start, min(start + size, count)) for start in range(0, count, size)])
            return results

        return evaluate

    def fit(self, tasks: Sequence[Task], seconds: float | None) -> None:
        """Train each task on one worker, and all within `seconds`."""
        began, unsent = time.monotonic(), set(tasks)

        def request(task: Task) -> Request:
            def send(worker: Any) -> Any:
                if seconds is not None:
                    waves = math.ceil(len(unsent | {task}) / max(1, self._started()))
                    left = max(0.0, began + seconds - time.monotonic())
                    task.job = replace(task.job, seconds=left / waves)
                unsent.discard(task)
                return worker.fit.remote(pack(task.portable(), self.images), self.trainer)

            def give_up() -> list[Request]:
                raise UserError(
                    f"{ATTEMPTS} Ray workers died while training one network; "
                    "give them more memory, and the same command carries on"
                )

            return Request(send, task.receive, give_up)

        self._run([request(task) for task in tasks])

    def _run(self, requests: Sequence[Request]) -> None:
        waiting, losses = deque(requests), Counter[Request]()
        last_worked = time.monotonic()
        while waiting or any(request for _, request in self.busy.values()):
            self._add_workers()
            while waiting and self.idle:
                request = waiting.popleft()
                call = request.send(self.idle[-1])
                self.busy[call] = self.idle.pop(), request
            if self._started():
                last_worked = time.monotonic()
            elif time.monotonic() - last_worked > PATIENCE_SECONDS:
                raise UserError("the Ray cluster has no worker free; the same command carries on")
            if not self.busy:
                time.sleep(RECOUNT_SECONDS)
                continue
            for call in ray.wait(list(self.busy), timeout=RECOUNT_SECONDS)[0]:
                if lost := self._collect(call):
                    losses[lost] += 1
                    waiting.extendleft([lost] if losses[lost] < ATTEMPTS else lost.give_up())

    def _collect(self, call: Any) -> Request | None:
        """Take what this call has to say. Returns its request if the worker was lost."""
        worker, request = self.busy[call]
        answer = call if isinstance(call, ObjectRef) else next(call, None)
        try:
            value = None if answer is None else ray.get(answer)
        except RayError as error:
            del self.busy[call]
            if request and isinstance(error, RayTaskError):
                self.idle.append(worker)
                raise error.cause from error
            ray.kill(worker)
            self._note_loss(request, error)
            return request
        if request and answer is not None:
            request.receive(value)
        if answer is None or answer is call:
            del self.busy[call]
            self.idle.append(worker)
            if not request:
                self.failed_starts = 0
        return None

    def _note_loss(self, request: Request | None, error: RayError) -> None:
        self.counted_at = -math.inf
        if request:
            say("a Ray worker was lost; its work goes to another")
            return
        self.failed_starts += 1
        if self.failed_starts >= ATTEMPTS * (len(self) + 1):
            cause = str(error).strip().splitlines()[-1]
            raise UserError(f"Ray workers cannot start ({cause}); install cenas-pl on every node")

    def _started(self) -> int:
        return len(self.idle) + sum(request is not None for _, request in self.busy.values())

    def _add_workers(self) -> None:
        """Replace lost workers, and take up nodes that have joined."""
        if time.monotonic() - self.counted_at < RECOUNT_SECONDS:
            return
        self.counted_at = time.monotonic()
        room = int(ray.cluster_resources().get("GPU" if self.on_gpus else "CPU", 0))
        needs = {"num_cpus": int(not self.on_gpus), "num_gpus": int(self.on_gpus)}
        for _ in range(min(room, self.limit or room) - len(self)):
            worker = Worker.options(**needs).remote()  # type: ignore[attr-defined]
            self.busy[worker.start.remote()] = worker, None
