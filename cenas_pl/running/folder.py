"""The run folder: whose it is, and that only one process writes to it."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from datamodules.disk import expanded

from ..config import Config
from ..config.values import defaults
from ..errors import UserError
from ..files import digest, write_atomically
from . import state

STAMP = ".identity"
INCIDENTAL = ("out", "data_dir", "cache_dir", "wandb", "ray", "explicit")
"""Keys that do not change the result."""
LOGGING = ("logger", "log_every_n_steps")
"""Those under `trainer`."""


def identity(config: Config) -> str:
    """A hash of the settings that have an effect and differ from their defaults.

    So a key that a later release adds changes nothing. `photos/` and `./photos` are the same.
    """
    keys = {key: value for key, value in config.used().items() if key not in INCIDENTAL}
    for name in ("data", "test", "unlabelled"):
        if isinstance(path := keys["target"].get(name), str):
            keys["target"][name] = os.path.normpath(path)
    keys["trainer"] = {k: v for k, v in config.trainer.items() if k not in LOGGING}
    fixed = sorted({*config.explicit} & {*config.SEARCHED})
    return digest(_changes(keys, defaults(type(config))), fixed)


def _changes(values: dict[str, Any], usual: dict[str, Any]) -> dict[str, Any]:
    changes = {}
    for key, value in values.items():
        if isinstance(value, dict) and isinstance(usual.get(key), dict):
            if section := _changes(value, usual[key]):
                changes[key] = section
        elif key not in usual or value != usual[key]:
            changes[key] = value
    return changes


def folder_of(config: Config, fingerprint: str = "") -> Path:
    """Trials of a sweep go by their ids, since two can have the same config."""
    sweep, trial = os.environ.get("WANDB_SWEEP_ID"), os.environ.get("WANDB_RUN_ID")
    if sweep and trial:
        return expanded(config.out or f"runs/{_safe(config.name)}-{_safe(sweep)}") / _safe(trial)
    code = digest(identity(config), fingerprint)[:8]
    return expanded(config.out or f"runs/{_safe(config.name)}-{code}")


def finished(folder: Path) -> bool:
    return (folder / "result.json").exists()


@contextmanager
def claimed(config: Config, fingerprint: str) -> Iterator[Path]:
    """Hold the config's folder, which must be new or belong to this config and data."""
    folder, ours = folder_of(config, fingerprint), f"{identity(config)} {fingerprint}"
    _require_ours(folder, ours)
    if finished(folder) and not (folder / state.FILE).exists():
        yield folder  # It may be read-only.
        return
    _require_plain_files(folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"another run is using {folder}; wait, or choose another --out") from None
    with lock:
        _require_ours(folder, ours)
        tidy(folder)
        if not (folder / "config.yaml").exists():
            write_atomically(folder / STAMP, ours.encode())
            record_config(folder, config)
        yield folder


def record_config(folder: Path, config: Config) -> None:
    """Write config.yaml. If the run has changed some settings, this file also resumes it."""
    stamps = _stamps(folder)
    if (stamp := f"{identity(config)} {stamps[0].partition(' ')[2]}") not in stamps:
        write_atomically(folder / STAMP, "\n".join([*stamps, stamp]).encode())
    text = yaml.safe_dump(config.used(), sort_keys=False, allow_unicode=True)
    write_atomically(folder / "config.yaml", text.encode())


def tidy(folder: Path) -> None:
    """Remove half-written files and, from a finished run, what only served to resume it."""
    with suppress(OSError):
        for partial in folder.rglob(".*.partial"):
            partial.unlink()
        if finished(folder):
            for name in ("checkpoints", "weights"):
                shutil.rmtree(folder / name, ignore_errors=True)
            (folder / state.FILE).unlink()


def _require_ours(folder: Path, ours: str) -> None:
    if all(path.name.startswith(".") for path in folder.glob("*")):
        return
    if not (folder / STAMP).is_file():
        raise UserError(f"{folder} holds other files; choose another --out")
    if ours not in (theirs := _stamps(folder)):
        same = any(stamp.split()[:1] == ours.split()[:1] for stamp in theirs)
        changed = "other data" if same else "another config, or of an earlier release"
        raise UserError(f"{folder} holds a run with {changed}; choose another --out")


def _stamps(folder: Path) -> list[str]:
    """Each is the identity of a config that belongs here, and the fingerprint of the data."""
    with (folder / STAMP).open(errors="replace") as file:
        return file.read(4096).splitlines()


def _require_plain_files(folder: Path) -> None:
    """Through a stranger's link, resuming would write to any file of the user's."""
    # W&B makes links within its runs' folders, and never writes to an earlier one.
    for path in set(folder.rglob("*")) - set(folder.glob("wandb/*/*/*")):
        if path.is_symlink() or (path.exists() and not (path.is_file() or path.is_dir())):
            raise UserError(f"{path} is a link or a special file; remove it from the run folder")


def _safe(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)
