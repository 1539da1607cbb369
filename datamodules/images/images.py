"""Labelled images at one input, in memory while they fit and streamed from disk beyond."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..examples import Examples
from ..holdout import holdout_mask
from .input import Input
from .originals import Arrays, Joined, Originals, Read
from .thumbnails import thumbnails_of

MEMORY_LIMIT = 192 * 2**20
_CHUNK_IMAGES, _CHUNK_BYTES = 512, 16 * 2**20
_CPU = torch.device("cpu")

Labels = np.ndarray | Tensor | Sequence[int]


@dataclass(frozen=True, eq=False, repr=False)
class Images(Examples):
    """Batches are uint8 [count, colours, height, width], and channels-last in memory."""

    store: Tensor | Read
    """uint8 [n, height, width, colours], or a function that reads rows of that."""
    rows: Tensor | None
    """Where each image lies in the store, or None if the images are the store itself."""
    labels: Tensor
    keys: np.ndarray
    """Equal for exact copies of one image. They stay the same at every input."""
    groups: np.ndarray
    """Equal for images that a split keeps together: copies, and frames of a burst."""
    input: Input
    originals: Originals | None
    paths: list[Path] | None = None
    device: torch.device = _CPU
    pickles_originals: bool = False
    _resized: dict[Input, Self] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls,
        originals: Originals,
        read: Read,
        labels: Labels,
        keys: np.ndarray,
        input: Input,
        paths: list[Path] | None = None,
    ) -> Self:
        """`read` gives the originals at `input`."""
        rows = torch.arange(len(keys))
        return cls(read, rows, _vector(labels), keys, keys, input, originals, paths)._kept()

    @classmethod
    def from_arrays(cls, pixels: np.ndarray, labels: Labels, input: Input | None = None) -> Self:
        """From uint8 images, NHWC or NHW. The input is by default their own size, in colour."""
        pixels = np.require(pixels, requirements=["C", "W"])
        pixels = pixels[..., 0] if pixels.shape[3:] == (1,) else pixels
        input = input or Input(pixels.shape[1], pixels.shape[2])
        originals = Arrays(pixels, np.arange(len(pixels)))
        keys = originals.keys(input)
        if pixels.shape[1:] == input.shape:
            store = torch.from_numpy(pixels)
            return cls(store, None, _vector(labels), keys, keys, input, originals)
        return cls.of(originals, originals.at(input), labels, keys, input)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def streamed(self) -> bool:
        """Whether `take` works through the host, so that no CUDA graph can capture it."""
        return self.rows is not None

    def thumbnails(self) -> np.ndarray:
        """What the search for copies, and `signatures_of`, take."""
        return thumbnails_of(self._pixels(rows).cpu().numpy() for rows in self._chunks())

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
            groups=self.groups[chosen.numpy()],
            originals=None if self.originals is None else self.originals[chosen.numpy()],
            paths=None if self.paths is None else [self.paths[i] for i in chosen.tolist()],
        )._kept()

    def relabelled(self, labels: Labels) -> Self:
        return replace(self, labels=_vector(labels))

    def resized(self, input: Input) -> Self:
        """The images at another input, exactly as prediction would read their files.

        The latest inputs are remembered, within the memory limit.
        """
        if input == self.input:
            return self
        images = self._resized.pop(input, None)
        if images is None:
            read, rows = self._originals().at(input), torch.arange(len(self))
            images = replace(self, store=read, rows=rows, input=input)._kept()
        self._resized[input] = images
        while len(self._resized) > 1 and sum(
            kept._bytes for kept in self._resized.values() if not kept.streamed
        ) > _memory_limit(self.device):
            del self._resized[next(iter(self._resized))]
        return images

    def keys_at(self, input: Input) -> np.ndarray:
        """The keys that they would have had, had they first been read at `input`."""
        return self._originals().keys(input)

    def joined(self, others: "Images") -> Self:
        """These images and then the others, at this input and with no paths."""
        later = np.arange(len(self) + len(others)) >= len(self)
        originals = Joined(self._originals(), others._originals(), later)
        labels = torch.cat([self.labels, others.labels])
        keys = np.concatenate([self.keys, others.keys])
        images = self.of(originals, originals.at(self.input), labels, keys, self.input)
        return replace(images, groups=np.concatenate([self.groups, others.groups]))

    def holdout(self, fraction: float, seed: int) -> tuple[Self, Self]:
        """The rest, and about `fraction` of each class. See `holdout_mask`."""
        held = holdout_mask(self.labels.numpy(), self.groups, fraction, seed)
        return self.subset(~held), self.subset(held)

    def sample(self, count: int | None, seed: int = 0) -> Self:
        """`count` images, but one of each class at least. The classes take turns, at random."""
        order = torch.randperm(len(self), generator=torch.Generator().manual_seed(seed))
        labels, by_class = self.labels[order].sort(stable=True)
        turn = torch.arange(len(self)) - torch.searchsorted(labels, labels)
        count = count and max(count, int((turn == 0).sum()))
        return self.subset(order[by_class][turn.argsort(stable=True)][:count])

    def portable(self, inputs: Iterable[Input]) -> Self:
        """The same images, which after pickling can still be resized to inputs like these."""
        return replace(self, originals=self._originals().portable(inputs), pickles_originals=True)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the pixels themselves and loads on the CPU: it needs no file or GPU."""
        pixels = self._gathered(_CPU) if self.streamed else self.store
        assert isinstance(pixels, Tensor)
        originals = self.originals if self.pickles_originals else None
        arrays = pixels.cpu().numpy(), self.labels.numpy(), self.keys, self.groups
        return _unpickle, (*arrays, self.input, originals, self.paths)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __post_init__(self) -> None:
        _ = self._device_labels  # Uploaded now, since the first `take` may be in a CUDA graph.

    @cached_property
    def _device_labels(self) -> Tensor:
        return self.labels.to(self.device)

    @property
    def _bytes(self) -> int:
        return len(self) * self.input.values

    def _fits(self, device: torch.device) -> bool:
        return self._bytes <= _memory_limit(device)

    def _originals(self) -> Originals:
        if self.originals is None:
            raise RuntimeError("to resize images after pickling, pickle `images.portable(inputs)`")
        return self.originals

    def _rows(self) -> Tensor:
        return torch.arange(len(self)) if self.rows is None else self.rows

    def _pixels(self, indices: Tensor) -> Tensor:
        rows = indices if self.rows is None else self.rows[indices.cpu()]
        if isinstance(self.store, Tensor):
            return self.store.index_select(0, rows.to(self.store.device)).to(self.device)
        return torch.from_numpy(self.store(rows.numpy())).to(self.device)

    def _kept(self) -> Self:
        """These images as one tensor on their device, if they fit there."""
        if not self._fits(self.device):
            return self
        return replace(self, store=self._gathered(self.device), rows=None)

    def _gathered(self, device: torch.device) -> Tensor:
        pixels = torch.empty((len(self), *self.input.shape), dtype=torch.uint8, device=device)
        for rows in self._chunks():
            pixels[int(rows[0]) : int(rows[-1]) + 1] = self._pixels(rows)
        return pixels

    def _chunks(self) -> Iterator[Tensor]:
        step = max(1, min(_CHUNK_IMAGES, _CHUNK_BYTES // self.input.values))
        for start in range(0, len(self), step):
            yield torch.arange(start, min(start + step, len(self)))


def _memory_limit(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory // 6
    return MEMORY_LIMIT


def _vector(labels: Labels) -> Tensor:
    return torch.from_numpy(np.asarray(labels).astype(np.int64))


def _unpickle(
    pixels: np.ndarray,
    labels: np.ndarray,
    keys: np.ndarray,
    groups: np.ndarray,
    input: Input,
    originals: Originals | None,
    paths: list[Path] | None,
) -> Images:
    store = torch.from_numpy(np.require(pixels, requirements="W"))
    portable = originals is not None
    return Images(
        store, None, _vector(labels), keys, groups, input, originals, paths, _CPU, portable
    )
