"""A training step replayed as one CUDA graph, since small networks are bound by launches."""

from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP_STEPS = 2


class GraphedStep:
    """Calls `step` a few times to settle it, then replays it. Call it on a stream of its own."""

    def __init__(self, step: Callable[[Tensor, Tensor], None]) -> None:
        self.step = step
        self.calls = 0
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self, x: Tensor, y: Tensor) -> None:
        self.calls += 1
        if self.calls <= WARM_UP_STEPS:
            self.step(x, y)
            return
        if self.calls == WARM_UP_STEPS + 1:
            self.x, self.y = x.clone(), y.clone()
            self.graph.capture_begin()
            try:
                self.step(self.x, self.y)
            finally:
                self.graph.capture_end()
        self.x.copy_(x)
        self.y.copy_(y)
        self.graph.replay()
