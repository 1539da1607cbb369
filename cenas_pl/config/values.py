"""Dotted keys and loosely written values, laid over the defaults and checked by their types."""

import difflib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import MISSING, asdict, fields, is_dataclass
from decimal import Decimal
from functools import cache, partial
from os import PathLike, fspath
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import msgspec

from ..errors import UserError
from ..plugins import bundled_systems
from .reading import Bare
from .schema import Config

_NULLS = ("", "~", "null", "Null", "NULL", "None")
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_POWERS = {"k": 1, "K": 1, "M": 2, "G": 3}
_KINDS = {
    int: "a whole number",
    float: "a number such as 0.5 or 5e6",
    bool: "true or false",
    str: "text",
}


Hints = Mapping[str, Any]
"""Every dotted key with its type, sections included."""


@cache
def hints(section: Any, prefix: str = "") -> Hints:
    found, types = {}, get_type_hints(section)
    for name in (each.name for each in fields(section)):
        found[prefix + name] = types[name]
        if is_dataclass(types[name]):
            found |= hints(types[name], f"{prefix}{name}.")
    return found


def known_hints(own: Any = Config) -> Hints:
    """Those of all bundled systems, and of one more config class."""
    types = [*(system.config_type for system in bundled_systems().values()), own]
    return {key: hint for each in types for key, hint in hints(each).items()}


def defaults(config_type: Any) -> dict[str, Any]:
    """As nested plain data, before a config adapts any keys to one another."""
    values = {
        each.name: each.default_factory() if each.default is MISSING else each.default  # type: ignore[operator]
        for each in fields(config_type)
    }
    return {name: asdict(v) if is_dataclass(v) else v for name, v in values.items()}  # type: ignore[arg-type]


def flatten(values: Mapping[str, Any], known: Hints, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Sections, and `trainer`, are merged key by key. Any other value replaces the one before."""
    for name, value in values.items():
        key = f"{prefix}{name}"
        if not (is_dataclass(known.get(key)) or key == "trainer"):
            yield key, value
        elif isinstance(value, Mapping):
            yield from flatten(value, known, f"{key}.")
        elif not _is_null(value):
            example = next((k for k in known if k.startswith(f"{key}.")), f"{key}.devices")
            raise UserError(f"{key} is a section, not {_shown(value)}; set a key such as {example}")


class Values:
    """The defaults of a config class, and what has been set over them."""

    def __init__(self, config_type: Any) -> None:
        self.config_type, self.hints = config_type, hints(config_type)
        self.tree = defaults(config_type)

    def get(self, key: str) -> Any:
        found = _locate(self.hints, key)
        value: Any = self.tree
        for name in found[0] if found else ():
            value = value.get(name)
        return value

    def set(self, key: str, value: Any) -> None:
        if not (found := _locate(self.hints, key)):
            raise _unknown(self.hints, key)
        path, hint = found
        section = self.tree
        for name in path[:-1]:
            section = section[name]
        try:
            section[path[-1]] = msgspec.convert(_typed(value, hint), hint)
            msgspec.json.encode(section[path[-1]])  # A config is hashed and saved as Unicode text.
        except (msgspec.ValidationError, UnicodeError, TypeError):
            raise UserError(f"{key} must be {described(hint)}, not {_shown(value)}") from None

    def config(self) -> Config:
        try:
            return msgspec.convert(self.tree, self.config_type)
        except msgspec.ValidationError as error:
            raise UserError(str(error.__cause__ or error)) from None


def described(hint: Any) -> str:
    if get_origin(hint) is Literal:
        return " or ".join(map(str, get_args(hint)))
    if len(options := _options(hint)) > 1:
        return " or ".join(map(described, options))
    if get_origin(hint) in (list, tuple):
        return f"a [list], each item {described(get_args(hint)[0])}"
    if get_origin(hint) is dict:
        return f"a {{name: value}} mapping, each value {described(get_args(hint)[1])}"
    return "null" if hint is NoneType else _KINDS.get(hint, "plain data")


def takes_text_only(known: Hints, key: str) -> bool:
    return key in known and set(_options(known[key])) <= {str, NoneType}


def has_key(known: Hints, key: str) -> bool:
    return _locate(known, key) is not None


def _locate(known: Hints, key: str) -> tuple[list[str], Any] | None:
    """The way to a key's value, and its type. Below a mapping, the rest of the key is one name."""
    if key in known:
        return key.split("."), known[key]
    for start, hint in known.items():
        if get_origin(hint) is dict and key.startswith(f"{start}."):
            return [*start.split("."), key.removeprefix(f"{start}.")], get_args(hint)[1]
    return None


def _unknown(known: Hints, key: str) -> UserError:
    if key == "config":
        return UserError("unknown key config; a file builds on another with __include__: NAME")
    name = key.rpartition(".")[2].replace("-", "_")
    # Several sections have epochs, but it is fine-tuning that all systems share.
    namesakes = [k for k in known if k.endswith(f".{name}")]
    namesakes = [k for k in namesakes if k.startswith("finetune.")] or namesakes
    close = partial(difflib.get_close_matches, key, known, 1)
    near = close(0.9) or namesakes or close(0.65)
    fix = f"did you mean {' or '.join(near)}?" if near else "see cenas train --help"
    return UserError(f"unknown key {key[:80]!r}; {fix}")


def _typed(value: Any, hint: Any) -> Any:
    """The value as `hint` would have it, where that is clear. Checking comes after."""
    options = _options(hint)
    containers = {get_origin(option): get_args(option) for option in options}
    items = (containers.get(list) or containers.get(tuple) or (Any,))[0]
    if isinstance(value, Mapping):
        return {k: _typed(v, containers.get(dict, (Any, Any))[1]) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_typed(item, items) for item in value]
    if _is_null(value) and (hint is Any or NoneType in options):
        return None
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, str):
        if str in options or Literal in containers or (hint is Any and type(value) is str):
            return str(value)
        if items is not Any:
            return [_typed(value, items)]
        if hint is not Any and (size := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([kKMG])(i?)B?", value)):
            number, prefix, binary = size.groups()
            value = str(Decimal(number) * (1024 if binary else 1000) ** _POWERS[prefix])
        value = _scalar(value)
    if type(value).__module__ == "numpy":
        return _typed(value.tolist(), hint)
    whole = isinstance(value, float) and value.is_integer()
    return int(value) if whole and int in options else value


def _scalar(text: str) -> Any:
    if text.lower() in _TRUTHS:
        return _TRUTHS[text.lower()]
    with suppress(ValueError):
        return int(text) if re.fullmatch(r"[-+]?[\d_]+", text) else float(text)
    return str(text)


def _options(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _is_null(value: Any) -> bool:
    return value is None or (isinstance(value, Bare) and value in _NULLS)


def _shown(value: Any) -> str:
    return repr(value)[:80]
