"""The standard sets, in their real formats but tiny, from a server on the loopback address."""

import bz2
import errno
import gzip
import hashlib
import io
import pickle
import struct
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from torchvision import datasets

from datamodules import DataError
from datamodules.images import downloads
from datamodules.images.named import read_named

LABELS = np.arange(4, dtype="u1") % 2
ROWS = np.arange(96, dtype="u1")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        content = self.server.files[self.path[1:]]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.starts.append(start)
        fault = self.server.faults.pop(0) if self.server.faults else None
        start *= fault != "no ranges"
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(content) - start)
        self.end_headers()
        end = start + 10 if fault in ("cut", "stall") else None
        self.wfile.write(content[::-1] if fault == "wrong" else content[start:end])
        if fault == "stall":
            self.server.closing.wait()

    def log_message(self, *arguments):
        pass


def md5(content):
    return hashlib.md5(content).hexdigest()


def tarred(folder, files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.fixture
def server(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.starts, server.faults, server.closing = {}, [], [], threading.Event()
    url = f"http://127.0.0.1:{server.server_port}/"
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def serve(name, content):
        server.files[name] = content
        return md5(content)

    def replace(source, **values):
        for key, value in values.items():
            monkeypatch.setattr(source, key, value)

    idx = {
        "images": struct.pack(">4i", 2051, 4, 28, 28) + bytes(4 * 784),
        "labels": struct.pack(">2i", 2049, 4) + LABELS.tobytes(),
    }
    names = [name for name, _ in datasets.MNIST.resources]
    resources = [(name, serve(name, gzip.compress(idx[name.split("-")[1]]))) for name in names]
    replace(datasets.MNIST, mirrors=[url], resources=resources)

    usps = bz2.compress("".join(f"{y + 1}{' 1:0.5' * 256}\n" for y in LABELS).encode())
    splits = {
        s: [url + s, file, serve(s, usps)] for s, (_, file, _) in datasets.USPS.split_list.items()
    }
    replace(datasets.USPS, split_list=splits)

    batch = pickle.dumps({"data": np.zeros((4, 3072), "u1"), "labels": LABELS.tolist()})
    meta = pickle.dumps({"label_names": ["a", "b"]})
    cifar = tarred("cifar-10-batches-py", {"batch": batch, "meta": meta})
    replace(datasets.CIFAR10, url=url + "cifar", tgz_md5=serve("cifar", cifar))
    replace(datasets.CIFAR10, train_list=[["batch", md5(batch)]], test_list=[["batch", md5(batch)]])
    replace(datasets.CIFAR10, meta={"filename": "meta", "key": "label_names", "md5": md5(meta)})

    x, y = np.tile(ROWS, 4 * 3 * 96).tobytes(), (LABELS + 1).tobytes()  # Column by column.
    stl = {"train_X.bin": x, "test_X.bin": x, "train_y.bin": y, "test_y.bin": y}
    stl = tarred("stl10_binary", stl | {"class_names.txt": b"a\nb\n", "unlabeled_X.bin": x})
    replace(datasets.STL10, url=url + "stl", tgz_md5=serve("stl", stl))

    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.closing.set()
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("name", "side"), [("cifar10", 32), ("stl10", 32), ("mnist", 28), ("usps", 16)]
)
def test_a_set_is_downloaded_once(server, tmp_path, name, side):
    for _ in range(2):
        data = read_named(name, tmp_path)
        assert data.train.images.shape[:3] == data.test.images.shape[:3] == (4, side, side)
        assert data.train.labels.tolist() == [0, 1, 0, 1]
        server.files.clear()
    assert {path.suffix for path in tmp_path.iterdir()} <= {".npz", ".lock"}


def test_stl10_is_upright(server, tmp_path):
    image = read_named("stl10", tmp_path).train.images[0, 1:-1, :, 0]
    assert (image == ROWS[4:-3:3, None]).all()


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        (["cut"], [0, 10]),
        (["stall"], [0, 10]),
        (["cut", "no ranges"], [0, 10]),
        (["wrong"], [0, 0]),
    ],
)
def test_a_download_gets_past_a_fault(server, tmp_path, monkeypatch, faults, starts):
    monkeypatch.setattr(downloads, "STALL_SECONDS", 0.5 if "stall" in faults else 30)
    server.faults += faults
    assert read_named("cifar10", tmp_path).classes == ["a", "b"]
    assert server.starts == starts


def test_the_next_run_continues_a_failed_download(server, tmp_path):
    server.faults += ["cut", "cut"]
    with pytest.raises(DataError, match=r"Could not download .*closed early.*\.npz"):
        read_named("cifar10", tmp_path)
    read_named("cifar10", tmp_path)
    assert server.starts == [0, 10, 20]


def test_a_copy_that_torchvision_made_is_used(server, tmp_path):
    (tmp_path / "usps.bz2").write_bytes(server.files["train"])
    (tmp_path / "usps.t.bz2").write_bytes(server.files["test"])
    assert len(read_named("usps", tmp_path).train) == 4
    assert not server.starts and (tmp_path / "usps.bz2").exists()


def test_a_full_disk_is_not_blamed_on_the_connection(server, tmp_path, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", full)
    with pytest.raises(DataError, match=r"Cannot save usps .*No space left.*Make room"):
        read_named("usps", tmp_path)
