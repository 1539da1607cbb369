"""Fitting a network of any kind to a budget."""

from bisect import bisect_left
from collections.abc import Callable, Mapping

Cost = Mapping[str, float]


def within(limits: Cost, cost: Cost) -> bool:
    return all(cost[name] <= limit for name, limit in limits.items())


def widest(widths: range, cost: Callable[[int], Cost], limits: Cost) -> int | None:
    """The last width whose cost is within the limits, if any is. Costs must grow with width."""
    if widths and within(limits, cost(widths[-1])):
        return widths[-1]
    fitting = bisect_left(widths[:-1], True, key=lambda width: not within(limits, cost(width)))
    return widths[fitting - 1] if fitting else None
