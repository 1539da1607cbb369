"""Where a set of images comes from, so that it can be had at any input. It imports no torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from .. import DataError
from .cache import Cache, PixelFile, Stored, pixel_key
from .input import Input
from .resizing import all_to_input, bound, fit, to_input

Read = Callable[[np.ndarray], np.ndarray]
"""From indices to uint8 [count, height, width, colours]."""


class Originals(ABC):
    @abstractmethod
    def __getitem__(self, indices: np.ndarray) -> Self: ...

    @abstractmethod
    def at(self, input: Input) -> Read: ...

    @abstractmethod
    def keys(self, input: Input) -> np.ndarray:
        """A hash of each image as it is read at this input."""

    @abstractmethod
    def portable(self, inputs: Iterable[Input]) -> Self:
        """A copy that holds in memory all that these inputs need, and no more."""


@dataclass(frozen=True, eq=False)
class Arrays(Originals):
    pixels: np.ndarray
    """uint8 [n, height, width] or [n, height, width, 3]."""
    rows: np.ndarray

    def __getitem__(self, indices: np.ndarray) -> Self:
        return replace(self, rows=self.rows[indices])

    def at(self, input: Input) -> Read:
        return lambda indices: all_to_input(self.pixels[self.rows[indices]], input)

    def keys(self, input: Input) -> np.ndarray:
        """Of the arrays as they are. Format 1 first cut them to squares."""
        images: Iterable[np.ndarray] = (self.pixels[row] for row in self.rows)
        if input.fit == "crop" and self.pixels.shape[1] != self.pixels.shape[2]:
            side = min(input.side, *self.pixels.shape[1:3])
            images = (np.asarray(fit(Image.fromarray(image), side)) for image in images)
        return np.fromiter(map(pixel_key, images), np.int64, len(self.rows))

    def portable(self, inputs: Iterable[Input]) -> Self:
        return type(self)(self.pixels[self.rows], np.arange(len(self.rows)))


@dataclass(frozen=True, eq=False)
class Files(Originals):
    """Files that have been found readable."""

    paths: Sequence[Path]
    cache: Cache
    loaded: Mapping[int, Sequence[np.ndarray]] = field(default_factory=dict)
    """Originals in memory, by their `bound`."""

    def __getitem__(self, indices: np.ndarray) -> Self:
        loaded = {key: [images[i] for i in indices] for key, images in self.loaded.items()}
        return replace(self, paths=[self.paths[i] for i in indices], loaded=loaded)

    def at(self, input: Input) -> Read:
        if (originals := self.loaded.get(bound(input))) is not None:
            return lambda indices: np.stack([to_input(originals[i], input) for i in indices])
        file, results = self.cache.pixels(self.paths, input)
        return read_from(file, self._all_readable(results), input)

    def keys(self, input: Input) -> np.ndarray:
        _, results = self.cache.pixels(self.paths, input)
        return np.array([stored.key for stored in self._all_readable(results)], np.int64)

    def portable(self, inputs: Iterable[Input]) -> Self:
        loaded = dict(self.loaded)
        for input in inputs:
            if bound(input) not in loaded:
                file, results = self.cache.originals(self.paths, input)
                loaded[bound(input)] = list(map(file.read, self._all_readable(results)))
        return replace(self, loaded=loaded)

    def _all_readable(self, results: Sequence[Stored | str]) -> list[Stored]:
        for path, result in zip(self.paths, results, strict=True):
            if isinstance(result, str):
                raise DataError(
                    f"{path} changed during the run ({result}). Restore it or start again."
                )
        return [result for result in results if isinstance(result, Stored)]


@dataclass(frozen=True, eq=False)
class Joined(Originals):
    """Two sets as one, each in its own order."""

    first: Originals
    second: Originals
    in_second: np.ndarray

    def __getitem__(self, indices: np.ndarray) -> Self:
        places, later = self._places()[indices], self.in_second[indices]
        return type(self)(self.first[places[~later]], self.second[places[later]], later)

    def at(self, input: Input) -> Read:
        places, readers = self._places(), (self.first.at(input), self.second.at(input))

        def read(indices: np.ndarray) -> np.ndarray:
            pixels, later = (
                np.empty((len(indices), *input.shape), np.uint8),
                self.in_second[indices],
            )
            for reader, chosen in zip(readers, (~later, later), strict=True):
                if chosen.any():
                    pixels[chosen] = reader(places[indices][chosen])
            return pixels

        return read

    def keys(self, input: Input) -> np.ndarray:
        keys = np.empty(len(self.in_second), np.int64)
        keys[~self.in_second], keys[self.in_second] = (
            self.first.keys(input),
            self.second.keys(input),
        )
        return keys

    def portable(self, inputs: Iterable[Input]) -> Self:
        inputs = list(inputs)
        return replace(self, first=self.first.portable(inputs), second=self.second.portable(inputs))

    def _places(self) -> np.ndarray:
        """Where each image lies in its own set."""
        return np.where(self.in_second, self.in_second.cumsum(), (~self.in_second).cumsum()) - 1


def read_from(file: PixelFile, stored: Sequence[Stored], input: Input) -> Read:
    def read(indices: np.ndarray) -> np.ndarray:
        pixels = np.empty((len(indices), *input.shape), np.uint8)
        for index, image in zip(indices.tolist(), pixels, strict=True):
            file.read(stored[index], image)
        return pixels

    return read
