"""This process's W&B session, without Lightning: whether it is online, and its group of runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..config import Config


def wandb_wanted(config: Config) -> bool:
    """Whether the user has asked for W&B, or is logged in to it."""
    if asked := _asked(config):
        return asked != "disabled"
    wandb = _wandb()
    online = _settings().mode == "online"
    return online and bool(wandb.run or wandb.login(prompt=False, verify=False))


@contextmanager
def wandb_group(config: Config, name: str) -> Iterator[None]:
    """W&B runs that start within it join this group, unless the user has set another."""
    if _asked(config) == "disabled":
        yield
        return
    settings = _settings()
    before, settings.run_group = settings.run_group, settings.run_group or name
    try:
        yield
    finally:
        settings.run_group = before


def _asked(config: Config) -> str | None:
    return config.wandb.mode or os.environ.get("WANDB_MODE")


def _settings() -> Any:
    wandb = _wandb()
    return wandb.setup(wandb.Settings(silent=True)).settings


def _wandb() -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb
