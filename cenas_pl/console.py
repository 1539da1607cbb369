"""Messages and progress bars, on stderr."""

import sys

from tqdm.auto import tqdm


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def progress_bar(title: str, total: int | None, unit: str) -> tqdm:
    """A bar with the time left. In a log file it is redrawn seldom."""
    interval = 0.2 if sys.stderr.isatty() else 20
    return tqdm(desc=title, total=total, unit=f" {unit}", mininterval=interval, maxinterval=60)
