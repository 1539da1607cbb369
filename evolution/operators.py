"""Named operators with their rates, which may follow their success."""

from collections.abc import Callable, Mapping
from random import Random
from typing import Any

DECAY = 0.95
"""What is left of an operator's past results after each new one."""
FIXED_SHARE = 0.25
"""The share of draws that keeps to the configured rates, so that no operator dies out."""


class Operators:
    """Draws operators by their configured rates, times their recent success if adaptive."""

    def __init__(
        self, table: Mapping[str, tuple[Callable[..., Any], float]], adaptive: bool
    ) -> None:
        self.adaptive = adaptive
        self._table = dict(table)
        self._wins = dict.fromkeys(table, 0.0)
        self._tries = dict.fromkeys(table, 0.0)
        self.rates = {name: rate for name, (_, rate) in table.items()}

    def __bool__(self) -> bool:
        return bool(self._table)

    def draw(self, rng: Random) -> tuple[str, Callable[..., Any]]:
        (name,) = rng.choices(list(self.rates), list(self.rates.values()))
        return name, self._table[name][0]

    def credit(self, name: str, success: bool) -> None:
        """Note whether a child of this operator beat its parents."""
        if not self.adaptive or name not in self._table:
            return
        self._wins[name] = DECAY * self._wins[name] + success
        self._tries[name] = DECAY * self._tries[name] + 1
        success_rates = {
            each: (self._wins[each] + 0.5) / (self._tries[each] + 2) for each in self._table
        }
        mean = sum(success_rates.values()) / len(success_rates)
        for each, (_, rate) in self._table.items():
            self.rates[each] = rate * (FIXED_SHARE + (1 - FIXED_SHARE) * success_rates[each] / mean)
