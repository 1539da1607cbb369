"""A system that only searches: it has no network to train or deliver, and needs no torch."""

from collections.abc import Sequence
from typing import Any, ClassVar, Generic

from evolution.space import G, Record, Space

from ..config import Config


class Problem(Generic[G]):
    """A subclass's constructor reads any data, refuses mistakes, and sets `space`."""

    config_type: ClassVar[type[Config]] = Config
    """A subclass with the problem's own sections, if it has any."""

    space: Space[G]

    fingerprint: str = ""
    """Changes whenever the data does."""

    notes: Sequence[str] = ()
    """What the user must be told about the data."""

    def __init__(self, config: Config) -> None:
        self.config = config

    def figures(self, record: Record[G]) -> dict[str, Any]:
        """What result.json says of a genome that the search found."""
        return {"genome": str(record.genome), **record.metrics}
