"""Starting a run's workers and loggers, and ending it cleanly when it is cut short."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from datamodules.disk import NO_ROOM, READ_ONLY, naming_path

from ..config import Config
from ..console import say
from ..errors import UserError
from ..guest import tuned_malloc
from ..parallel.cluster import connected, require_ray
from ..parallel.ranks import Ranks
from ..running.folder import finished, tidy
from ..running.run import Run
from ..running.state import RunState
from ..running.tracking import Tracker, wandb_project
from ..systems.base import System
from ..training.callbacks import build_callbacks, build_loggers, observers, observing
from ..training.devices import count_ranks, named_devices

STEADY_STATE = ("aging", "surrogate")
"""Algorithms that propose only `search.batch` children at a time."""


def check_trainer(config: Config) -> None:
    """Refuse settings of the trainer, Ray and W&B that cannot work."""
    elsewhere = count_ranks(config.trainer) > 1 or config.ray.address
    build_callbacks(config.trainer.get("callbacks"))
    build_loggers(config.trainer.get("logger"))
    wandb_project(config)
    if elsewhere and observers.get().callbacks:
        raise UserError(
            "with ray.address or several trainer.devices, other processes train and cannot call "
            "your callbacks; give their class_path in trainer.callbacks, and each builds its own"
        )
    if config.ray.address:
        require_ray()
        if named_devices(config.trainer):
            raise UserError("with ray.address, trainer.devices must be a count, not a list")


@contextmanager
def start_run(system: System, folder: Path, began: float) -> Iterator[Run]:
    """The run in `folder`, with its timers, workers, callbacks and loggers, which end with it."""
    config, given = system.config, observers.get()
    callbacks = [*build_callbacks(config.trainer.get("callbacks")), *(given.callbacks or ())]
    loggers = given.loggers
    if loggers is None:
        loggers = build_loggers(config.trainer.get("logger"))
    with ExitStack() as stack:
        stack.enter_context(naming_path(folder))
        stack.enter_context(tuned_malloc())
        stack.callback(tidy, folder)
        state = stack.enter_context(closing(RunState(folder)))
        began = state.start("run", began)
        ranks, pool = None, None
        if config.ray.address:
            stack.enter_context(connected(config.ray.address))
            from ..parallel.pool import Pool

            pool = stack.enter_context(closing(Pool(config.trainer)))
            if len(pool) > config.search.batch and config.search.algorithm in STEADY_STATE:
                say(f"the search needs --search.batch {len(pool)} to keep all Ray workers busy")
        if (count := count_ranks(config.trainer)) > 1:
            ranks = stack.enter_context(closing(Ranks(config.trainer, count)))
        tracker = Tracker(config, folder, state.saved.id, loggers)
        stack.callback(lambda: tracker.close(failed=not finished(folder)))
        stack.enter_context(
            observing(callbacks=callbacks, loggers=tracker.loggers, log=tracker.log)
        )
        tested = system.test_examples * (config.finetune.keep + config.finetune.baseline)
        yield Run(config, folder, tracker, state, began, ranks, pool, tested)


@contextmanager
def interruptible() -> Iterator[None]:
    """End with KeyboardInterrupt on Ctrl-C, status 143 on SIGTERM, and one line on a disk error.

    Lightning would turn Ctrl-C into an exit, and SIGTERM into success or into nothing at all.
    """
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
        if error.errno not in (*NO_ROOM, *READ_ONLY):
            raise
        path = Path(error.filename or ".")
        path = path.parent if path.name.startswith(".") and not path.is_dir() else path
        where = f"{path}: " if error.filename else ""
        fix = "make room" if error.errno in NO_ROOM else "make it accessible"
        raise UserError(
            f"{where}{error.strerror}; {fix}, and the same command carries on"
        ) from error
    finally:
        if unhandled:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
