"""What a run needs for resuming, beyond its journal and checkpoints."""

import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from ..files import MAX_JSON_BYTES, reading, write_atomically

FILE = ".diary.json"
BEAT_SECONDS = 5.0
"""A killed run forgets at most this much of its time."""


@dataclass
class Saved:
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    seconds: dict[str, float] = field(default_factory=dict)
    done: set[str] = field(default_factory=set)


class RunState:
    """Timers that carry on across resumes, and the names of events that must happen only once."""

    def __init__(self, folder: Path) -> None:
        self.path, self.saved = folder / FILE, Saved()
        if self.path.exists():
            with reading(self.path, MAX_JSON_BYTES, "delete it") as content:
                self.saved = msgspec.json.decode(content, type=Saved)
        self._running: dict[str, float] = {}
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._save()
        self._heart.start()

    def start(self, watch: str, now: float) -> float:
        """Start a timer. Returns `now`, less the seconds that it ran before the run was resumed."""
        with self._lock:
            self._running[watch] = now - self.saved.seconds.get(watch, 0.0)
            return self._running[watch]

    def stop(self, watch: str) -> float:
        with self._lock:
            self.saved.seconds[watch] = time.monotonic() - self._running.pop(watch)
            return self.saved.seconds[watch]

    def __contains__(self, event: str) -> bool:
        return event in self.saved.done

    def add(self, event: str) -> None:
        with self._lock:
            self.saved.done.add(event)
            self._save()

    def close(self) -> None:
        self._closed.set()
        self._heart.join()
        with suppress(OSError):
            self._save()

    def _beat(self) -> None:
        while not self._closed.wait(BEAT_SECONDS):
            with suppress(OSError):  # A full disk stops the run at its next checkpoint.
                self._save()

    def _save(self) -> None:
        with self._lock:
            now = time.monotonic()
            self.saved.seconds |= {watch: now - at for watch, at in self._running.items()}
            write_atomically(self.path, msgspec.json.encode(self.saved))
