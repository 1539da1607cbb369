"""Config files and dotted options become a `Config`."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import jsonargparse

from ..errors import UserError
from .schema import Config

_PACKAGE = Path(__file__).parents[1]
# A wheel has the configs inside the package, a checkout beside it.
BUNDLED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


class _Parser(jsonargparse.ArgumentParser):
    def error(self, message: str, *_: Any) -> NoReturn:
        raise UserError(" ".join(message.split()))


def bundled_names() -> list[str]:
    paths = [*BUNDLED.glob("*.yaml"), *BUNDLED.glob("paper/**/*.yaml")]
    return sorted(path.relative_to(BUNDLED).with_suffix("").as_posix() for path in paths)


def find_config(name: str) -> Path:
    for path in (Path(name).expanduser(), BUNDLED / f"{name}.yaml"):
        if path.is_file():
            return path
    raise UserError(f"no config file {name}; the bundled ones are {', '.join(bundled_names())}")


def parse_config(arguments: Sequence[str]) -> Config:
    """From the arguments of `cenas train`. Options win over files, and later files over earlier."""
    jsonargparse.set_parsing_settings(
        config_include_enabled=True, docstring_parse_attribute_docstrings=True
    )
    files = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    files.add_argument("--config", action="append", default=[])
    named, options = files.parse_known_args(arguments)
    default = "demo"
    if options and not options[0].startswith("-"):
        default, options = "photos", ["--target.data", *options]

    parser = _Parser(prog="cenas train", usage="cenas train [PHOTOS] [--config FILE] [--KEY VALUE]")
    parser.add_argument("--config", action="config", help="A YAML file or a bundled config's name.")
    parser.add_class_arguments(Config)
    paths = [f"--config={find_config(name)}" for name in named.config or [default]]
    values = parser.instantiate(parser.parse_args([*paths, *options]))
    del values["config"]
    return Config(**vars(values))
