"""The files that a label table means, though it was written on another system or elsewhere."""

import os
import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from .. import DataError
from .catalogue import ANNOTATION_FOLDER, listed, split_named
from .finding import has_image_suffix, list_folder

_PROBES = 100
_MOST_SUBFOLDERS = 200
_ADDRESS = re.compile(r"(?:[a-z][a-z0-9]+://[^/]*)?/data/local-files/\?d=|[a-z][a-z0-9]+://[^/]*")
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}-")  # Label Studio's.

Place = tuple[Path, int]
"""A folder, and how many leading parts of each path to drop. -1 keeps only the name."""


def locate(texts: list[str], folder: Path, split: str) -> list[Path]:
    """All paths are read by one rule, so a missing file is never replaced by a namesake.

    `split` says which folder is meant where several, such as train/ and test/, have the names.
    """

    @cache
    def entries(parent: Path) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in os.listdir(parent) if os.path.isdir(parent) else []:  # noqa: PTH112, PTH208
            stem = Path(name).stem if has_image_suffix(name) else name
            for key in {name, stem, name.replace(" ", "_")}:
                names.setdefault(_folded(key), []).append(name)
        return names

    def find(place: Place, parts: list[str]) -> Path | None:
        base, cut = place
        path = base.joinpath(*parts[cut:])
        try:
            if not path.is_file():
                path = base
                for part in parts[cut:]:
                    matches = entries(path).get(_folded(part), [])
                    if not matches and "upload" in parts and _UPLOAD_PREFIX.match(part):
                        matches = entries(path).get(_folded(part.partition("-")[2]), [])
                    path /= matches[0] if len(matches) == 1 else part
            return path if path.is_file() else None
        except OSError:
            return None

    paths = list(map(_parts, texts))
    probes = paths[:: len(paths) // _PROBES + 1]
    for places in _places(folder, probes):
        hits = {at: {i for i, parts in enumerate(probes) if find(at, parts)} for at in places}
        found = [at for at in places if hits[at]]
        if sum(map(len, hits.values())) > len(set().union(*hits.values())):
            meant = [at for at in found if split in map(split_named, at[0].parts[-2:])]
            if len(meant) != 1:
                where = listed(base.name for base, _ in found)
                raise DataError(f"its files could be in {where}. Add the folder to each path.")
            found = meant
        if found:
            base, cut = found[0]
            return [
                next(filter(None, (find(at, parts) for at in found)), base.joinpath(*parts[cut:]))
                for parts in paths
            ]
    raise DataError(
        f"found none of its files, such as {listed(texts[:1])}. Start paths at the table's folder."
    )


def _parts(text: str) -> list[str]:
    """An address counts as a path on another machine. Nothing is downloaded."""
    if address := _ADDRESS.match(text):
        text = "/" + unquote(text[address.end() :].partition("?")[0]).lstrip("/")
    elif text.startswith("/data/upload/"):
        text = unquote(text)
    return list(Path(text.replace("\\", "/")).parts)


def _places(folder: Path, probes: list[list[str]]) -> Iterator[list[Place]]:
    """Where to look, the likeliest first. The files may be spread over the places of one list."""
    yield [(folder, 0)]
    absolute = [p for p in probes if p and re.fullmatch(r"/+|[A-Za-z]:\\?", p[0])]
    for cut in range(1, min(max(map(len, absolute), default=0), 32)):
        yield [(folder, cut)]
    parent = folder.absolute().parent
    yield [(parent, 0)]
    level = [parent if ANNOTATION_FOLDER.fullmatch(folder.name) else folder]
    for _ in range(2):
        level = [subfolder for each in level for subfolder in list_folder(each)[0]]
        yield [(subfolder, -1 if absolute else 0) for subfolder in level]
        if len(level) > _MOST_SUBFOLDERS:
            break
    yield [(Path(), 0)]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
