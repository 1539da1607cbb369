"""Range checks for config sections."""

import math

from ..errors import UserError


def within(section: object, low: float, high: float, *names: str) -> None:
    """Refuse any of the named fields that is set and lies outside `low..high`."""
    for name in names:
        value = getattr(section, name)
        if value is not None and not (math.isfinite(value) and low <= value <= high):
            limits = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
            key = getattr(section, "KEY", type(section).__name__.lower())
            raise UserError(f"{key}.{name} must be {limits}: {value}")


def at_least(section: object, low: float, *names: str) -> None:
    within(section, low, math.inf, *names)
