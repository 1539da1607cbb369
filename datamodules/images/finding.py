"""The images in folders, without what operating systems and archives leave among them."""

import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from .. import DataError
from ..disk import existing
from .reader import IMAGE_SUFFIXES, looks_like_image

_SYSTEM_NAMES = {
    *("__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"),
    *("lost+found", "thumbs.db", "desktop.ini"),
}


def find_images(paths: Iterable[Path | str]) -> list[Path]:
    """The given files, and the images at any depth in the given folders."""
    found: list[Path] = []
    for text in paths:
        if (path := existing(text)) is None:
            raise DataError(f"There is no file or folder {str(text)!r}. Check the path.")
        found += _walk(path, set()) if path.is_dir() else [path]
    return found


def list_folder(folder: Path) -> tuple[list[Path], list[Path]]:
    """Subfolders and images by name, without system files or links that lead back up."""
    folders, images = [], []
    for entry in _entries(folder):
        path = folder / entry.name
        if not os.path.isdir(path):  # noqa: PTH112 - pathlib raises where access is denied.
            if looks_like_image(path):
                images.append(path)
        elif not (entry.is_symlink() and folder.resolve().is_relative_to(path.resolve())):
            folders.append(path)
    return folders, images


def list_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    named = (folder / e.name for e in _entries(folder) if e.name.lower().endswith(suffixes))
    return list(filter(os.path.isfile, named))


def has_image_suffix(name: str) -> bool:
    """Of a path, or of an address with a query."""
    name = name.partition("?")[0] if "://" in name and "?d=" not in name else name
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            entries = [
                e for e in listing if e.name[0] != "." and e.name.lower() not in _SYSTEM_NAMES
            ]
    except OSError as error:
        raise DataError(f"Cannot list {folder}: {error.strerror}.") from error
    return sorted(entries, key=lambda entry: unicodedata.normalize("NFC", entry.name))


def _walk(folder: Path, seen: set[Path]) -> list[Path]:
    if (real := folder.resolve()) in seen:
        return []
    seen.add(real)
    subfolders, images = list_folder(folder)
    return images + [path for subfolder in subfolders for path in _walk(subfolder, seen)]
