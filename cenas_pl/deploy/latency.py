"""Latency is measured on the exported model, and not inferred from MACs."""

import time
from collections.abc import Callable

import numpy as np

from ..models.base import ImageNetwork
from .onnx_writer import to_onnx
from .runtime import Session

TIMING_SECONDS = 0.04


def latency_ms(network: ImageNetwork) -> float:
    """Milliseconds for one image in ONNX Runtime, on one core of this machine."""
    return onnx_latency_ms(to_onnx(network))


def onnx_latency_ms(model: bytes) -> float:
    session = Session(model, threads=1)
    image = session.blank()
    return quartile_ms(lambda: session(image))


def quartile_ms(call: Callable[[], object]) -> float:
    """The lower quartile of a warm call's time, since other work on the machine only adds."""
    call()
    clock = [time.perf_counter()]
    while len(clock) <= 5 or clock[-1] - clock[0] < TIMING_SECONDS:
        call()
        clock.append(time.perf_counter())
    return 1000 * float(np.quantile(np.diff(clock), 0.25))
