"""Config files, dotted options and keyword arguments become a `Config`."""

import argparse
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from functools import cache, reduce
from operator import getitem
from pathlib import Path
from typing import Any, NoReturn

from datamodules.disk import expanded

from ..errors import UserError
from ..plugins import bundled_systems, config_type
from .merging import Settings, merged, system_of
from .reading import Bare, read_file, read_text
from .schema import Config
from .values import defaults, flatten, hints, known_hints, takes_text_only

_PACKAGE = Path(__file__).parents[1]
# A wheel has the configs inside the package, a checkout beside it.
BUNDLED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

INCLUDE = "__include__"
MAX_FILES = 32


class Parser(argparse.ArgumentParser):
    """Its complaints are one line."""

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see {self.prog} --help")


def bundled_names() -> list[str]:
    paths = [*BUNDLED.glob("*.yaml"), *BUNDLED.glob("paper/**/*.yaml")]
    return sorted(path.relative_to(BUNDLED).with_suffix("").as_posix() for path in paths)


def find_config(name: str, including: Path | None = None) -> Path:
    """A file, looked for beside the one `including` it, or else a bundled config."""
    beside = (including.parent if including else Path()) / expanded(name)
    for path in (beside, BUNDLED / name, BUNDLED / f"{name}.yaml"):
        # A user's photos.yaml may include the bundled photos.yaml.
        if os.path.isfile(path) and not (including and path.samefile(including)):  # noqa: PTH113
            return path
    raise UserError(f"no config file {name!r}; the bundled ones are {', '.join(bundled_names())}")


def make_config(files: Sequence[str], *overrides: Mapping[str, Any], data: object = None) -> Any:
    """The chosen system's `Config`. Overrides, nested or dotted, win over files, and later ones
    over earlier.

    With no files, a system starts from the bundled config of its name, and `cenas` from the demo.
    With `data`, files that choose no system or source of their own build on the photos config.
    """
    given = Settings([*overrides, {} if data is None else {"target.data": data}])
    stack = _stack(files)
    if (system := system_of([*stack, given])) != Config.system:
        stack = stack or _stack([system] * (system in bundled_names()))
    elif data is None:
        stack = stack or _stack(["demo"])
    elif not any(map(_chooses_source, stack)):
        stack = _stack([str(BUNDLED / "photos.yaml")]) + stack
    return merged([*stack, given])


def parse_config(arguments: Sequence[str]) -> Any:
    """The `Config` for the arguments of `cenas train`."""
    files, photos, options, helping = [], [], [], False
    words = iter(arguments)
    for word in words:
        if word in ("-h", "--help"):
            helping = True
            continue
        if not word.startswith("--"):
            photos.append(word)
            continue
        key, equals, text = word[2:].partition("=")
        if not equals and (text := next(words, "--")).startswith("--"):
            raise UserError(f"{word} needs a value, as in {word} VALUE")
        if key == "config":
            files.append(text)
        else:
            options.append((key, text))
    chosen = Settings([{key: text} for key, text in options])
    own = config_type(system_of([*_stack(files), chosen]))
    if helping:
        _help(own).print_help()
        raise SystemExit(0)
    known = known_hints(own)
    dashed = {key.replace("_", "-"): key for key in known}
    options = [(dashed.get(key, key), text) for key, text in options]
    overrides = [{key: _option_value(key, text, known)} for key, text in options]
    if len(photos) > 1:
        raise UserError(
            f"one data set is expected, not {photos[:3]}; "
            "quote a path with spaces, and write options as --KEY VALUE"
        )
    if photos and photos[0].endswith((".yaml", ".yml")):
        raise UserError(f"a config goes after --config, as in --config {photos[0]}")
    if photos and any("target.data" in override for override in overrides):
        raise UserError(f"both {photos[0]} and --target.data name the data; give one")
    return make_config(files, *overrides, data=photos[0] if photos else None)


def _option_value(key: str, text: str, known: Mapping[str, Any]) -> Any:
    """Lists and mappings are YAML, which covers JSON and how W&B agents write them."""
    if text[:1] + text[-1:] in ("[]", "{}") and not takes_text_only(known, key):
        return read_text(text, f"--{key}")
    return Bare(text)


def _stack(files: Sequence[str]) -> list[Settings]:
    return [settings for name in files for settings in _settings(find_config(name), [])]


def _chooses_source(settings: Settings) -> bool:
    try:
        keys = {key for each in settings.mappings for key, _ in flatten(each, known_hints())}
    except UserError:  # It is raised again, with the file's name, when the settings are merged.
        return False
    return bool(keys & {"system", "source.model", "source.data"})


def _settings(path: Path, opened: list[Path]) -> Iterator[Settings]:
    """What the file's includes set, and then what it does."""
    opened.append(path)
    if len(opened) > MAX_FILES:
        raise UserError(f"{path}: {INCLUDE} goes in a circle, or over {MAX_FILES} files")
    content = read_file(path)
    if content == "":
        raise UserError(f"{path} is empty; give it lines of `key: value`")
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold lines of `key: value`, with a space after the colon")
    names = content.pop(INCLUDE, [])
    for name in names if isinstance(names, list) else [names]:
        yield from _settings(find_config(str(name), path), opened)
    name = path.resolve().with_suffix("")
    yield Settings([content], path, any(name == BUNDLED.resolve() / n for n in bundled_names()))


def _help(own: type[Config]) -> Parser:
    """For the keys of all bundled systems, and of the chosen one."""
    from docstring_parser import parse_from_object

    documented = cache(parse_from_object)
    parser = Parser(
        prog="cenas train",
        usage="cenas train [PHOTOS] [--config FILE] [--KEY VALUE]...",
        description=f"{Config.__doc__} With no arguments it runs a demo.",
        epilog=f"The bundled systems are {', '.join(bundled_systems())}. "
        "The defaults shown hold where the config does not set a key.",
    )
    parser.add_argument("PHOTOS", help="Short for --config photos --target.data PHOTOS.")
    parser.add_argument(
        "--config", metavar="FILE", help=f"A YAML file, or one of {', '.join(bundled_names())}."
    )
    groups: dict[str, Any] = {"": parser}
    for each in (own, *(system.config_type for system in bundled_systems().values())):
        known, values = hints(each), defaults(each)
        sections: dict[str, Any] = {"": each}
        sections |= {f"{k}.": hint for k, hint in known.items() if is_dataclass(hint)}
        for prefix, section in sections.items():
            if prefix not in groups:
                groups[prefix] = parser.add_argument_group(prefix[:-1], section.__doc__)
            for field in (f for owner in section.__mro__[:-1] for f in documented(owner).params):
                key = prefix + field.arg_name
                if key in known and f"--{key}" not in parser._option_string_actions:
                    default = reduce(getitem, key.split("."), values)
                    shown = "" if default in (None, [], {}) else f" Default: {default}"
                    text = f"{field.description}{shown}".replace("%", "%%")
                    groups[prefix].add_argument(f"--{key}", metavar="X", help=text)
    return parser
