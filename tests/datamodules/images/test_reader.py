import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps

from datamodules import DataError
from datamodules.images.finding import find_images
from datamodules.images.input import Input
from datamodules.images.reader import read_image, read_images, survey

pillow_heif.register_heif_opener()

COLOUR = (200, 90, 40)


def scene(width=60, height=40):
    pixels = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR)


def by_the_rule(image, size):
    upright = ImageOps.exif_transpose(image).convert("RGB")
    return np.asarray(upright.resize((size, size), Image.Resampling.BILINEAR))


def gap(a, b):
    return np.abs(np.asarray(a, int) - np.asarray(b, int)).max()


def oriented(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.fixture
def through(tmp_path):
    def through(image, name, size=16, **options):
        image.save(tmp_path / name, **options)
        return read_image(tmp_path / name, Input(size, size))

    return through


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_equals_the_documented_recipe(through, tmp_path, orientation):
    pixels = through(scene(), "a.jpg", exif=oriented(orientation))
    assert np.array_equal(pixels, by_the_rule(Image.open(tmp_path / "a.jpg"), 16))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "avif", "heic"])
def test_a_sideways_photo_is_turned_exactly_once(through, tmp_path, suffix):
    sideways = scene(96, 64).transpose(Image.Transpose.ROTATE_90)
    options = {} if suffix == "tiff" else {"quality": 95}
    pixels = through(sideways, f"a.{suffix}", exif=oriented(6).tobytes(), **options)
    assert gap(pixels, by_the_rule(scene(96, 64), 16)) < 16
    assert survey([tmp_path / f"a.{suffix}"])[0] == pytest.approx(1.5)


def test_a_large_jpeg_decoded_small_stays_close_to_the_recipe(through, tmp_path):
    photo = scene(70, 50).effect_spread(3).resize((1801, 1203), Image.Resampling.BILINEAR)
    pixels = through(photo, "a.jpg", 64, exif=oriented(6))
    assert gap(pixels, by_the_rule(Image.open(tmp_path / "a.jpg"), 64)) <= 3


@pytest.mark.parametrize(
    ("name", "dtype", "white"),
    [("a.png", "<u2", 65535), ("a.tif", ">u2", 65535), ("a.pgm", "i4", 65535), ("a.tif", "f4", 1)],
)
def test_deep_grey_is_scaled(through, name, dtype, white):
    ramp = np.arange(256).reshape(16, 16)
    pixels = through(Image.fromarray((ramp * white / 255).astype(dtype)), name)
    assert np.array_equal(pixels, np.dstack([ramp] * 3))


def png_of_16_bit_colour(values):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = b"IHDR" + struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2, 0, 0, 0)
    chunks = header, b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize("kind", ["grey.png", "colour.png", "32.tif"])
def test_deep_images_share_one_scale_and_equal_their_8_bit_twins(tmp_path, kind, bits):
    bright = np.asarray(scene(16, 16).convert("RGB" if "colour" in kind else "L"))
    twins, paths = [bright, bright // 8], [tmp_path / f"{n}{kind}" for n in range(2)]
    for twin, path in zip(twins, paths, strict=True):
        values = twin.astype(np.uint16) << (bits - 8)
        if "colour" in kind:
            path.write_bytes(png_of_16_bit_colour(values))
        else:
            Image.fromarray(values.astype("i4") if "32" in kind else values).save(path)
    _, white = survey(paths)
    assert white == 2**bits - 1
    for twin, path in zip(twins, paths, strict=True):
        assert gap(read_image(path, Input(16, 16, white=white)), np.atleast_3d(twin)) <= 1


def test_an_image_far_brighter_than_the_scale_is_refused(tmp_path):
    Image.fromarray(np.full((4, 4), 40_000, np.uint16)).save(tmp_path / "a.png")
    with pytest.raises(DataError, match="outside 0 to 1023"):
        read_image(tmp_path / "a.png", Input(4, 4, white=1023))


def test_a_tiff_in_which_zero_is_white(through):
    ramp = np.arange(256).reshape(16, 16)
    negative = Image.fromarray((65535 - ramp * 257).astype("<u2"))
    assert np.array_equal(through(negative, "a.tif", tiffinfo={262: 0})[..., 0], ramp)


def test_a_heic_in_bt_2020_is_converted(through):
    """BT.2087 gives sRGB's pure red as 0.6274, 0.0691 and 0.0164 of BT.2020's primaries."""
    red = np.rint(255 * (1.055 * np.array([0.6274, 0.0691, 0.0164]) ** (1 / 2.4) - 0.055))
    image = Image.new("RGB", (64, 64), tuple(red.astype(int)))
    options = {"color_primaries": 9, "transfer_characteristics": 13, "matrix_coefficients": 0}
    assert gap(through(image, "a.heic", quality=-1, chroma=444, **options), (255, 0, 0)) <= 8


def test_grey_of_unknown_range_is_refused(through):
    with pytest.raises(DataError, match="outside 0 to 1"):
        through(Image.new("F", (4, 4), 900.0), "a.tif")


@pytest.mark.parametrize("hidden", [0, 99])
def test_transparency_lies_on_white(through, hidden):
    palette = Image.new("P", (9, 9), 1)
    palette.putpalette([0, 0, 0, hidden, hidden, 0])
    deep = Image.fromarray(np.full((9, 9), hidden, np.uint16))
    for pixels in (
        through(Image.new("RGBA", (9, 9), (hidden, 0, 0, 0)), "a.png"),
        through(Image.new("LA", (9, 9), (hidden, 0)), "a.png"),
        through(Image.new("RGB", (9, 9), (hidden, 0, 0)), "a.png", transparency=(hidden, 0, 0)),
        through(deep, "a.png", transparency=hidden),
        through(palette, "a.png", transparency=1),
        through(palette, "a.gif", transparency=1),
    ):
        assert (pixels == 255).all()
    assert gap(through(Image.new("RGBA", (9, 9), (0, 0, 0, 51)), "a.png"), 204) == 0


@pytest.mark.parametrize(
    ("mode", "name"), [("CMYK", "a.jpg"), ("CMYK", "a.tif"), ("LAB", "a.tif"), ("RGB", "a.bmp")]
)
def test_colour_modes(through, mode, name):
    assert gap(through(Image.new("RGB", (9, 9), COLOUR).convert(mode), name), COLOUR) <= 3


def test_a_bilevel_scan_is_antialiased(through):
    stripes = Image.fromarray(np.tile([True, False], (64, 32)))
    assert gap(through(stripes, "a.tif", 4, compression="group4"), 128) <= 3


def test_colour_profiles(through):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"TEMP").replace(b"bXYZ", b"rXYZ").replace(b"TEMP", b"bXYZ")
    image = Image.new("RGB", (9, 9), COLOUR)
    assert gap(through(image, "a.png", icc_profile=swapped), COLOUR[::-1]) <= 1
    assert gap(through(image, "a.png", icc_profile=srgb), COLOUR) == 0
    assert gap(through(image, "a.png", icc_profile=b"damaged"), COLOUR) == 0


