"""DEAP draws from Python's and numpy's global generators. A search keeps its own states of them."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def derive(seed: int, purpose: object) -> int:
    """A seed of 31 bits for one purpose within a run."""
    return random.Random(f"{seed}/{purpose}").getrandbits(31)


class GlobalRandomness:
    """Holds whichever states are not in use: the search's, or everybody else's."""

    def __init__(self, seed: int) -> None:
        self._python = random.Random(seed).getstate()
        self._numpy: Any = np.random.RandomState(seed).get_state()

    @contextmanager
    def swapped(self) -> Iterator[None]:
        """Enter the search's states or, from within them, step out to the caller's."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        python, numpy = random.getstate(), np.random.get_state(legacy=False)
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        self._python, self._numpy = python, numpy
