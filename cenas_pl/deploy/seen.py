"""The images that a model and its ancestors were trained on, as hashes. It imports no torch."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import msgspec
import numpy as np

from datamodules.images.input import Input

if TYPE_CHECKING:
    from datamodules.images.images import Images

KEY_BYTES, SIGNATURE_BYTES = 8, 32


@dataclass(frozen=True)
class Seen:
    keys: tuple[tuple[Input, bytes], ...] = ()
    """For each input at which some were read, the hashes of their pixels."""
    signatures: bytes = b""
    """Perceptual hashes, which also match edited copies."""

    def __post_init__(self) -> None:
        cut_short = any(len(keys) % KEY_BYTES for _, keys in self.keys)
        if cut_short or len(self.signatures) % SIGNATURE_BYTES:
            raise ValueError("impossible hashes")

    @classmethod
    def of(cls, images: "Images", signed: bool = True) -> Self:
        """The images must be at the input at which they were first read."""
        if not len(images):
            return cls()
        keys = ((images.input, images.keys.astype("<i8").tobytes()),)
        return cls(keys, _signatures(images).tobytes() if signed else b"")

    @classmethod
    def from_json(cls, text: str) -> Self:
        return msgspec.json.decode(text, type=cls)

    def for_export(self) -> str:
        """JSON without the signatures, which would show a stranger each image's rough layout."""
        return msgspec.json.encode(replace(self, signatures=b"")).decode()

    def __or__(self, other: "Seen") -> Self:
        keys: dict[Input, bytes] = {}
        for input, more in (*self.keys, *other.keys):
            keys[input] = _distinct(keys.get(input, b"") + more, KEY_BYTES)
        signatures = _distinct(self.signatures + other.signatures, SIGNATURE_BYTES)
        return type(self)(tuple(keys.items()), signatures)

    def includes(self, images: "Images") -> np.ndarray:
        """The mask of images that are exactly among them."""
        mask = np.zeros(len(images), bool)
        for input, keys in self.keys:
            mask |= np.isin(images.keys_at(input), np.frombuffer(keys, "<i8"))
        return mask

    def resembles(self, images: "Images") -> np.ndarray:
        """The mask of images that are resized, recompressed or mirrored copies of them."""
        from datamodules.images.signatures import recognised

        if not self.signatures:
            return np.zeros(len(images), bool)
        known = np.frombuffer(self.signatures, np.uint8).reshape(-1, SIGNATURE_BYTES)
        return recognised(_signatures(images), known)


def _signatures(images: "Images") -> np.ndarray:
    from datamodules.images.signatures import signatures_of

    return signatures_of(images.thumbnails())


def _distinct(hashes: bytes, size: int) -> bytes:
    return np.unique(np.frombuffer(hashes, f"V{size}")).tobytes()
