"""data.json: where a run's images were, and hashes of those that it trained on."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from msgspec import convert, json

from datamodules.disk import expanded
from datamodules.images.input import Input
from datamodules.images.named import DOWNLOADED, NAMES

from ..config import Config
from ..files import MAX_JSON_BYTES, reading, write_json
from ..models.card import input_of_format_1

if TYPE_CHECKING:
    from datamodules.images.images import Images

FILE = "data.json"


@dataclass(frozen=True)
class Origin:
    """The data that a saved model was trained on."""

    data: str
    test: str | None
    data_dir: str
    per_class: int | None
    seed: int
    input: Input
    """The input at which the images were hashed."""
    trained: bytes
    """Eight bytes of hash for each training image."""

    @classmethod
    def of(cls, config: Config, input: Input, keys: np.ndarray) -> Self:
        def absolute(data: str) -> str:
            return data if data in NAMES else _text(expanded(data).absolute())

        target = config.target
        data, test = absolute(str(target.data)), target.test and absolute(target.test)
        data_dir = _text(expanded(config.data_dir).absolute())
        origin = cls(data, test, data_dir, target.per_class, config.seed, input, b"")
        return origin.with_images(keys)

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (folder / FILE).exists():
            return None
        with reading(folder / FILE, MAX_JSON_BYTES) as content:
            fields = json.decode(content)
            if "size" in fields:
                fields["input"] = input_of_format_1(fields.pop("size"))
            origin = convert(fields, cls)
            if len(origin.trained) % 8:
                raise ValueError("impossible hashes")
            return origin

    def write(self, folder: Path) -> None:
        write_json(folder / FILE, self)

    def with_images(self, keys: np.ndarray) -> Self:
        return replace(self, trained=self.trained + keys.astype("<i8").tobytes())

    def trained_on(self, images: "Images") -> np.ndarray:
        """A mask of the images that are copies of its training images."""
        return np.isin(images.keys_at(self.input), np.frombuffer(self.trained, "<i8"))

    def at_hand(self) -> bool:
        """Whether the data is still there. A run folder never starts a download."""

        def there(data: str) -> bool:
            path = f"{self.data_dir}/{data}.npz" if data in DOWNLOADED else data
            return (data in NAMES and data not in DOWNLOADED) or os.path.exists(path)  # noqa: PTH110

        return all(map(there, filter(None, (self.data, self.test))))


def _text(path: Path) -> str:
    return str(path).encode(errors="replace").decode()
