"""Benchmarks made of separate runs, each kept on disk, so that processes can share the work."""

import argparse
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cenas_pl.config import Config
from cenas_pl.files import write_json
from cenas_pl.training.devices import device_of

NAMED_SETS = "holds NAME.npz for named sets"


def arguments(
    description: str | None,
    out: str,
    arms: Sequence[str],
    data: str,
) -> argparse.ArgumentParser:
    epilog = "Other options are config keys, as for `cenas train`."
    parser = argparse.ArgumentParser(description=description, epilog=epilog, allow_abbrev=False)
    parser.add_argument("data_dir", help=data)
    parser.add_argument("--results", type=Path, default=Path("runs", out))
    parser.add_argument("--arms", nargs="+", choices=arms, default=arms)
    return parser


def kept(path: Path, measure: Callable[[], Any]) -> Any:
    if not path.exists():
        write_json(path, measure())
    return json.loads(path.read_bytes())


def clock_for(config: Config) -> Callable[[], float]:
    """CPU time where the CPU does the work, since other processes leave that alone."""
    return time.process_time if device_of(config.trainer).type == "cpu" else time.perf_counter
