"""The standard sets, from the addresses and checksums that torchvision keeps."""

import hashlib
import shutil
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import numpy as np
from filelock import FileLock
from PIL import Image
from tqdm import tqdm

from .. import DataError
from ..disk import NO_ROOM, READ_ONLY, written_whole
from .arrays import from_arrays
from .resizing import fit

STALL_SECONDS = 30
_ATTEMPTS = 2
_STL_FILES = ("train_X.bin", "train_y.bin", "test_X.bin", "test_y.bin", "class_names.txt")

Arrays = dict[str, np.ndarray]


def download(name: str, path: Path) -> None:
    """Write the set as an .npz, from torchvision's copy in the same folder if there is one."""
    folder = path.with_suffix(".download")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if path.exists():
                return
            arrays = _existing_copy(name, path.parent) or _downloaded(name, folder)
            from_arrays(arrays)
            with written_whole(path, sum(array.nbytes for array in arrays.values())) as file:
                np.savez(file, allow_pickle=False, **arrays)
            shutil.rmtree(folder, ignore_errors=True)
    except Exception as error:  # The network, the archive and the disk can each fail.
        if _is_disk_error(error):
            raise DataError(
                f"Cannot save {name} in {path.parent} ({_one_line(error)}). "
                "Make room there, or choose another data_dir."
            ) from error
        raise DataError(
            f"Could not download {name} ({_one_line(error)}). Check the connection and try again, "
            f"which continues the download, or put the set at {path}."
        ) from error


def fetch(urls: Sequence[str], path: Path, md5: str) -> None:
    """Complete the file from any of these mirrors. What has arrived is kept for the next try."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    errors: list[Exception] = []
    for url in [*urls] * _ATTEMPTS:
        try:
            _append(url, path)
        except (OSError, HTTPException) as error:
            if _is_disk_error(error):
                raise
            errors.append(error)
            continue
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
        if digest.hexdigest() == md5:
            return
        path.write_bytes(b"")
        errors.append(OSError(f"{url} has the wrong checksum"))
    raise errors[0]


def _append(url: str, path: Path) -> None:
    have = path.stat().st_size
    try:
        request = Request(url, headers={"Range": f"bytes={have}-"} if have else {})
        response = urlopen(request, timeout=STALL_SECONDS)
    except HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # There is no more.
        raise
    have *= response.status == HTTPStatus.PARTIAL_CONTENT
    total = have + int(response.headers.get("Content-Length", 0))
    bar = tqdm(None, path.name, total, False, unit="B", unit_scale=True, initial=have, disable=None)
    with response, bar, path.open("ab" if have else "wb") as file:
        while block := response.read1(2**20):
            bar.update(file.write(block))
    if path.stat().st_size < total:
        raise ConnectionError("the connection closed early")


def _existing_copy(name: str, root: Path) -> Arrays | None:
    with suppress(Exception):  # Missing or damaged, in whatever way.
        return _read(name, root, unpack=False)
    return None


def _downloaded(name: str, root: Path) -> Arrays:
    from torchvision.datasets import CIFAR10, MNIST, STL10, USPS

    if name == "mnist":
        for file, md5 in MNIST.resources:
            fetch([mirror + file for mirror in MNIST.mirrors], root / "MNIST" / "raw" / file, md5)
    elif name == "usps":
        for url, file, md5 in USPS.split_list.values():
            fetch([url], root / file, md5)
    else:
        source = STL10 if name == "stl10" else CIFAR10
        fetch([source.url], root / source.filename, source.tgz_md5)
    if name == "stl10":  # Most of its archive is unlabelled images, which stay packed.
        with tarfile.open(root / STL10.filename, "r|gz") as tar:
            for member in tar:
                file = Path(member.name).name
                if file in _STL_FILES and (content := tar.extractfile(member)):
                    with written_whole(root / STL10.base_folder / file) as target:
                        shutil.copyfileobj(content, target)
    return _read(name, root, unpack=True)


def _read(name: str, root: Path, unpack: bool) -> Arrays:
    """Told to download, torchvision finds the files in place and only unpacks them."""
    from torchvision import datasets

    arrays: Arrays = {}
    classes = list("0123456789")
    for split in ("train", "test"):
        if name == "stl10":
            folder = root / datasets.STL10.base_folder
            images = np.fromfile(folder / f"{split}_X.bin", np.uint8).reshape(-1, 3, 96, 96)
            x = np.array([fit(Image.fromarray(image.T), 32) for image in images])
            y = np.fromfile(folder / f"{split}_y.bin", np.uint8) - 1
            classes = (folder / "class_names.txt").read_text(encoding="utf-8").splitlines()
        else:
            data = getattr(datasets, name.upper())(root, train=split == "train", download=unpack)
            x, y, classes = data.data, data.targets, data.classes if name == "cifar10" else classes
        arrays |= {f"x_{split}": np.asarray(x), f"y_{split}": np.asarray(y).astype(np.int64)}
    return arrays | {"classes": np.array(classes)}


def _is_disk_error(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in NO_ROOM + READ_ONLY


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:200]
