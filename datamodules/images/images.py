"""Square RGB images with labels, in memory while they fit and streamed from disk beyond."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..examples import Examples
from ..holdout import holdout_mask
from .cache import PixelFile, Stored, pixel_key

MEMORY_LIMIT = 192 * 2**20
_CHUNK_BYTES = 16 * 2**20
_CPU = torch.device("cpu")


@dataclass(frozen=True, eq=False, repr=False)
class Images(Examples):
    """Build them with `from_arrays` or `from_cache`. Batches are channels-last in memory."""

    store: Tensor | PixelFile  # uint8 [n, side, side, 3]
    rows: Tensor | None  # Where each image lies in the store, or None if it is the store itself.
    labels: Tensor
    keys: np.ndarray  # Equal for copies of one image.
    size: int
    paths: list[Path] | None = None
    device: torch.device = _CPU
    _sizes: dict[int, Self] = field(default_factory=dict, init=False)

    @classmethod
    def from_arrays(cls, pixels: np.ndarray, labels: np.ndarray | Tensor | Sequence[int]) -> Self:
        """From square uint8 images, NHWC or NHW."""
        pixels = np.require(pixels, requirements=["C", "W"])
        keys = np.fromiter(map(pixel_key, pixels), np.int64, len(pixels))
        if pixels.ndim == 3:
            pixels = np.stack([pixels] * 3, axis=-1)
        return cls(torch.from_numpy(pixels), None, _vector(labels), keys, pixels.shape[1])

    @classmethod
    def from_cache(
        cls, file: PixelFile, stored: list[Stored], labels: np.ndarray, paths: list[Path]
    ) -> Self:
        rows, keys = np.array(stored, np.int64).reshape(-1, 2).T
        return cls(file, _vector(rows), _vector(labels), keys.copy(), file.size, paths)._kept()

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def streamed(self) -> bool:
        """Whether `take` works through the host, so that no CUDA graph can capture it."""
        return self.rows is not None

    def take(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        on_device = indices.to(self.device, non_blocking=self.device.type == "cuda")
        pixels = self._pixels(indices if self.streamed else on_device)
        return pixels.permute(0, 3, 1, 2), self._device_labels.index_select(0, on_device)

    def to(self, device: torch.device | str) -> Self:
        device = torch.empty(0, device=device).device  # "cuda" becomes "cuda:0".
        if device == self.device:
            return self
        if isinstance(self.store, Tensor) and not self.streamed and self._fits(device):
            return replace(self, store=self.store.to(device), device=device)
        return replace(self, rows=self._rows(), device=device)._kept()

    def subset(self, indices: Tensor | np.ndarray | Sequence[int]) -> Self:
        """The images at these indices, or where this mask is true."""
        chosen = torch.as_tensor(indices, device=_CPU)
        chosen = chosen.nonzero()[:, 0] if chosen.dtype == torch.bool else chosen.long()
        if torch.equal(chosen, torch.arange(len(self))):
            return self
        return replace(
            self,
            rows=self._rows()[chosen],
            labels=self.labels[chosen],
            keys=self.keys[chosen.numpy()],
            paths=None if self.paths is None else [self.paths[i] for i in chosen.tolist()],
        )._kept()

    def relabelled(self, labels: np.ndarray | Tensor | Sequence[int]) -> Self:
        return replace(self, labels=_vector(labels))

    def resized(self, size: int) -> Self:
        """The images at another size. The latest sizes are remembered, within the memory limit."""
        if size == self.size:
            return self
        images = self._sizes.pop(size, None)
        if images is None:
            images = replace(self, rows=self._rows(), size=size)._kept()
        self._sizes[size] = images
        while len(self._sizes) > 1 and sum(
            kept._bytes for kept in self._sizes.values() if not kept.streamed
        ) > _memory_limit(self.device):
            del self._sizes[next(iter(self._sizes))]
        return images

    def holdout(self, fraction: float, seed: int) -> tuple[Self, Self]:
        """The rest, and about `fraction` of each class. See `holdout_mask`."""
        held = holdout_mask(self.labels.numpy(), self.keys, fraction, seed)
        return self.subset(~held), self.subset(held)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the pixels themselves and loads on the CPU: it needs no file or GPU."""
        pixels = self._gathered(_CPU) if self.streamed else self.store
        assert isinstance(pixels, Tensor)
        return _unpickle, (pixels.cpu().numpy(), self.labels.numpy(), self.keys, self.paths)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __post_init__(self) -> None:
        _ = self._device_labels  # Uploaded now, since the first `take` may be in a CUDA graph.

    @cached_property
    def _device_labels(self) -> Tensor:
        return self.labels.to(self.device)

    @property
    def _bytes(self) -> int:
        return len(self) * 3 * self.size**2

    def _fits(self, device: torch.device) -> bool:
        return self._bytes <= _memory_limit(device)

    def _rows(self) -> Tensor:
        return torch.arange(len(self)) if self.rows is None else self.rows

    def _pixels(self, indices: Tensor) -> Tensor:
        rows = indices if self.rows is None else self.rows[indices.cpu()]
        if isinstance(self.store, PixelFile):
            pixels = torch.from_numpy(self.store.read(rows.numpy()))
        else:
            pixels = self.store.index_select(0, rows.to(self.store.device))
        return resize(pixels.to(self.device), self.size)

    def _kept(self) -> Self:
        """These images as one tensor on their device, if they fit there."""
        if not self._fits(self.device):
            return self
        return replace(self, store=self._gathered(self.device), rows=None)

    def _gathered(self, device: torch.device) -> Tensor:
        side = self.store.size if isinstance(self.store, PixelFile) else self.store.shape[1]
        step = max(1, _CHUNK_BYTES // (3 * max(side, self.size) ** 2))
        pixels = torch.empty((len(self), self.size, self.size, 3), dtype=torch.uint8, device=device)
        for start in range(0, len(self), step):
            stop = min(start + step, len(self))
            pixels[start:stop] = self._pixels(torch.arange(start, stop))
        return pixels


def _memory_limit(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory // 6
    return MEMORY_LIMIT


def resize(pixels: Tensor, size: int) -> Tensor:
    """Of uint8 [n, side, side, 3]."""
    if pixels.shape[1] == size:
        return pixels
    # Only the CPU has a uint8 kernel.
    images = (pixels if pixels.is_cpu else pixels.float()).permute(0, 3, 1, 2)
    images = functional.interpolate(images, (size, size), mode="bilinear", antialias=True)
    return (images if pixels.is_cpu else images.round().byte()).permute(0, 2, 3, 1).contiguous()


def _vector(labels: np.ndarray | Tensor | Sequence[int]) -> Tensor:
    return torch.from_numpy(np.asarray(labels).astype(np.int64))


def _unpickle(
    pixels: np.ndarray, labels: np.ndarray, keys: np.ndarray, paths: list[Path] | None
) -> Images:
    store = torch.from_numpy(np.require(pixels, requirements="W"))
    return Images(store, None, _vector(labels), keys, pixels.shape[1], paths)
