import numpy as np
import pytest
import torch

from datamodules import DataError
from datamodules.tables.points import TOYS, PointDataModule

ROWS = [(f"{i / 4}", f"{-i}", "ab"[i % 2]) for i in range(20)]
CLEAN = "u,v,label\n" + "".join(",".join(row) + "\n" for row in ROWS)


def opened(data, **options):
    module = PointDataModule(str(data), **options)
    module.setup()
    return module


def table(folder, text, name="table.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


@pytest.mark.parametrize("name", TOYS)
def test_a_toy_task_has_200_points_to_train_and_200_others_to_test(name):
    data = opened(name)
    assert data.train.x.shape == data.test.x.shape == (200, 2)
    assert not torch.isin(data.train.x, data.test.x).any()
    assert data.fingerprint == opened(name).fingerprint != opened(name, seed=1).fingerprint
    assert sum(len(y) for _, y in data.train_dataloader()) == 200


def test_the_toy_tasks_have_their_shapes():
    rng = np.random.default_rng(0)
    points, labels = TOYS["xor"](rng, 200)
    assert (labels == (np.sign(points[:, 0]) == np.sign(points[:, 1]))).all()
    points, labels = TOYS["gaussians"](rng, 20_000)
    assert points[labels == 1].mean(0) == pytest.approx([2, 2], abs=0.05)
    assert points[labels == 0].std(0) == pytest.approx([1.5, 1.5], abs=0.05)
    points, labels = TOYS["circles"](rng, 2000)
    radii = np.hypot(*points.T)
    assert radii[labels == 1].max() < 2.5 + 1.18 and radii[labels == 0].min() > 3.75 - 1.18
    points, labels = TOYS["spirals"](rng, 200)
    u = np.arange(100) / 100
    for label in (0, 1):
        t = 3.5 * np.pi * u + np.pi * label
        assert 0.45 < abs(points[labels == label].T - 6 * u * [np.sin(t), np.cos(t)]).max() <= 0.5


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", ").replace("\n", ",,\n\n"),
        CLEAN.replace("label", "Class"),
        ",u,v,label\n" + "".join(f"{i},{','.join(row)}\n" for i, row in enumerate(ROWS)),
        "sep=,\nTrial 4, 2024\n\n" + CLEAN,
        "SampleID,u,v,label\n" + "".join(f"s{i},{','.join(row)}\n" for i, row in enumerate(ROWS)),
        "case,u,v,label\n" + "".join(f"{i + 7},{','.join(row)}\n" for i, row in enumerate(ROWS)),
        "label,u,v\n" + "".join(f'"{c}","{a}",{b}\n' for a, b, c in ROWS),
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    assert opened(table(tmp_path, text)).fingerprint == opened(table(tmp_path, CLEAN)).fingerprint


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a header"),
        (CLEAN.partition("\n")[2], "Start with a header"),
        (CLEAN + "1,,a\n", "line 22 has '' under 'v'"),
        (CLEAN + "nan,1,a\n", "line 22 has 'nan' under 'u'"),
        (CLEAN + "1,2,\n", "line 22 has no label"),
        (CLEAN + "1,5,2,a\n", "line 22 has too many cells"),
        (CLEAN.replace("u,v", "u,u"), "exactly one column 'u'"),
        (CLEAN.replace(",b\n", ",a\n"), "only one class"),
        ("u,label\n" + "".join(f"{i / 2},{i / 7}\n" for i in range(200)), "over 100 classes"),
    ],
)
def test_a_table_that_cannot_be_used_gets_the_cause(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        opened(table(tmp_path, text))


def test_repeated_rows_never_straddle_the_split(tmp_path):
    data = opened(table(tmp_path, CLEAN * 3))
    assert (len(data.train), len(data.test)) == (48, 12)
    assert not torch.isin(data.test.x[:, 1], data.train.x[:, 1]).any()


def test_a_test_table_is_matched_by_names(tmp_path):
    test = table(tmp_path, "label,v,u\nb,1,2\n", "test.csv")
    data = opened(table(tmp_path, CLEAN), test=str(test))
    assert (len(data.train), data.test.x.tolist(), data.test.y.tolist()) == (20, [[2, 1]], [1])


def test_test_rows_that_were_trained_on_do_not_count(tmp_path):
    test = table(tmp_path, "u,v,label\n0.25,-1,b\n9,9,a\n0,-0.0,a\n", "test.csv")
    data = opened(table(tmp_path, CLEAN), test=str(test))
    assert data.test.x.tolist() == [[9, 9]] and "2 test rows" in data.notes[0]
    data = opened(table(tmp_path, CLEAN), test=str(tmp_path / "table.csv"))
    assert (len(data.train), len(data.test)) == (16, 4)


def column(tmp_path, separator, cells, other="1"):
    rows = [("price", "age", "label"), *((c, other, "ab"[i % 2]) for i, c in enumerate(cells))]
    path = table(tmp_path, "\n".join(map(separator.join, rows)))
    test = table(tmp_path, "price,age,label\n-1,-1,a", "test.csv")
    return opened(path, test=str(test)).train.x[:, 0].tolist()


@pytest.mark.parametrize(
    ("separator", "cells", "other", "values"),
    [
        ("\t", ["345", "12,500"], "1", [345, 12500]),
        (";", ["345", "12.500"], "1", [345, 12500]),
        ("\t", ["1,234", "12,501"], "0.5", [1234, 12501]),
        ("\t", ["1,234", "12,500"], "0,5", [1.234, 12.5]),
        ("\t", ["0,125", "12,500"], "1", [0.125, 12.5]),
        (";", ["1.234,5", "1\u202f000"], "1", [1234.5, 1000]),
        (",", ['"1,234.5"', '"1,000,000"'], "1", [1234.5, 1e6]),
        (",", ["345", "12.500"], "1", [345, 12.5]),
    ],
)
def test_thousands_and_decimals(tmp_path, separator, cells, other, values):
    assert column(tmp_path, separator, cells, other) == values


def test_a_mark_that_could_be_either_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"line 2 has '1,234' under 'price'.*decimals or thousands"):
        column(tmp_path, "\t", ["1,234", "12,500"])


def test_a_measure_is_not_taken_for_an_id(tmp_path):
    rows = "".join(f"{i % 7},{i * i},{i / 3},{(2, 10)[i % 2]}\n" for i in range(30))
    data = opened(table(tmp_path, "uv_index,humid,acid,label\n" + rows))
    assert (data.columns, data.classes) == (["uv_index", "humid", "acid"], ["2", "10"])
