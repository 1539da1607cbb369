"""One sitting of a run: what it starts, and how it ends when it is cut short."""

import errno
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from ..config import Config
from ..console import say
from ..errors import UserError
from ..parallel.cluster import connected, require_ray
from ..parallel.ranks import Ranks
from ..running.folder import finished, tidy
from ..running.run import Run
from ..running.state import Diary
from ..running.tracking import Tracker
from ..systems.base import System
from ..training.devices import count_ranks, named_devices

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
STEADY_STATE = ("aging", "surrogate")
"""Algorithms that propose only `search.batch` children at a time."""


def check_devices(config: Config) -> None:
    count_ranks(config.trainer)
    if config.ray.address:
        require_ray()
        if named_devices(config.trainer):
            raise UserError("with ray.address, trainer.devices must be a count, not a list")


@contextmanager
def started(system: System, folder: Path, began: float) -> Iterator[Run]:
    config = system.config
    with ExitStack() as stack:
        stack.callback(tidy, folder)
        diary = stack.enter_context(closing(Diary(folder)))
        began = diary.start("run", began)
        ranks, pool = None, None
        if config.ray.address:
            stack.enter_context(connected(config.ray.address))
            from ..parallel.pool import Pool

            pool = stack.enter_context(closing(Pool(config.trainer)))
            if len(pool) > config.search.batch and config.search.algorithm in STEADY_STATE:
                say(f"the search needs --search.batch {len(pool)} to keep all Ray workers busy")
        if (count := count_ranks(config.trainer)) > 1:
            ranks = stack.enter_context(closing(Ranks(config.trainer, count)))
        tracker = Tracker(config, folder, diary.entries.id)
        stack.callback(lambda: tracker.close(failed=not finished(folder)))
        tested = system.test_examples * (config.finetune.keep + config.finetune.baseline)
        yield Run(config, folder, tracker, diary, began, ranks, pool, tested)


@contextmanager
def interruptible() -> Iterator[None]:
    """Lightning turns Ctrl-C into an exit, and SIGTERM into success or into nothing at all."""
    in_main = threading.current_thread() is threading.main_thread()
    if unhandled := in_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise SystemExit(stop.code or 128 + signal.SIGTERM) from None
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise UserError(f"{error}; make room, and the same command carries on") from error
    finally:
        if unhandled:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
