import unicodedata
from urllib.parse import quote

import pytest

from datamodules import DataError
from datamodules.images.label_tables import read_table
from datamodules.tables import cells

ROWS = [("img/é.png", "1"), ("img/b.png", "big dog"), ("img/c.png", "1")]


def lines(form, header="", footer="", change=str):
    return header + "".join(form.format(change(p), label) + "\n" for p, label in ROWS) + footer


CLEAN = lines("{},{}", "path,label\n")
SAVED = {
    "clean": CLEAN,
    "no header": lines("{},{}"),
    "label first": lines("{1},{0}"),
    "excel": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "title and gaps": "Labels, May 2024\n,\n" + CLEAN.replace("\n", ",,\n,,\n\n"),
    "spaces and quotes": lines(' {} , "{}"', " File Name , Class \n"),
    "no-break space": CLEAN.replace(" ", "\xa0"),
    "floats": CLEAN.replace(",1\n", ",1.0\n", 1),
    "exponent": CLEAN.replace(",1\n", ",1.00E+00\n", 1),
    "full-width": CLEAN.replace(",1\n", ",\uff11\n", 1),
    "decimal comma": CLEAN.replace(",", ";").replace(";1\n", ";1,0\n", 1),
    "data frame": lines("7,{},{}", ",Datei,Art\n"),
    "more columns": lines("3,{},9,{},seen", "id,image,label_id,label,notes\n"),
    "masks": lines("m.png,{},{}", "mask,image,label\n"),
    "joined": CLEAN.replace("\nimg/c", "\npath,label\nimg/c"),
    "backslashes": lines(".\\{},{}").replace("/", "\\"),
    "another machine": lines("C:\\Users\\me\\{},{}").replace("/", "\\"),
    "other case": lines("{},{}", change=str.upper),
    "decomposed": unicodedata.normalize("NFD", CLEAN),
    "bare names": CLEAN.replace("img/", ""),
    "spaces": lines("{} {}"),
    "ids": lines("{},{}", "id_code,diagnosis\n").replace("img/", "").replace(".png", ""),
    "bucket": lines("TRAINING,gs://bucket/{},{}", change=quote),
    "signed address": lines("https://example.org/{}?key=1,{}", "image,label\n"),
    "local files": lines("/data/local-files/?d=me/{},{}", "image,choice\n", change=quote),
    "one-hot": "file,1,big dog\nimg/é.png,1,0\nimg/b.png,0.0,1.0\nimg/c.png,TRUE,\n",
    "no extensions": CLEAN.replace("img/", "").replace(".png", "").replace("path", "id"),
}


@pytest.fixture
def read(tmp_path, save):
    save(*(path for path, _ in ROWS))

    def read(text):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(tmp_path / "t.csv")

    return read


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_table_as_saved_equals_the_clean_one(read, tmp_path, text):
    table = read(text)
    assert table.classes == ["1", "big dog"]
    assert table.train.images == [tmp_path / path for path, _ in ROWS]
    assert table.train.labels.tolist() == [0, 1, 0]
    assert not table.skipped


@pytest.mark.parametrize("header", ["", "path,label,split\n"])
def test_a_split_column(read, header):
    table = read(header + "img/é.png,a,Train\nimg/b.png,b,valid\nimg/c.png,c,TEST\n")
    assert [s.labels.tolist() for s in (table.train, table.val, table.test)] == [[0], [1], [2]]


def test_incomplete_rows_are_skipped_by_name(read, tmp_path, save, load):
    save("img/d.png", "gone.png")
    read(CLEAN + "img/d.png,\nimg/d.png,#N/A\n,1\nimg/gone.png,1\nTotal,7\n")
    module = load(tmp_path / "t.csv")
    assert module.classes == ["1", "big dog"]
    assert [reason for _, reason in module.skipped] == [
        *("no label on line 5", "no label on line 6", "no path on line 7"),
        *("no such file", "no such file"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no columns"),
        ("path,label\n", "no row"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (lines("{},{},x", "path,colour,shape\n"), "which column"),
        (CLEAN.replace("big dog", "big,dog"), "line 3 has too many cells"),
        (CLEAN.replace("big dog", '"big dog'), "quote"),
        (CLEAN + "img/b.png,Big Dog\n", "may be one class"),
        (CLEAN + "img/b.png,01\n", "may be one class"),
        (lines("{},{},later", "path,label,split\n"), "line 2 has the split 'later'"),
        (CLEAN.replace("img/", "gone/"), "none of its files"),
        (CLEAN + "img/b.png,1\n" * 9, "more than 9 rows"),
        ("file,a,b\nimg/c.png,1,0\nimg/b.png,1,1\n", "line 3 gives 'img/b.png' several classes"),
        ('image,choice\nimg/b.png,"{""choices"": [""a"", ""b""]}"\n', "several classes"),
        ("file,class,xmin,ymin,xmax,ymax\nimg/b.png,a,1,1,5,5\n", "detection"),
        (CLEAN + "," * 999, "is over"),
    ],
)
def test_an_ambiguous_table_names_the_cause(read, monkeypatch, text, cause):
    monkeypatch.setattr(cells, "MAX_ROWS", 9)
    monkeypatch.setattr(cells, "MAX_BYTES", 999)
    with pytest.raises(DataError, match=cause):
        read(text)


def test_bare_names_in_two_folders_are_ambiguous(read, save):
    save("old/b.png")
    with pytest.raises(DataError, match="'img', 'old'"):
        read(SAVED["bare names"])
