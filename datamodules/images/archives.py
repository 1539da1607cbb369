"""Zip and tar archives, unpacked into the cache folder."""

import hashlib
import re
import shutil
import stat
import tarfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import IO

from filelock import FileLock

from .. import DataError
from ..disk import NO_ROOM, size_text
from .finding import list_files, list_folder
from .label_tables import TABLE_SUFFIXES

MAX_BYTES = 32 * 2**30
MAX_FILES = 2_000_000
_ZIP_SUFFIXES = (".zip", ".tm")  # A Teachable Machine project is a zip.
ARCHIVE_SUFFIXES = (*_ZIP_SUFFIXES, ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

_ENDING = re.compile(r"(-samples)?(\.tar)?\.\w+$", re.IGNORECASE)
_KEEP_SECONDS = 14 * 24 * 3600


def unpacked(path: Path, cache_dir: Path) -> Path:
    """The folder with the content of an archive, or of a folder of archives; else `path` itself."""
    if path.name.lower().endswith(ARCHIVE_SUFFIXES) and path.is_file():
        path = _unpacked({path: ""}, cache_dir)
    if path.is_dir() and (archives := list_files(path, ARCHIVE_SUFFIXES)):
        folders, images = list_folder(path)
        if not folders and not images:
            sources = {archive: _ENDING.sub("", archive.name) for archive in archives}
            return _unpacked(
                sources | dict.fromkeys(list_files(path, TABLE_SUFFIXES), ""), cache_dir
            )
    return path


def _unpacked(sources: dict[Path, str], cache_dir: Path) -> Path:
    """One folder with each source in its subfolder. It is reused until a source changes."""
    source = next(iter(sources))
    try:
        stamps = [
            (path.absolute(), path.stat().st_size, path.stat().st_mtime_ns) for path in sources
        ]
        folder = cache_dir / "archives" / hashlib.sha256(ascii(stamps).encode()).hexdigest()[:32]
        folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        partial = folder.with_suffix(".partial")
        with FileLock(folder.with_suffix(".lock")):
            if not folder.is_dir():
                _evict(folder.parent)
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                try:
                    room = _Room(shutil.disk_usage(partial).free)
                    for source, subfolder in sources.items():
                        _write(source, partial / subfolder, room)
                    partial.rename(folder)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
            folder.touch()
        return folder
    except Exception as error:  # Each decompressor has its own errors for damaged bytes.
        if isinstance(error, DataError):
            cause = str(error)
        elif isinstance(error, OSError) and (error.errno in NO_ROOM or error.filename):
            cause = f"{error.strerror} ({error.filename or cache_dir})."
        else:
            cause = (
                f"{' '.join(str(error).split())[:200]}. Download it again, or unpack it yourself."
            )
        raise DataError(f"Cannot unpack {source} into {cache_dir}: {cause}") from error


class _Room:
    """Counts what is unpacked against the limits and the free disk."""

    def __init__(self, free: int) -> None:
        self.free, self.bytes, self.files = free, 0, 0

    def claim(self, size: int, files: int = 1) -> None:
        self.bytes, self.files = self.bytes + size, self.files + files
        if self.bytes > MAX_BYTES or self.files > MAX_FILES:
            raise DataError(
                f"it holds more than {MAX_BYTES // 2**30} GiB or {MAX_FILES:,} files. "
                "Unpack it yourself, and give the folder."
            )
        if self.bytes > self.free:
            raise DataError(
                f"it needs {size_text(self.bytes)} or more, and {size_text(self.free)} are "
                "free. Make room, or choose another cache folder."
            )


def _write(source: Path, folder: Path, room: _Room) -> None:
    """Only plain files are written, so no link can lead outside the folder."""
    for name, content in _members(source, room):
        path = PureWindowsPath(name)  # It splits at both slashes.
        if path.anchor or any(part == ".." or PureWindowsPath(part).drive for part in path.parts):
            raise DataError(
                f"{name!r} lies outside the archive. Pack it again from its own folder."
            )
        target = folder.joinpath(*path.parts)
        target.parent.mkdir(parents=True, exist_ok=True)
        with content, target.open("wb") as file:
            shutil.copyfileobj(content, file)


def _members(source: Path, room: _Room) -> Iterator[tuple[str, IO[bytes]]]:
    if source.name.lower().endswith(_ZIP_SUFFIXES):
        with zipfile.ZipFile(source) as archive:
            members = [each for each in archive.filelist if not each.filename.endswith(("/", "\\"))]
            room.claim(sum(member.file_size for member in members), len(members))
            for member in members:
                if not stat.S_ISLNK(member.external_attr >> 16):
                    yield _zip_name(member), archive.open(member)
    elif source.name.lower().endswith(ARCHIVE_SUFFIXES):
        with tarfile.open(source) as tar:
            for entry in tar:
                room.claim(entry.size)
                if entry.isfile() and (content := tar.extractfile(entry)):
                    yield entry.name, content
    else:
        yield source.name, source.open("rb")


def _zip_name(member: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 names without the flag that says so."""
    with suppress(UnicodeError):
        if not member.flag_bits & 0x800:
            return member.filename.encode("cp437").decode()
    return member.filename


def _evict(folder: Path) -> None:
    for entry in folder.glob("[0-9a-f]" * 32):
        with suppress(OSError):
            if time.time() - entry.stat().st_mtime > _KEEP_SECONDS:
                entry.rename(partial := entry.with_suffix(".partial"))
                shutil.rmtree(partial)
