"""Text and polyphonic music, as streams in which each step is to be predicted."""

import gzip
import hashlib
import zlib
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from pydoc_data.topics import topics
from typing import Literal, Self

import msgspec
import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from . import DataError
from .examples import Examples

BUILT_IN = "python_help"
"""The help topics that come with Python, about half a million characters."""
MAX_BYTES = 64 * 2**20
MAX_STEPS_OF_MUSIC = 2_000_000
FEWEST_STEPS = 20
HELD_SHARE = 0.1
UNKNOWN, LINE_END = "<unk>", "<eos>"
PITCHES = range(21, 109)

Unit = Literal["characters", "words"]
Piece = list[list[int]]
"""For each step, the MIDI pitches that sound."""
Part = list[str] | list[Piece]


@dataclass(frozen=True, eq=False)
class Stream(Examples):
    """Token numbers [steps] or keys held down [steps, keys]. An example is a window of it."""

    steps: Tensor
    scored: Tensor
    """False for the steps that only mark a beginning."""
    window: int
    stride: int = 1

    def __len__(self) -> int:
        return -(-(len(self.steps) - 1) // self.stride)

    def take(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """A window that passes the end goes on at the start."""
        device = self.steps.device
        places = self.stride * indices.to(device)[:, None]
        windows = self.steps[(places + torch.arange(self.window + 1, device=device)) % self.length]
        return windows[:, :-1], windows[:, 1:]

    def to(self, device: torch.device) -> Self:
        return replace(self, steps=self.steps.to(device))

    @property
    def length(self) -> int:
        return len(self.steps)

    def rows(self, length: int) -> Self:
        """Windows that lie end to end, so that each step is predicted once."""
        length = min(length, self.length - 1)
        return replace(self, window=length, stride=length)

    def first(self, steps: int) -> Self:
        return replace(self, steps=self.steps[: steps + 1], scored=self.scored[: steps + 1])

    def below(self, symbols: int) -> Self:
        """With all but the first so many tokens unknown."""
        return replace(self, steps=self.steps * (self.steps < symbols))

    def __add__(self, other: Self) -> Self:
        steps, scored = torch.cat([self.steps, other.steps]), torch.cat([self.scored, other.scored])
        return replace(self, steps=steps, scored=scored)


class SequenceDataModule(LightningDataModule):
    """`data` is a text file or a JSON of music, either maybe gzipped, or `python_help`.

    Test and validation data that are not given are cut from the end of `data`.
    """

    train: Stream
    validation: Stream
    test: Stream
    symbols: list[str]
    """Tokens, the unknown one first and then by falling frequency, or MIDI pitches."""
    fingerprint: str

    def __init__(
        self,
        data: str,
        *,
        validation: str | None = None,
        test: str | None = None,
        unit: Unit = "characters",
        vocabulary: int = 10_000,
        steps: int | None = None,
        holdout: float = HELD_SHARE,
        window: int = 32,
        batch_size: int = 32,
    ) -> None:
        super().__init__()
        self.data, self.separate = data, {"test": test, "valid": validation}
        self.unit, self.vocabulary, self.steps, self.holdout = unit, vocabulary, steps, holdout
        self.window, self.batch_size = window, batch_size
        self.music = _is_music(data)

    def setup(self, stage: str | None = None) -> None:
        if hasattr(self, "fingerprint"):
            return
        parts = self._parts()
        if self.music:
            self.symbols = [str(pitch) for pitch in PITCHES]
        else:
            parts["train"] = parts["train"][: self.steps]
            # Tokens seen once count as unknown, so that the network learns to expect new ones.
            counts = Counter(token for token in parts["train"] if token != UNKNOWN)
            common = counts.most_common(self.vocabulary - 1)
            self.symbols = [UNKNOWN, *(str(token) for token, count in common if count > 1)]
            if len(self.symbols) < 3:
                raise DataError(f"{self.data}: too few of its {self.unit} recur. Give more text.")
        digest = hashlib.sha256(msgspec.json.encode(self.symbols))
        streams = [self._stream(parts[name]) for name in ("train", "valid", "test")]
        streams[0] = streams[0].first(self.steps or streams[0].length)
        for name, stream in zip(("training", "validation", "test"), streams, strict=True):
            if stream.scored.sum() < FEWEST_STEPS:
                raise DataError(
                    f"{self.data}: the {name} data has under {FEWEST_STEPS} steps. Give more."
                )
            digest.update(b"%d:" % stream.length + stream.steps.numpy().tobytes())
        self.train, self.validation, self.test = streams
        self.fingerprint = digest.hexdigest()[:16]

    def train_dataloader(self) -> DataLoader:
        return self.train.loader(self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return self.validation.rows(self.window).loader(self.batch_size)

    def test_dataloader(self) -> DataLoader:
        return self.test.rows(self.window).loader(self.batch_size)

    def _parts(self) -> dict[str, Part]:
        parts = _read(self.data, self.unit)
        if "train" not in parts:
            raise DataError(f"{self.data} has no pieces under 'train'. Add them.")
        for name, share in (("test", HELD_SHARE), ("valid", self.holdout)):
            if (path := self.separate[name]) is not None:
                if _is_music(path) != self.music:
                    raise DataError(f"{path} and {self.data} must both be text or both music.")
                other = _read(path, self.unit)
                parts[name] = other.get(name) or other.get("train", [])
                if parts[name] == parts["train"]:
                    raise DataError(f"{path} repeats the training data. Give other data, or none.")
            elif name not in parts:
                if not share:
                    raise DataError("There is no validation data. Give some, or hold out a share.")
                cut = len(parts["train"]) - max(1, round(share * len(parts["train"])))
                parts["train"], parts[name] = parts["train"][:cut], parts["train"][cut:]
        return parts

    def _stream(self, part: list) -> Stream:
        if not self.music:
            numbers = {token: number for number, token in enumerate(self.symbols)}
            start = LINE_END if self.unit == "words" else "\n"
            steps = torch.tensor([numbers.get(token, 0) for token in (start, *part)])
            return Stream(steps, torch.arange(len(steps)) > 0, self.window)
        chords = [chord for piece in part for chord in (None, *piece)]  # A rest before each.
        held = [(i, pitch - PITCHES[0]) for i, chord in enumerate(chords) for pitch in chord or ()]
        roll = torch.zeros(len(chords), len(PITCHES), dtype=torch.bool)
        roll[torch.tensor(held, dtype=torch.long).view(-1, 2).unbind(1)] = True
        return Stream(roll, torch.tensor([chord is not None for chord in chords]), self.window)


def _is_music(path: str) -> bool:
    return path.lower().removesuffix(".gz").endswith(".json")


def _read(data: str, unit: Unit) -> dict[str, Part]:
    text = "\n".join(topics.values()) if data == BUILT_IN else _text(Path(data).expanduser())
    if _is_music(data):
        return dict(_music(data, text))
    if unit == "characters":
        return {"train": list(text)}
    lines = filter(None, map(str.split, text.splitlines()))
    return {"train": [word for words in lines for word in (*words, LINE_END)]}


def _text(path: Path) -> str:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except UnicodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(
            f"Cannot read {path} ({error}). Give a text file, a JSON of music or {BUILT_IN}."
        ) from None
    if len(text) > MAX_BYTES:
        raise DataError(f"{path} has over {MAX_BYTES:,} characters. Use a part of it.")
    if "\0" in text:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text


def _music(path: str, text: str) -> dict[str, list[Piece]]:
    try:
        kind = list[Piece] | dict[Literal["train", "valid", "test"], list[Piece]]
        found = msgspec.json.decode(text, type=kind, strict=False)
    except msgspec.DecodeError as error:
        raise DataError(
            f"{path}: {error}. Give a list of pieces, or such lists under train, valid and test. "
            f"A piece is a list of steps, and a step a list of MIDI pitches."
        ) from None
    parts: dict = found if isinstance(found, dict) else {"train": found}
    chords = [chord for part in parts.values() for piece in part for chord in piece]
    if len(chords) > MAX_STEPS_OF_MUSIC:
        raise DataError(f"{path} has over {MAX_STEPS_OF_MUSIC:,} steps. Use fewer pieces.")
    if outside := {pitch for chord in chords for pitch in chord}.difference(PITCHES):
        raise DataError(f"{path} has the pitch {min(outside)}. Keep to the piano's, 21 to 108.")
    return parts
