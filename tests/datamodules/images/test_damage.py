"""Damaged files may be skipped or refused in one line, and nothing else."""

import io
import random
import zipfile

import numpy as np
import pytest
from PIL import Image

from datamodules import DataError

PIXELS = np.random.default_rng(0).integers(256, size=(6, 16, 16, 3), dtype=np.uint8)


def damaged(content, seed):
    rng = random.Random(seed)
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(min(len(content), rng.choice([130, 10**6])) + 1)
        noise = rng.choice([rng.randbytes(1), b"\0", b"\xff" * 4, b'"', b",", b"\n", b"9", b"/"])
        content[at : at + rng.choice([0, len(noise), len(noise), len(noise), 30, 10**6])] = noise
    return bytes(content)


def outcomes(load, path, contents):
    seen = set()
    for content in contents:
        path.write_bytes(content)
        try:
            load(path)
            seen.add("read")
        except DataError as error:
            assert "\n" not in str(error)
            seen.add("refused")
    return seen


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_images(tmp_path, save, load):
    save("a/1.png", "a/2.png", "b/1.png", "b/2.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    for suffix in ("jpeg", "png", "gif", "tiff", "webp", "bmp", "avif", "ppm"):
        Image.fromarray(PIXELS[0]).save(file := io.BytesIO(), suffix, exif=exif)
        for seed in range(40):
            (tmp_path / f"a/{seed}-.{suffix}").write_bytes(damaged(file.getvalue(), seed))
    module = load(tmp_path)
    assert len(module.train) + len(module.test) + len(module.skipped) == 324
    assert 100 < len(module.skipped) < 320
    assert all(reason and "\n" not in reason for _, reason in module.skipped)


def test_damaged_tables(tmp_path, save, load):
    save(*(f"img/{i}.png" for i in range(6)))
    rows = "".join(f"img/{i}.png,{'ab'[i % 2]}\n" for i in range(6)).encode()
    contents = (damaged(b"path,label\n" * (seed % 2) + rows, seed) for seed in range(300))
    assert outcomes(load, tmp_path / "t.csv", contents) == {"read", "refused"}


def test_damaged_archives(tmp_path, load):
    def archive(seed):
        """Half are damaged inside, where no checksum notices."""
        arrays = {"x_train": PIXELS, "y_train": np.arange(6) % 2, "classes": np.array(["a", "b"])}
        with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as members:
            for number, (key, array) in enumerate(arrays.items()):
                np.save(member := io.BytesIO(), array)
                content = member.getvalue()
                members.writestr(key, damaged(content, seed) if seed % 6 == number else content)
        return file.getvalue() if seed % 6 < 3 else damaged(file.getvalue(), seed)

    assert outcomes(load, tmp_path / "a.npz", map(archive, range(300))) == {"read", "refused"}
