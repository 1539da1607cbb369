"""The grid of a comparison: the keys that vary, and a choice of their values for each arm."""

import math
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

from ..errors import UserError
from .parser import Parser, parse_config

SEEDS = 5
MAX_RUNS = 100_000
FIXED = {"seed": "give --seeds", "out": "give one --out", "ray.address": "give one --ray.address"}


def parse_grid(arguments: Sequence[str]) -> tuple[Namespace, Callable[[Mapping[str, Any]], Any]]:
    """The options of `cenas compare`, and a function from a choice of values to its config."""
    parser = Parser(
        prog="cenas compare",
        usage="cenas compare [what train takes] [--vary KEY=A,B,C]... [--seeds N] [--out DIR]",
        description="Run every combination of the varied values with each seed, and write "
        "DIR/runs.csv and DIR/report.html. The same command again carries on.",
        epilog="For the keys and all other options, see cenas train --help.",
        allow_abbrev=False,
    )
    option = parser.add_argument
    option("--vary", metavar="KEY=A,B,C", action="append", help="A key, or config, and its values.")
    option(
        "--seeds", metavar="N", type=int, default=SEEDS, help=f"From --seed on. Default: {SEEDS}"
    )
    option("--jobs", metavar="N", type=int, help="Runs side by side. By default, by the cores.")
    grid, shared = parser.parse_known_args(arguments)
    grid.vary = read_vary(grid.vary or ())
    return grid, lambda choice: parse_config([*shared, *(f"--{k}={v}" for k, v in choice.items())])


def read_vary(options: Sequence[str]) -> dict[str, list[str]]:
    """From `KEY=A,B,C`. A comma within brackets or braces belongs to its value."""
    vary: dict[str, list[str]] = {}
    for option in options:
        key, equals, text = option.partition("=")
        if not (equals and (key := key.strip().removeprefix("--"))):
            raise UserError(f"--vary takes KEY=A,B,C, not {option!r}")
        if key in vary:
            raise UserError(f"--vary gives {key} twice; list its values once, between commas")
        values, depth = [""], 0
        for character in text:
            depth += (character in "[{") - (character in "]}")
            if character == "," and depth <= 0:
                values.append("")
            else:
                values[-1] += character
        vary[key] = [value.strip() for value in values]
        if not all(vary[key]):
            raise UserError(f"--vary {option} has an empty value; for none, write null")
    return vary


def choices(vary: Mapping[str, Sequence[Any]], seeds: int) -> list[dict[str, Any]]:
    """Every combination of the values, the last key changing fastest."""
    if seeds < 1:
        raise UserError(f"--seeds must be at least 1, not {seeds}")
    for key, values in vary.items():
        if key in FIXED:
            raise UserError(f"{key} cannot be varied; {FIXED[key]}")
        if isinstance(values, str) or not len(values):
            raise UserError(f"vary needs a list of values for {key}, not {values!r}")
        if len(set(map(str, values))) < len(values):
            raise UserError(f"a value of {key} is listed twice; keep one")
    if (runs := seeds * math.prod(map(len, vary.values()))) > MAX_RUNS:
        raise UserError(f"that is {runs:,} runs, and the limit is {MAX_RUNS:,}; vary less")
    return [dict(zip(vary, values, strict=True)) for values in product(*vary.values())]
