"""A user's Lightning callbacks and loggers: building them, checking them and attaching them."""

import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

from lightning.pytorch import Callback, callbacks, loggers
from lightning.pytorch.loggers import Logger

from ..errors import UserError

Log = Callable[[str, int, Mapping[str, float]], None]
"""Takes a stage's name, a step and its metrics."""

STOCK_CALLBACKS = ("Callback", "LambdaCallback", "LearningRateMonitor")
"""Lightning's others expect one network and a validation loop, or change how a network trains."""
ALTERNATIVES = {
    "EarlyStopping": "a run trains many networks, each to the end of its schedule; set minutes",
    "Checkpoint": "a run saves its own checkpoints, and the same command resumes it",
    "Timer": "set minutes",
}


@dataclass(frozen=True)
class Observers:
    """Who watches the trainings of the current run, in this process."""

    callbacks: Sequence[Callback] | None = None
    """None where no run has built them, as on a worker."""
    loggers: Sequence[Logger] | None = None
    """None for the default, W&B."""
    log: Log = lambda *_: None


_NOBODY = Observers()
observers = ContextVar("observers", default=_NOBODY)


@contextmanager
def observing(**changes: Any) -> Iterator[None]:
    """Set fields of `observers`, so that they reach trainings inside any system's search too."""
    token = observers.set(replace(observers.get(), **changes))
    try:
        yield
    finally:
        observers.reset(token)


def build_callbacks(given: Any) -> list[Callback]:
    """From one or several callbacks, or their `class_path` and `init_args`."""
    built = _build(given, Callback, callbacks, "callbacks")
    for callback in built:
        stock = [
            c.__name__ for c in type(callback).__mro__ if c.__module__.startswith("lightning.")
        ]
        if stock[0] not in STOCK_CALLBACKS:
            usable = f"of Lightning's own, use {', '.join(STOCK_CALLBACKS[1:])}"
            reason = next((ALTERNATIVES[name] for name in stock if name in ALTERNATIVES), usable)
            raise UserError(f"the callback {type(callback).__name__} is not supported: {reason}")
    return built


def build_loggers(given: Any) -> list[Logger] | None:
    """As `build_callbacks`. False means no logger, and None or True the default."""
    return None if given is None or given is True else _build(given, Logger, loggers, "logger")


def _build(given: Any, base: type, stock: ModuleType, key: str) -> list[Any]:
    if given is None or given is False:
        return []
    built = []
    for item in given if isinstance(given, list | tuple) else [given]:
        if isinstance(item, str | Mapping):
            built.append(_instantiate(item, base, stock, f"trainer.{key}"))
        elif isinstance(item, base):
            built.append(item)
        else:
            raise UserError(f"{key} takes instances of lightning's {base.__name__}, not {item!r}")
    return built


def _instantiate(item: str | Mapping[str, Any], base: type, stock: ModuleType, key: str) -> Any:
    spec: Mapping[str, Any] = {"class_path": item} if isinstance(item, str) else item
    if "class_path" not in spec or set(spec) - {"class_path", "init_args"}:
        raise UserError(f"each of {key} takes class_path and init_args, not {list(spec)}")
    path = str(spec["class_path"])
    try:
        found = pkgutil.resolve_name(path) if "." in path else getattr(stock, path)
        if not (isinstance(found, type) and issubclass(found, base)):
            raise TypeError(f"it is not a subclass of lightning's {base.__name__}")
        return found(**spec.get("init_args") or {})
    except Exception as error:  # Importing and constructing run the user's code.
        raise UserError(f"{key} cannot build {path}: {' '.join(str(error).split())}") from error


class StageLogger(Logger):
    """The logger of one training's Trainer. It files metrics under the stage's name, and keeps
    the Trainer from closing the run's loggers."""

    def __init__(self, stage: str) -> None:
        super().__init__()
        self.stage, self.observers = stage, observers.get()

    @property
    def name(self) -> str:
        return self.stage

    @property
    def version(self) -> int:
        return 0

    @property
    def experiment(self) -> Any:
        """That of the run's first logger, if there is one."""
        return next(
            (getattr(one, "experiment", None) for one in self.observers.loggers or ()), None
        )

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.observers.log(self.stage, step or 0, {k: float(v) for k, v in metrics.items()})

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The run logs its config once."""
