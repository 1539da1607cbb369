import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageEnhance, ImageOps
from sklearn.datasets import load_digits

from datamodules.images import duplicates
from datamodules.images.duplicates import find_copies, find_groups
from datamodules.images.signatures import recognised, signatures_of
from datamodules.images.thumbnails import thumbnails_of
from tests.scenes import scene


def frame(burst, number):
    """The burst's scene, under too much that moves for the pixels alone to call it a copy."""
    return Image.blend(scene(burst), scene((burst, number + 1)), 0.31)


def recompressed(image):
    image.save(file := io.BytesIO(), "JPEG", quality=75)
    return Image.open(file)


def small(images):
    return thumbnails_of(np.asarray(image)[None] for image in images)


def same_partition(groups, truth):
    return len(set(groups)) == len(set(truth)) == len(set(zip(groups, truth, strict=True)))


EDITS = {
    "resized": lambda image: image.resize((45, 45)),
    "recompressed": recompressed,
    "mirrored": ImageOps.mirror,
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.4),
    "turned": lambda image: image.rotate(4, Image.Resampling.BILINEAR),
    "cropped": lambda image: image.crop((4, 2, 62, 60)),
}
SCENES = [scene(seed) for seed in range(60)]
BURSTS = np.arange(60) // 5
FRAMES = [frame(number // 5, number) for number in range(60)]


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edited_copy_joins_its_original_and_nothing_else(edit):
    groups = find_groups(small([*SCENES, *map(edit, SCENES[:20])]))
    assert same_partition(groups, [*range(60), *range(20)])


def test_copies_are_found_where_the_search_is_approximate(monkeypatch):
    monkeypatch.setattr(duplicates, "_LEAF_SIZE", 40)
    groups = find_groups(small([*SCENES, *map(ImageOps.mirror, map(recompressed, SCENES))]))
    assert same_partition(groups, [*range(60)] * 2)


def test_a_mirror_image_in_another_class_is_no_copy():
    thumbnails = small([*SCENES[:20], *map(ImageOps.mirror, SCENES[:20])])
    assert len(set(find_groups(thumbnails, np.arange(40) // 20))) == 40


def test_digits_that_look_alike_stay_apart():
    digits = load_digits()
    thumbnails = thumbnails_of([np.uint8(digits.images[:900] * 15)])
    paths = [Path(f"{number}.png") for number in range(900)]
    assert len(set(find_groups(thumbnails, digits.target[:900], paths))) == 900


def test_parts_under_a_fixed_camera_stay_apart():
    assert len(set(find_groups(small(Image.blend(scene(99), s, 0.15) for s in SCENES)))) == 60


@pytest.mark.parametrize("name", ["{burst:03}_{number}.jpg", "IMG_{number:04}.jpg"])
def test_names_and_pixels_together_show_a_burst(name):
    paths = [Path(name.format(burst=n // 5, number=n)) for n in range(60)]
    assert len(set(find_groups(small(FRAMES)))) > 50
    assert same_partition(find_groups(small(FRAMES), paths=paths), BURSTS)


@pytest.mark.parametrize(
    "name", ["IMG_{1:04}", "cat_{1}", "2024_{1:03}", "day{0}_{1}", "{0} ({1})"]
)
def test_names_alone_join_nothing(name):
    paths = [Path(name.format(number // 12, number) + ".jpg") for number in range(60)]
    assert len(set(find_groups(small(SCENES), paths=paths))) == 60


def test_capture_times_show_a_burst(tmp_path):
    names = np.random.default_rng(0).permutation(60)
    paths = [tmp_path / f"{name}.jpg" for name in names]
    for number, (image, path) in enumerate(zip(FRAMES, paths, strict=True)):
        exif = Image.Exif()
        time = f"2025:05:01 10:{number // 5:02}:{number % 5:02}"
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time
        image.save(path, exif=exif)
    assert same_partition(find_groups(small(FRAMES), paths=paths), BURSTS)


def test_roboflow_names_are_copies_whatever_the_edit():
    images = [image.rotate(turn) for image in SCENES[:10] for turn in (0, 90, 270)]
    paths = [Path(f"p{n // 3}_jpg.rf.{n * 7**40:032x}.jpg") for n in range(30)]
    assert same_partition(find_groups(small(images), paths=paths), np.arange(30) // 3)


def test_one_set_is_matched_against_another():
    test = [*map(EDITS["turned"], SCENES[:3]), *SCENES[40:], SCENES[-1]]
    assert np.flatnonzero(find_copies(small([*SCENES[:40], *test]), 40)).tolist() == [0, 1, 2]


@pytest.mark.parametrize("edit", ["resized", "recompressed", "mirrored", "brightened"])
def test_a_signature_outlasts_an_edit(edit):
    known = signatures_of(small(SCENES[:30]))
    assert known.nbytes == 30 * 32
    found = recognised(signatures_of(small(map(EDITS[edit], SCENES))), known)
    assert found.tolist() == [True] * 30 + [False] * 30


def test_blank_images_and_tiny_sets():
    blanks = [Image.new("L", (8, 8), shade) for shade in (0, 0, 9, 255)]
    assert same_partition(find_groups(small(blanks), paths=[Path("a.png")] * 4), [0, 0, 1, 2])
    assert [len(find_groups(small(SCENES[:count]))) for count in range(4)] == [0, 1, 2, 3]
    assert not recognised(signatures_of(small(SCENES)), signatures_of(small([]))).any()


def test_the_search_needs_no_torch():
    code = "import sys, datamodules.images.duplicates; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
