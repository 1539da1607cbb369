"""The `cenas` command. Each job imports what it needs, so that the light ones start at once."""

import signal
import sys
import time
from collections.abc import Sequence

from datamodules import DataError
from evolution.space import SearchError

from .errors import UserError


def train(arguments: Sequence[str]) -> None:
    began = time.monotonic()
    from .config.parser import parse_config

    config = parse_config(arguments)
    from .pipeline import run_pipeline

    print(run_pipeline(config, began))


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    # Lightning would turn SIGTERM into exit status 0.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        train(arguments[1:])
    except (UserError, DataError, SearchError, OSError) as error:
        print(f"cenas: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
