"""A run's config and figures in Weights & Biases."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..config import Config
from ..console import say
from ..errors import UserError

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
    """One W&B run, in which each stage has curves over an axis of its own."""

    def __init__(self, config: Config, folder: Path, id: str) -> None:
        """Online, the sittings of one run share the W&B run `id`."""
        self.run: Any = None
        self.stages: set[str] = set()
        asked = config.wandb.mode or os.environ.get("WANDB_MODE")
        if asked == "disabled":
            return
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        def start(mode: Any) -> Any:
            online = mode == "online"
            return wandb.init(
                project=config.wandb.project,
                name=folder.name,
                dir=folder,
                mode=mode,
                id=id if online else None,
                resume="allow" if online else None,
                reinit="create_new",  # A notebook's own run goes on.
                config=asdict(config),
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
            self.run = start(mode)
        except wandb.Error as error:
            say(f"W&B logs offline, in {folder / 'wandb'}: {' '.join(str(error).split())[:200]}")
            self.run = start("offline")
        if mode == "online" and self.run.url:
            say(f"W&B: {self.run.url}")

    def log(self, stage: str, step: int, metrics: Mapping[str, float]) -> None:
        if self.run is None:
            return
        if stage not in self.stages:
            self.stages.add(stage)
            self.run.define_metric(f"{stage}/*", step_metric=f"{stage}/step")
        self.run.log(
            {f"{stage}/{name}": value for name, value in {**metrics, "step": step}.items()}
        )

    def summarise(self, figures: Mapping[str, Any]) -> None:
        if self.run is not None:
            self.run.summary.update(dict(_flat(figures)))

    def close(self, failed: bool) -> None:
        if self.run is not None:
            self.run.finish(exit_code=int(failed))


def _flat(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """As `model/params`, since a sweep can only follow a metric at the top level."""
    if isinstance(value, Mapping | list):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flat(part, f"{path}/{key}" if path else str(key))
    elif value is not None:
        yield path, value
