"""A failed write names the user's file."""

import errno
import os

import pytest

from datamodules.disk import written_whole


def test_a_full_disk_names_the_file_and_its_size(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    path = tmp_path / "model.onnx"
    with pytest.raises(OSError, match=r"for 1\.5 MB") as raised, written_whole(path, 1_500_000):
        pass
    assert raised.value.filename == str(path) and not list(tmp_path.iterdir())


def test_a_read_only_disk_names_the_file(tmp_path, monkeypatch):
    def read_only(path, *_, **__):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    for name in ("open", "unlink"):
        monkeypatch.setattr(type(tmp_path), name, read_only)
    with pytest.raises(OSError, match="Read-only") as raised, written_whole(tmp_path / "a"):
        pass
    monkeypatch.undo()
    assert raised.value.filename == str(tmp_path / "a")
