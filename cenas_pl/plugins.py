"""Finding systems and their networks by name. Nothing lists them: each package declares itself."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any

from .errors import UserError

_SYSTEMS = f"{__package__}.systems"


@dataclass(frozen=True)
class Declaration:
    """A bundled system's `DECLARATION`. Classes that need torch are given by their import paths."""

    config_type: type
    system: str
    networks: Mapping[str, str] = field(default_factory=dict)
    """By the names that model.json gives them."""


@cache
def bundled_systems() -> dict[str, Declaration]:
    """It imports no torch."""
    folders = pkgutil.iter_modules(import_module(_SYSTEMS).__path__)
    names = [folder.name for folder in folders if folder.ispkg]
    return {name: import_module(f"{_SYSTEMS}.{name}").DECLARATION for name in names}


def config_type(system: str) -> Any:
    """The subclass of `Config` that holds a system's keys."""
    if system in bundled_systems():
        return bundled_systems()[system].config_type
    return system_type(system).config_type


def system_type(name: str) -> Any:
    """A bundled system by its name, or any other by the import path of its class."""
    if name in bundled_systems():
        return pkgutil.resolve_name(bundled_systems()[name].system)
    if "." not in name and ":" not in name:
        raise UserError(
            f"unknown system {name!r}; choose from {', '.join(bundled_systems())}, "
            "or give package.module.Class"
        )
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"cannot import the system {name} ({error}); check the name and PYTHONPATH"
        ) from error
    if not (isinstance(found, type) and hasattr(found, "config_type")):
        raise UserError(f"{name} is no system; derive it from {_SYSTEMS}.base.System")
    return found
