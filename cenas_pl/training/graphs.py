"""A training step replayed as one CUDA graph, since small networks are bound by launches."""

from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP_STEPS = 2


class GraphedStep:
    """Calls `step` a few times to settle its allocations, and replays it from then on."""

    def __init__(self, step: Callable[[Tensor, Tensor], None]) -> None:
        self.step = step
        self.calls = 0
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self, x: Tensor, y: Tensor) -> None:
        self.calls += 1
        if self.calls <= WARM_UP_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.step(x, y)
            torch.cuda.current_stream().wait_stream(self.stream)
            return
        if self.calls == WARM_UP_STEPS + 1:
            self.x, self.y = x.clone(), y.clone()
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.step(self.x, self.y)
        self.x.copy_(x)
        self.y.copy_(y)
        self.graph.replay()
