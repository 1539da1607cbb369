"""Config files, dotted options and keyword arguments become a `Config`."""

import argparse
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from functools import reduce
from pathlib import Path
from typing import Any, NoReturn

from datamodules.disk import expanded

from ..errors import UserError
from .reading import Bare, read_file, read_text
from .schema import Config
from .values import HINTS, Values, flatten, takes_text_only

_PACKAGE = Path(__file__).parents[1]
# A wheel has the configs inside the package, a checkout beside it.
BUNDLED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

INCLUDE = "__include__"
MAX_FILES = 32
_DASHED = {key.replace("_", "-"): key for key in HINTS}

Setting = tuple[str, Any]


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


def make_config(files: Sequence[str], *overrides: Mapping[str, Any], data: object = None) -> Config:
    """Overrides, nested or dotted, win over files, and later ones over earlier.

    With `data`, files that choose no system or source of their own build on the photos config.
    """
    names = files or (["demo"] if data is None else [])
    settings = [setting for name in names for setting in _settings(find_config(name), [])]
    if data is not None:
        if not {"system", "source.model", "source.data"} & {key for _, (key, _) in settings}:
            settings[:0] = _settings(BUNDLED / "photos.yaml", [])
        overrides = (*overrides, {"target.data": data})
    values = Values()
    for path, (key, value) in settings:
        try:
            values.set(key, value)
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
    for override in overrides:
        for key, value in flatten(override):
            values.set(key, value)
    return values.config()


def parse_config(arguments: Sequence[str]) -> Config:
    """From the arguments of `cenas train`."""
    files, photos, overrides = [], [], []
    words = iter(arguments)
    for word in words:
        if word in ("-h", "--help"):
            _help().print_help()
            raise SystemExit(0)
        if not word.startswith("--"):
            photos.append(word)
            continue
        key, equals, text = word[2:].partition("=")
        if not equals and (text := next(words, "--")).startswith("--"):
            raise UserError(f"{word} needs a value, as in {word} VALUE")
        if key == "config":
            files.append(text)
        else:
            key = _DASHED.get(key, key)
            overrides.append({key: _option_value(key, text)})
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


def _option_value(key: str, text: str) -> Any:
    """Lists and mappings are YAML, which covers JSON and how W&B agents write them."""
    if text[:1] + text[-1:] in ("[]", "{}") and not takes_text_only(key):
        return read_text(text, f"--{key}")
    return Bare(text)


def _settings(path: Path, opened: list[Path]) -> Iterator[tuple[Path, Setting]]:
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
    settings = list(flatten(content))
    for key, times in Counter(key for key, _ in settings).items():
        if times > 1:
            raise UserError(f"{path}: {key} is given twice; keep one")
    yield from ((path, setting) for setting in settings)


def _help() -> Parser:
    from docstring_parser import parse_from_object

    parser = Parser(
        prog="cenas train",
        usage="cenas train [PHOTOS] [--config FILE] [--KEY VALUE]...",
        description=f"{Config.__doc__} With no arguments it runs a demo.",
        epilog="The defaults shown hold where the config does not set a key.",
    )
    parser.add_argument("PHOTOS", help="Short for --config photos --target.data PHOTOS.")
    parser.add_argument(
        "--config", metavar="FILE", help=f"A YAML file, or one of {', '.join(bundled_names())}."
    )
    defaults = Config()
    sections: dict[str, Any] = {"": Config}
    sections |= {f"{key}.": hint for key, hint in HINTS.items() if is_dataclass(hint)}
    for prefix, section in sections.items():
        group = parser.add_argument_group(prefix[:-1], section.__doc__) if prefix else parser
        for owner in section.__mro__[:-1]:
            for field in parse_from_object(owner).params:
                key = prefix + field.arg_name
                if key in HINTS and f"--{key}" not in parser._option_string_actions:
                    default = reduce(getattr, key.split("."), defaults)
                    shown = "" if default in (None, [], {}) else f" Default: {default}"
                    text = f"{field.description}{shown}".replace("%", "%%")
                    group.add_argument(f"--{key}", metavar="X", help=text)
    return parser
