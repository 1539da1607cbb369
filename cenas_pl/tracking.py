"""Progress on stderr, and figures in Weights & Biases."""

import os
import sys
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from .config import Config


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def progress_bar(title: str, total: int | None, unit: str) -> tqdm:
    """A bar with the time left. In a log file it is redrawn seldom."""
    interval = 0.2 if sys.stderr.isatty() else 20
    return tqdm(desc=title, total=total, unit=f" {unit}", mininterval=interval, maxinterval=60)


class Tracker:
    """One W&B run, in which each stage has curves over an axis of its own."""

    def __init__(self, config: Config, folder: Path) -> None:
        self.run: Any = None
        self.stages: set[str] = set()
        mode = config.wandb.mode or os.environ.get("WANDB_MODE")
        if mode == "disabled":
            return
        import wandb

        if mode is None:
            mode = "online" if wandb.login(prompt=False, verify=False) else "offline"
        self.run = wandb.init(
            project=config.wandb.project,
            name=folder.name,
            dir=folder,
            mode=mode,  # type: ignore[arg-type]
            config=asdict(config),
            settings=wandb.Settings(silent=True, console="off"),
        )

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
            self.run.summary.update(figures)

    def close(self, failed: bool) -> None:
        if self.run is not None:
            self.run.finish(exit_code=int(failed))
