"""Leaving the caller's process as it was found."""

import ctypes
import logging
import os
import platform
import random
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_GLIBC = platform.libc_ver()[0] == "glibc"
_tuning = threading.Lock()


@contextmanager
def restoring_globals() -> Iterator[None]:
    """Put back random generators, warning filters, logging levels and the environment."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        stack.callback(_restore_environment, dict(os.environ))
        for logger in [logging.root, *logging.root.manager.loggerDict.values()]:
            if isinstance(logger, logging.Logger):
                stack.callback(_restore_level, logger, logger.level)
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.enter_context(_restoring_torch())
        yield


@contextmanager
def tuned_malloc() -> Iterator[None]:
    """Keep glibc from returning a step's activations to the kernel, only to fault them in again.

    Its thresholds cannot be read, so they end at the values that it picks by itself once a large
    array has been freed. Settings in the environment are left alone.
    """
    chosen = any(name.startswith("MALLOC_") and "THRESHOLD" in name for name in os.environ)
    chosen |= "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if chosen or not _GLIBC or not _tuning.acquire(blocking=False):
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    try:
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
        yield
    finally:
        mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
        _tuning.release()


def _restore_environment(before: dict[str, str]) -> None:
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update({k: v for k, v in before.items() if os.environ.get(k) != v})


def _restore_level(logger: logging.Logger, level: int) -> None:
    if logger.level != level:
        logger.setLevel(level)


@contextmanager
def _restoring_torch() -> Iterator[None]:
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            if torch.cuda.is_initialized():
                stack.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
            else:
                stack.callback(torch.cuda.manual_seed_all, torch.initial_seed())
            if torch.backends.mps.is_available():
                stack.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
            stack.callback(
                setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark
            )
        else:  # The caller would have found it seeded at random.
            stack.callback(lambda: "torch" in sys.modules and sys.modules["torch"].seed())
        stack.callback(
            _restore_determinism,
            bool(torch and torch.are_deterministic_algorithms_enabled()),
            bool(torch and torch.is_deterministic_algorithms_warn_only_enabled()),
        )
        yield


def _restore_determinism(enabled: bool, warn_only: bool) -> None:
    if (torch := sys.modules.get("torch")) and (
        enabled or torch.are_deterministic_algorithms_enabled()
    ):
        torch.use_deterministic_algorithms(enabled, warn_only=warn_only)
