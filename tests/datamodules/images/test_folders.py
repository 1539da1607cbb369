"""One small data set, laid out as labelling tools, data hubs and competitions export it."""

import io
import json
import shutil
import tarfile
import zipfile

import pytest
from PIL import Image

from datamodules import DataError
from datamodules.images import archives
from datamodules.images.archives import unpacked
from datamodules.images.folders import read_folder

CLASSES = ["ant", "bee", "cow"]
ROWS = [
    {"n": n, "label": CLASSES[n % 3], "split": "test" if n > 8 else "train", "hash": f"{n:08x}"}
    for n in range(12)
]
TRAIN, TEST = ROWS[:9], ROWS[9:]


def lines(header, form, rows=ROWS):
    return header + "".join(form.format(**row) + "\n" for row in rows)


def one_hot(rows):
    flags = [
        {"n": r["n"], "flags": ", ".join(str(int(r["label"] == c)) for c in CLASSES)} for r in rows
    ]
    return lines("filename, ant, bee, cow\n", "p{n}.jpg, {flags}", flags)


def label_studio(row):
    cancelled = {"was_cancelled": True, "result": [{"value": {"choices": ["dog"]}}]}
    return {
        "data": {"image": "/data/upload/3/{hash}-p_{n}.jpg".format(**row)},
        "annotations": [cancelled, {"result": [{"value": {"choices": [row["label"]]}}]}],
    }


def edge_impulse(row):
    label = {"type": "label", "label": row["label"]}
    return {"path": "{split}ing/p{n}.jpg".format(**row), "category": row["split"], "label": label}


COCO = {
    "images": [{"id": row["n"], "file_name": "p{n}.jpg".format(**row)} for row in ROWS],
    "annotations": [{"image_id": row["n"], "category_id": row["n"] % 3} for row in ROWS],
    "categories": [{"id": number, "name": name} for number, name in enumerate(CLASSES)],
}
METADATA = '{{"file_name": "p{n}.jpg", "label": "{label}"}}'
# Where each image lies, the other files, and the numbers of training and test images.
LAYOUTS = {
    "wrapped": ("Set v2/data/{split}/{label}/p{n}.jpg", {"Set v2/notes.txt": "Hello"}, (9, 3)),
    "images beside annotations": ("Images/{label}/p{n}.jpg", {"Annotation/a.xml": ""}, (12, 0)),
    "roboflow": (
        "{split}/p{n}.jpg",
        {"train/_classes.csv": one_hot(TRAIN), "test/_classes.csv": one_hot(TEST)},
        (9, 3),
    ),
    "hugging face": (
        "{split}/p{n}.jpg",
        {
            "train/metadata.jsonl": lines("", METADATA, TRAIN),
            "test/metadata.csv": lines("file_name,label\n", "p{n}.jpg,{label}", TEST),
        },
        (9, 3),
    ),
    "kaggle": (
        "{split}_images/p{n}.jpg",
        {
            "train.csv": lines("id,breed\n", "p{n},{label}", TRAIN),
            "test.csv": lines("id,width\n", "p{n},8", TEST),
            "sample_submission.csv": lines("id,breed\n", "p{n},ant", TEST),
        },
        (9, 0),
    ),
    "batches": (
        "part_{split}_1/p{n}.jpg",
        {"metadata.csv": lines("image_id,label\n", "p{n},{label}")},
        (12, 0),
    ),
    "lists": (
        "images/p {n}.jpg",
        {
            "meta/train.txt": lines("", "p {n}.jpg {label}", TRAIN),
            "meta/test.txt": lines("", "p {n}.jpg {label}", TEST),
            "meta/classes.txt": "ant\nbee\ncow\n",
        },
        (9, 3),
    ),
    "label studio": (
        "images/p {n}.jpg",
        {
            "export.json": json.dumps(list(map(label_studio, ROWS))),
            "export.csv": lines("choice,id,image\n", "{label},{n},/data/upload/3/{hash}-p_{n}.jpg"),
        },
        (12, 0),
    ),
    "edge impulse": (
        "{split}ing/p{n}.jpg",
        {"info.labels": json.dumps({"version": 1, "files": list(map(edge_impulse, ROWS))})},
        (9, 3),
    ),
    "coco without boxes": ("p{n}.jpg", {"labels.json": json.dumps(COCO)}, (12, 0)),
    "dotted names": ("{split}ing/{label}.p{n}.jpg", {}, (9, 3)),
    "numbered names": ("pets/{label}_{n}.jpg", {}, (12, 0)),
    "teachable machine": ("{label}-!-{n}.jpg", {"manifest.json": '{"type": "image"}'}, (12, 0)),
    "predictions beside classes": (
        "{label}/p{n}.jpg",
        {"labels.csv": lines("path,label\n", "{label}/p{n}.jpg,ant")},
        (12, 0),
    ),
}


@pytest.fixture
def write(tmp_path, save):
    def write(form, others=None):
        save(*(f"set/{form.format(**row)}" for row in ROWS))
        for name, text in (others or {}).items():
            (tmp_path / "set" / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / "set" / name).write_text(text)
        return tmp_path / "set"

    return write


def assert_right(catalogue, form, sizes):
    assert catalogue.classes == CLASSES
    assert (len(catalogue.train), len(catalogue.test)) == sizes
    truth = {form.format(**row).split("/")[-1]: row["label"] for row in ROWS}
    found = catalogue.everything
    assert all(path.is_file() for path in found.images)
    assert [truth[path.name] for path in found.images] == [CLASSES[i] for i in found.labels]