@pytest.mark.parametrize("suffix", ["tif", "gif", "mpo", "png", "webp"])
def test_the_first_frame_is_read(through, suffix):
    first, second = Image.new("RGB", (9, 9), COLOUR), Image.new("RGB", (9, 9), "blue")
    assert gap(through(first, f"a.{suffix}", save_all=True, append_images=[second]), COLOUR) <= 3


@pytest.mark.filterwarnings("error")
def test_each_unreadable_file_gets_its_reason_in_order(tmp_path):
    def png(width, height):
        header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
        chunk = b"\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header))
        return b"\x89PNG\r\n\x1a\n" + chunk + b"\0\0\0\1IDAT"

    scene().save(tmp_path / "good.jpg")
    scene().save(tmp_path / "script.jpg", "EPS")
    files = {
        "cut.jpg": ((tmp_path / "good.jpg").read_bytes()[:-99], "truncated"),
        "empty.jpg": (b"", "empty"),
        "page.jpg": (b"<html>Not found</html>", "not an image"),
        "script.jpg": ((tmp_path / "script.jpg").read_bytes(), "not an image"),
        "raw.NEF": (b"MM\0*", "NEF files are not read"),
        "huge.png": (png(20_000, 20_000), "megapixels"),
        "vast.png": (png(900_000, 900_000), "megapixels"),
        "phone.png": (png(16_320, 12_240), "truncated"),  # 200 megapixels pass the limit.
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "pipe.jpg")
    results = list(
        read_images([tmp_path / n for n in [*files, "pipe.jpg", "good.jpg"] * 2], Input(8, 8))
    )
    for (_, reason), result in zip(files.values(), results, strict=False):
        assert reason in result
    assert results[8] == results[18] == "no such file"
    assert results[9].shape == results[19].shape == (8, 8, 3)


def test_finding_images(tmp_path, save):
    wanted = ["A.JPG", "b", "c.2024", "deep/er/d.png"]
    save(*wanted, "._A.JPG", "Thumbs.db", "__MACOSX/e.png", "deep/.ipynb_checkpoints/f.png")
    (tmp_path / "notes.txt").write_text("BM is how a bitmap starts")
    (tmp_path / "deep/up").symlink_to(tmp_path)
    (tmp_path / "deep/self").symlink_to(tmp_path / "deep/self")
    assert find_images([tmp_path]) == [tmp_path / name for name in wanted]
    assert find_images([tmp_path / "deep", tmp_path / "b"]) == [
        tmp_path / wanted[3],
        tmp_path / "b",
    ]
    for missing in ("~nobody-at-all.jpg", "x" * 5000, ""):
        with pytest.raises(DataError, match="no file or folder"):
            find_images([missing])


def test_the_reader_imports_nothing_heavy_and_changes_no_setting(tmp_path, save):
    save("a.png")
    code = """
import sys, warnings, numpy
from PIL import Image
before = Image.MAX_IMAGE_PIXELS, list(warnings.filters)
from datamodules.images.reader import Input, read_image
read_image(sys.argv[1], Input(8, 8))
assert not {'torch', 'lightning'} & set(sys.modules)
assert (Image.MAX_IMAGE_PIXELS, warnings.filters) == before and 'HEIF' not in Image.OPEN
"""
    command = [sys.executable, "-c", code, tmp_path / "a.png"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[3])
