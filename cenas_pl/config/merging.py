"""Settings from files, options and keywords are laid over one another to make a config."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..plugins import bundled_systems, config_type
from .schema import Config, NoEffect
from .values import Values, flatten, has_key, hints, known_hints

EXPLICIT = "explicit"


@dataclass(frozen=True)
class Settings:
    """One file's, or all the options and keywords."""

    mappings: Sequence[Mapping[str, Any]]
    """Nested or dotted."""
    path: Path | None = None
    bundled: bool = False

    @property
    def system(self) -> str | None:
        return next((str(m["system"]) for m in reversed(self.mappings) if "system" in m), None)

    @property
    def lists_every_key(self) -> bool:
        """As the config.yaml of release 0.1 does, with the sections of all its systems."""
        owners = [{*hints(s.config_type)} - {*hints(Config)} for s in bundled_systems().values()]
        return sum(any(own & m.keys() for m in self.mappings) for own in owners) > 2


def system_of(stack: Sequence[Settings]) -> str:
    return next((each.system for each in reversed(stack) if each.system), Config.system)


def merged(stack: Sequence[Settings]) -> Any:
    """Later settings win. One of the user's that would have no effect is refused.

    It is merely dropped if it only switches something off, or if a later file or option is what
    took its effect away.
    """
    system = system_of(stack)
    values, known = Values(config_type(system)), known_hints(config_type(system))
    places: dict[str, int] = {}
    explicit, checked, foreign = set[str](), set[str](), {}
    for place, settings in enumerate(stack):
        with _naming(settings.path):
            items = [item for mapping in settings.mappings for item in flatten(mapping, known)]
            _refuse_repeats(items if settings.path else [])
            for key, value in items:
                if not has_key(values.hints, key) and (owners := _owners(key)):
                    foreign[key] = NoEffect("system", f"it belongs to the system {owners}")
                else:
                    values.set(key, value)
        keys = {key for key, _ in items}
        places |= dict.fromkeys(keys, place)
        own = set() if settings.bundled else keys
        if EXPLICIT in keys:  # A run's config.yaml says which of its keys were the user's.
            own = {*values.tree[EXPLICIT], *(() if settings.path else keys)}
        explicit = (explicit - keys) | own
        checked = (checked - keys) | (set() if settings.lists_every_key else own & keys)

    config = values.config()
    for key in sorted(checked):
        cause = foreign.get(key) or (config.no_effect(key) if values.get(key) else None)
        if cause and places[key] >= places.get(cause.switch, 0):
            with _naming(stack[places[key]].path):
                raise UserError(f"{key} has no effect, since {cause.reason}; leave it out")
    used = (key for key in explicit - {*foreign, EXPLICIT} if not config.no_effect(key))
    config.explicit = sorted(used)
    return config


def _owners(key: str) -> str:
    systems = bundled_systems().items()
    return " or ".join(name for name, s in systems if has_key(hints(s.config_type), key))


def _refuse_repeats(items: Sequence[tuple[str, Any]]) -> None:
    for key, times in Counter(key for key, _ in items).items():
        if times > 1:
            raise UserError(f"{key} is given twice; keep one")


@contextmanager
def _naming(path: Path | None) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{path}: {error}" if path else str(error)) from None