@pytest.mark.parametrize(("form", "others", "sizes"), LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_an_export_gives_each_image_its_class(write, tmp_path, form, others, sizes, packing):
    data = write(form, others)
    if packing:
        data = tmp_path / shutil.make_archive(tmp_path / "packed", packing, tmp_path, "set")
    assert_right(read_folder(unpacked(data, tmp_path / "cache")), form, sizes)


def test_a_folder_with_an_archive_for_each_class(write, tmp_path):
    data = write("{label}/{n}.jpg")
    for name in CLASSES:
        shutil.make_archive(tmp_path / f"zips/{name}-samples", "zip", data / name)
    assert_right(read_folder(unpacked(tmp_path / "zips", tmp_path / "cache")), "{n}.jpg", (12, 0))


def test_ids_that_the_test_folder_repeats_mean_the_training_folder(write, save):
    data = write("train/{n}.png", {"labels.csv": lines("id,label\n", "{n},{label}")})
    save("set/test/0.png", "set/test/1.png")
    assert {path.parent.name for path in read_folder(data).train.images} == {"train"}


@pytest.mark.parametrize(
    "names",
    [
        ["freight_train", "steam_train"],
        ["not_valid", "valid"],
        ["crash_test", "freight_train"],
        ["1", "2", "10"],
        ["-1", "0.25", "0.5"],
        ["size 9", "size 10"],
        ["mask", "no_mask"],
    ],
)
def test_class_folders_and_their_order(tmp_path, save, names):
    save(*(f"{name}/day{day}/{day}.png" for name in names for day in range(2)))
    catalogue = read_folder(tmp_path)
    assert (catalogue.classes, len(catalogue.train)) == (names, 2 * len(names))


@pytest.mark.parametrize("mask", ["masks/p{n}.png", "images/p{n}_mask.png", "images/p{n}.png"])
def test_masks_are_left_out(write, mask):
    data = write("{label}/images/p{n}.jpg")
    for row in ROWS:
        path = data / row["label"] / mask.format(**row)
        path.parent.mkdir(exist_ok=True)
        Image.new("L", (8, 8)).save(path)
    catalogue = read_folder(data)
    assert_right(catalogue, "p{n}.jpg", (12, 0))
    assert "12 masks" in catalogue.notes[0]


def test_photos_of_masks_are_kept(write):
    write("{label}/bare/{n}.jpg")
    assert len(read_folder(write("{label}/mask/{n}.jpg")).train) == 24


@pytest.mark.parametrize(
    ("form", "others"),
    [
        ("{split}/images/p{n}.jpg", {"train/labels/p0.txt": "0 0.5 0.5 0.4 0.4\n"}),
        ("images/{split}/p{n}.jpg", {"labels/train/p0.txt": "0 0.5 0.5 0.4 0.4\n"}),
        ("JPEGImages/{label}_{n}.jpg", {"Annotations/p0.xml": "<object><bndbox>"}),
        ("{split}/p{n}.jpg", {"train/_annotations.coco.json": '{"bbox": [\n1, 1, 4, 4]}'}),
    ],
)
def test_a_detection_set_is_refused_as_one(write, form, others):
    with pytest.raises(DataError, match="detection"):
        read_folder(write(form, others))


def test_images_beside_masks_are_not_two_classes(write):
    write("images/{n}.jpg")
    with pytest.raises(DataError, match="segmentation"):
        read_folder(write("masks/{n}.png"))


def test_cameras_are_not_classes(write):
    write("IMG_{n}.jpg")
    with pytest.raises(DataError, match="no images in class folders"):
        read_folder(write("DSC{n}.jpg"))


def test_tables_that_disagree_are_named(write):
    tables = {"a.csv": lines("", "p{n}.jpg,{label}"), "b.csv": lines("", "p{n}.jpg,ant")}
    with pytest.raises(DataError, match=r"a\.csv and b\.csv label 'p1\.jpg' differently"):
        read_folder(write("p{n}.jpg", tables))


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("name", ["../../../out.png", "..\\..\\..\\out.png", "{}/out.png"])
def test_an_archive_writes_nothing_outside_the_cache(tmp_path, name):
    archive = zipped(tmp_path / "a.zip", {"a/0.png": "x", name.format(tmp_path): "x"})
    with pytest.raises(DataError, match="outside the archive"):
        unpacked(archive, tmp_path / "cache")
    assert {path.suffix for path in tmp_path.rglob("*") if path.is_file()} <= {".zip", ".lock"}


def test_links_in_an_archive_are_not_followed(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        link = tarfile.TarInfo("a")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        tar.addfile(link)
        tar.addfile(tarfile.TarInfo("a/out.png"), io.BytesIO())
    assert (unpacked(tmp_path / "a.tar", tmp_path / "cache") / "a/out.png").is_file()
    assert not (tmp_path / "out.png").exists()


def test_an_archive_past_the_limit_or_cut_short_is_refused(tmp_path, monkeypatch):
    archive = zipped(tmp_path / "a.zip", {"a/0.png": bytes(600), "a/1.png": bytes(600)})
    monkeypatch.setattr(archives, "MAX_BYTES", 1000)
    with pytest.raises(DataError, match="more than"):
        unpacked(archive, tmp_path / "cache")
    archive.write_bytes(archive.read_bytes()[:60])
    with pytest.raises(DataError, match="Download it again"):
        unpacked(archive, tmp_path / "cache")


def test_an_archive_is_unpacked_again_only_when_it_changes(tmp_path):
    archive = zipped(tmp_path / "a.zip", {"a/0.png": "x"})
    first = unpacked(archive, tmp_path / "cache")
    (first / "mark").touch()
    assert (unpacked(archive, tmp_path / "cache") / "mark").exists()
    zipped(archive, {"a/0.png": "changed"})
    assert (unpacked(archive, tmp_path / "cache") / "a/0.png").read_text() == "changed"
