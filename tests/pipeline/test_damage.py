"""Damaged images, tables and configs, through the commands. Model files are in deploy/."""

import shutil

import pytest

from tests.datamodules.images.test_damage import damaged


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def ended_well(ended):
    last = ended.err.splitlines()[-1:] or [""]
    return ended.status == 0 or (ended.status == 2 and last[0].startswith("cenas: "))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_images(cenas, run, photos, tmp_path):
    before, whole = contents(run), (photos / "one" / "000.png").read_bytes()
    data = shutil.copytree(photos, tmp_path / "data")
    for seed in range(150):
        (data / "one" / f"damaged-{seed}.png").write_bytes(damaged(whole, seed))

    predicted = cenas("predict", run, data)
    assert predicted.status == 0 and predicted.err.count("skipped") > 75
    assert predicted.out.count("\n") - 1 + predicted.err.count("skipped") == 240
    assert cenas("evaluate", run, data).status == 0
    assert cenas("add-class", run, "new", data / "one", "--out", tmp_path / "new").status == 0
    assert contents(run) == before


def test_tables(cenas, run, photos, tmp_path):
    before, table = contents(run), shutil.copytree(photos, tmp_path / "data") / "labels.csv"
    rows = "".join(f"{name}/00{n}.png,{name}\n" for name in ("one", "two") for n in range(3))
    statuses = set()
    for seed in range(100):
        table.write_bytes(damaged(f"path,label\n{rows}".encode(), seed))
        ended = cenas("evaluate", run, table)
        assert ended_well(ended), ended.err
        statuses.add(ended.status)
    assert statuses == {0, 2} and contents(run) == before


def test_configs(cenas, run, photos, tiny_config, tmp_path):
    """A config that still reads finds the finished run, and either repeats it or is refused."""
    before, config = contents(run), tmp_path / "damaged.yaml"
    refusals = 0
    for seed in range(100):
        config.write_bytes(damaged(tiny_config.read_bytes(), seed))
        ended = cenas("train", photos, "--config", config, "--out", run)
        assert ended_well(ended), ended.err
        refusals += ended.status == 2
    assert refusals > 75 and contents(run) == before
