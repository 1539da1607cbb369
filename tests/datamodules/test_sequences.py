import gzip
import json

import pytest
import torch

from datamodules import DataError
from datamodules.sequences import SequenceDataModule

TEXT = "the cat sat\non the mat\n" * 40


def opened(path, content, **options):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    module = SequenceDataModule(str(path), **options)
    module.setup()
    return module


def spelled(data, stream):
    return [data.symbols[number] for number in stream.steps[1:]]


def test_the_splits_are_the_text_in_order(tmp_path):
    data = opened(tmp_path / "a.txt", TEXT)
    parts = ["".join(spelled(data, part)) for part in (data.train, data.validation, data.test)]
    assert "".join(parts) == TEXT and len(parts[2]) == len(TEXT) // 10


def test_line_ends_a_byte_order_mark_and_gzip_change_nothing(tmp_path):
    windows = ("\ufeff" + TEXT.replace("\n", "\r\n")).encode()
    saved = opened(tmp_path / "b.txt.gz", gzip.compress(windows))
    assert saved.fingerprint == opened(tmp_path / "a.txt", TEXT).fingerprint


def test_the_vocabulary_comes_from_the_training_words_alone(tmp_path):
    (tmp_path / "test.txt").write_text("the dog\n" * 10)
    options = {"unit": "words", "test": str(tmp_path / "test.txt")}
    data = opened(tmp_path / "a.txt", "once\n" + TEXT, **options)
    assert data.symbols[:3] == ["<unk>", "<eos>", "the"] and len(data.symbols) == 7
    assert spelled(data, data.test)[:3] == ["the", "<unk>", "<eos>"]
    assert len(opened(tmp_path / "a.txt", TEXT, vocabulary=4, steps=50).train) == 50


def test_targets_are_the_next_steps_and_rows_cover_each_once(tmp_path):
    data = opened(tmp_path / "a.txt", TEXT, window=7, batch_size=4)
    x, y = next(iter(data.train_dataloader()))
    assert x.shape == (4, 7) and torch.equal(x[:, 1:], y[:, :-1])
    targets = torch.cat([y.flatten() for _, y in data.test_dataloader()])
    assert torch.equal(targets[: len(data.test)], data.test.steps[1:])


def test_music_becomes_a_piano_roll_split_by_piece(tmp_path):
    pieces = [[[21 + number, 108], []] * 10 for number in range(10)]
    data = opened(tmp_path / "music.json", json.dumps(pieces))
    roll = data.test.steps[data.test.scored]
    assert [[int(data.symbols[key]) for key in step.nonzero()] for step in roll] == pieces[-1]
    assert data.train.steps.any(0).nonzero().flatten().tolist() == [*range(8), 87]


def test_the_built_in_text_needs_no_file():
    data = SequenceDataModule("python_help")
    data.setup()
    assert len(data.train) > 200_000 and data.symbols[1] == " "


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "abab" * 5, "under 20 steps"),
        ("a.txt", "", "too few"),
        ("a.txt", TEXT.encode("utf-16"), "not UTF-8"),
        ("a.txt", TEXT.encode("utf-16-le"), "not UTF-8"),
        ("a.txt.gz", gzip.compress(TEXT.encode())[:30], "Cannot read"),
        ("a.json", "[[60, 62]]", "A piece is a list of steps"),
        ("a.json", "[[[5]]]", "pitch 5"),
        ("a.json", '{"test": []}', "no pieces under 'train'"),
        ("a.json", "[]", "under 20 steps"),
    ],
    ids=range(9),
)
def test_a_file_that_cannot_be_used_gets_the_cause(tmp_path, name, content, message):
    with pytest.raises(DataError, match=message):
        opened(tmp_path / name, content)


def test_the_training_text_is_refused_as_test_data(tmp_path):
    with pytest.raises(DataError, match="repeats the training data"):
        opened(tmp_path / "a.txt", TEXT, test=str(tmp_path / "a.txt"))
