"""A run's config and figures, sent to its Lightning loggers: by default Weights & Biases."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger

from evolution.engine import Progress

from ..config import Config
from ..console import say
from ..errors import UserError
from .curves import CurvesLogger

WAIT_SECONDS = 30
"""For the server, at the start and at the end."""

PRIVATE: dict[str, Any] = {
    "console": "off",
    "save_code": False,
    "disable_code": True,
    "disable_git": True,
    "x_save_requirements": False,
    "host": "",
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_disable_stats": True,  # The system monitor can also ask a cloud's metadata service.
}
"""W&B gets the config and the figures, and nothing about the code, the user or the machine."""


class Tracker:
    """Logs to `loggers`, or else to W&B, and to curves.csv. Each stage has a step axis of its own.

    Online, a resumed run continues the W&B run `id`.
    """

    def __init__(
        self, config: Config, folder: Path, id: str, loggers: Sequence[Logger] | None = None
    ) -> None:
        self.curves = CurvesLogger(folder)
        self.stages: set[str] = set()
        self.own_run = _start_wandb(config, folder, id) if loggers is None else None
        for logger in loggers or ():
            logger.log_hyperparams(_shareable(config))
        self.loggers = [WandbLogger(experiment=self.own_run)] if self.own_run else loggers or []

    def log(self, stage: str, step: int, metrics: Mapping[str, float]) -> None:
        named = {f"{stage}/{name}": value for name, value in {**metrics, "step": step}.items()}
        for logger in (self.curves, *self.loggers):
            if isinstance(logger, WandbLogger) and stage not in self.stages:
                logger.experiment.define_metric(f"{stage}/*", step_metric=f"{stage}/step")
            logger.log_metrics(dict(named), step)
        self.stages.add(stage)

    def log_progress(self, progress: Progress) -> None:
        if not progress.replayed:
            figures = {f"best_{name}": value for name, value in progress.best.items()}
            figures |= {f"mean_{name}": value for name, value in progress.mean.items()}
            self.log("search", progress.evaluations, figures | {"generation": progress.generation})

    def summarise(self, figures: Mapping[str, Any]) -> None:
        """Log final figures, which belong to no step."""
        flat = dict(_flat(figures))
        for logger in self.loggers:
            if isinstance(logger, WandbLogger):
                logger.experiment.summary.update(flat)
            else:
                logger.log_metrics({k: v for k, v in flat.items() if isinstance(v, int | float)})

    def close(self, failed: bool) -> None:
        for logger in self.loggers:
            logger.finalize("failed" if failed else "success")
        if self.own_run:
            self.own_run.finish(exit_code=int(failed))


def wandb_project(config: Config) -> tuple[str | None, str]:
    """The entity, if it is given, and the project."""
    name = r"[^/\\#?%:]{1,128}"
    if not (match := re.fullmatch(f"(?:({name})/)?({name})", config.wandb.project)):
        raise UserError(
            "wandb.project must be PROJECT or TEAM/PROJECT, of at most 128 characters and "
            f"without \\#?%:, not {config.wandb.project!r}"
        )
    return match[1], match[2]


def _start_wandb(config: Config, folder: Path, id: str) -> Any:
    """A W&B run with our privacy settings, or None where W&B is disabled."""
    asked = config.wandb.mode or os.environ.get("WANDB_MODE")
    if asked == "disabled":
        return None
    entity, project = wandb_project(config)
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    def start(mode: Any) -> Any:
        online = mode == "online"
        return wandb.init(
            entity=entity,
            project=project,
            name=folder.name,
            dir=folder,
            mode=mode,
            id=id if online else None,
            resume="allow" if online else None,
            reinit="create_new",  # A notebook's own run goes on.
            config=_shareable(config),
            settings=wandb.Settings(
                silent=True,
                symlink=False,
                init_timeout=WAIT_SECONDS,
                finish_timeout=WAIT_SECONDS,
                **PRIVATE,
            ),
        )

    # With nothing asked, this is what `wandb offline` or `wandb disabled` has set.
    mode = asked or wandb.setup(wandb.Settings(silent=True)).settings.mode
    if mode == "online" and not (wandb.run or wandb.login(prompt=False, verify=False)):
        if asked:
            raise UserError("W&B is not logged in; run wandb login, or --wandb.mode offline")
        mode = "offline"
    try:
        run = start(mode)
    except wandb.Error as error:
        say(f"W&B logs offline, in {folder / 'wandb'}: {' '.join(str(error).split())[:200]}")
        return start("offline")
    if mode == "online" and run.url:
        say(f"W&B: {run.url}")
    return run


def _shareable(config: Config) -> dict[str, Any]:
    """The config without its callbacks and loggers, whose arguments can hold keys and tokens."""
    trainer = {k: v for k, v in config.trainer.items() if k not in ("callbacks", "logger")}
    return config.used() | {"trainer": trainer}


def _flat(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Nested figures under names such as `model/params`, since
    a sweep can only follow a metric at the top level."""
    if isinstance(value, Mapping | list):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flat(part, f"{path}/{key}" if path else str(key))
    elif value is not None:
        yield path, value
