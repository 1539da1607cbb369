"""data.json: where a run's images were, and hashes of those that its model has seen."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from msgspec import convert, json

from datamodules.disk import expanded
from datamodules.images.input import Input
from datamodules.images.named import DOWNLOADED, NAMES

from ..config import Config
from ..files import MAX_MODEL_BYTES, reading, write_json
from ..models.card import input_of_format_1
from .seen import Seen

FILE = "data.json"
ADDED_FILES = 64


@dataclass(frozen=True)
class Origin:
    """The data that a saved model was trained on."""

    data: str
    test: str | None
    data_dir: str
    per_class: int | None
    seed: int
    input: Input
    """The input at which the run read its images."""
    seen: Seen = field(default_factory=Seen)
    added: dict[str, list[str]] = field(default_factory=dict)
    """By name, some of the files from which each added class was learned."""

    @classmethod
    def of(cls, config: Config, input: Input, seen: Seen) -> Self:
        def absolute(data: str) -> str:
            return data if data in NAMES else _text(expanded(data).absolute())

        target = config.target
        data, test = absolute(str(target.data)), target.test and absolute(target.test)
        data_dir = _text(expanded(config.data_dir).absolute())
        return cls(data, test, data_dir, target.per_class, config.seed, input, seen)

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (folder / FILE).exists():
            return None
        with reading(folder / FILE, MAX_MODEL_BYTES) as content:
            fields = json.decode(content)
            if "size" in fields:
                fields["input"] = input_of_format_1(fields.pop("size"))
            if "trained" in fields:
                fields["seen"] = {"keys": [[fields["input"], fields.pop("trained")]]}
            return convert(fields, cls)

    def write(self, folder: Path) -> None:
        write_json(folder / FILE, self)

    def with_class(self, name: str, files: Sequence[Path], seen: Seen) -> Self:
        some = [_text(path.absolute()) for path in files[:: 1 + len(files) // ADDED_FILES]]
        return replace(self, seen=seen, added=self.added | {name: some})

    def at_hand(self) -> bool:
        """Whether the data is still there. A run folder never starts a download."""

        def there(data: str) -> bool:
            path = f"{self.data_dir}/{data}.npz" if data in DOWNLOADED else data
            return (data in NAMES and data not in DOWNLOADED) or os.path.exists(path)  # noqa: PTH110

        return all(map(there, filter(None, (self.data, self.test))))


def seen_of(folder: Path) -> Seen:
    """What the model of a run folder has seen, as far as the folder tells."""
    return origin.seen if (origin := Origin.read(folder)) else Seen()


def _text(path: Path) -> str:
    return str(path).encode(errors="replace").decode()
