"""The run folder: whose it is, and that only one process writes to it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from .config import Config
from .errors import UserError
from .files import digest, write_atomically

INCIDENTAL = ("out", "data_dir", "cache_dir", "wandb", "ray")
"""Keys that do not change the result."""


def identity(config: Config) -> str:
    return digest({key: value for key, value in asdict(config).items() if key not in INCIDENTAL})


def folder_of(config: Config) -> Path:
    name = re.sub(r"[^\w.-]", "_", config.name)
    return Path(config.out or f"runs/{name}-{identity(config)[:8]}").expanduser()


@contextmanager
def claimed(config: Config, fingerprint: str) -> Iterator[Path]:
    """Hold the config's folder, which must be new or belong to this config and data."""
    folder = folder_of(config)
    stamp = folder / ".identity"
    if not stamp.exists() and any(not p.name.startswith(".") for p in folder.glob("*")):
        raise UserError(f"{folder} holds other files; choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"another run is using {folder}; wait, or choose another --out") from None
    with lock:
        ours = [identity(config), fingerprint]
        theirs = stamp.read_text(errors="replace").split() if stamp.exists() else ours
        if theirs != ours:
            changed = "other data" if theirs[:1] == ours[:1] else "another config"
            raise UserError(f"{folder} holds a run with {changed}; choose another --out")
        if not (folder / "config.yaml").exists():
            write_atomically(stamp, " ".join(ours).encode())
            text = yaml.safe_dump(asdict(config), sort_keys=False, allow_unicode=True)
            write_atomically(folder / "config.yaml", text.encode())
        yield folder
