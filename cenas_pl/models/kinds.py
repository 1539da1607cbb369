"""The names of networks in model.json. A name there never causes another package's import."""

import pkgutil
from collections.abc import Iterator
from typing import Any

from ..errors import UserError
from ..plugins import bundled_systems
from .base import Network

_SHARED = {
    "graph": f"{__package__}.graph:GraphNetwork",
    "grown": f"{__package__}.grown:GrownNetwork",
}


def kind_of(network_type: type[Network]) -> str:
    """A short name for a bundled network, and the import path of any other."""
    path = f"{network_type.__module__}:{network_type.__qualname__}"
    return next((kind for kind, known in _bundled().items() if known == path), path)


def network_type_of(kind: str) -> type[Network]:
    """Another package's network is found only if this process has imported it already."""
    if kind in _bundled():
        return pkgutil.resolve_name(_bundled()[kind])
    for known in _subclasses(Network):
        if kind_of(known) == kind:
            return known
    raise UserError(
        f"the model is of the unknown network {kind[:80]!r}; upgrade cenas-pl or, if it is from a "
        "package that you trust, import that before you call cenas_pl.load"
    )


def _bundled() -> dict[str, str]:
    declared = (system.networks.items() for system in bundled_systems().values())
    return _SHARED | {kind: path for items in declared for kind, path in items}


def _subclasses(parent: Any) -> Iterator[type[Network]]:
    for child in parent.__subclasses__():
        yield child
        yield from _subclasses(child)
