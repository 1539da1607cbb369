import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score

import cenas_pl
from cenas_pl import text
from cenas_pl.deploy.accuracy import wilson_interval
from cenas_pl.models.saved import save_model

ROOT = Path(__file__).parents[2]


def rows(out):
    return list(csv.DictReader(io.StringIO(out)))


def python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, text=True, stderr=subprocess.PIPE, **options)


def test_the_run_folder_follows_the_interface(finished_run):
    names = {"config.yaml", "result.json", "model.safetensors", "model.json", "model.onnx"}
    assert names | {"journal.jsonl", "report.html"} <= {p.name for p in finished_run.iterdir()}
    result = json.loads((finished_run / "result.json").read_text())
    keys = {"test_accuracy", "test_class_mean_accuracy", "params", "macs", "input_size"}
    for figures in (result["model"], result["baseline"], *result["front"]):
        assert keys <= figures.keys() and figures["latency_ms"] > 0
    model = cenas_pl.load(finished_run)
    assert result["model"]["params"] == sum(p.numel() for p in model.parameters())
    assert result["model"]["test_accuracy"] > 0.8


def test_a_runs_own_config_names_the_same_run(cenas, finished_run, photos):
    ended = cenas("train", "--config", finished_run / "config.yaml")
    assert (ended.status, ended.out) == (0, f"{finished_run}\n")
    assert "finished" in ended.err and re.search(r"evolved +baseline", ended.err)
    low, high = cenas_pl.evaluate(finished_run, photos).accuracy_interval
    assert re.search(f"95% interval +{low:.1%} to {high:.1%}", ended.err)


def test_predict_agrees_with_pytorch(cenas, finished_run, photos):
    found = rows(cenas("predict", finished_run, photos).out)
    assert [row["path"] for row in found] == sorted(map(str, photos.glob("*/*.png")))
    model = cenas_pl.load(finished_run)
    confidence, labels = model(model.read(row["path"] for row in found)).softmax(1).max(1)
    assert [row["label"] for row in found] == [model.classes[label] for label in labels]
    assert [float(row["confidence"]) for row in found] == pytest.approx(
        confidence.tolist(), abs=1e-4
    )
    assert cenas_pl.predict(model, photos) == cenas_pl.predict(finished_run, photos)
    assert torch.equal(model.read(found[0]["path"]), model.read([found[0]["path"]]))


def test_predict_imports_no_torch_and_survives_a_closed_pipe(finished_run, photos):
    code = """
import sys
from cenas_pl.cli import main
try:
    main(sys.argv[1:])
finally:
    assert "torch" not in sys.modules
"""
    reader, writer = os.pipe()
    os.close(reader)
    ended = python(code, "predict", finished_run, photos, stdout=writer)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (141, "")


def test_using_a_model_imports_no_lightning(run, photos):
    code = """
import sys, cenas_pl
cenas_pl.evaluate(cenas_pl.load(sys.argv[1]), sys.argv[2])
cenas_pl.export(sys.argv[1])
cenas_pl.add_class(sys.argv[1], "new", sys.argv[2], out=sys.argv[1] + "-new")
assert not {"lightning", "scipy.stats"} & sys.modules.keys()
"""
    ended = python(code, run, photos)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_help_imports_nothing_heavy():
    code = """
import contextlib, sys
from cenas_pl.cli import main
for command in ([], ["train"], ["predict"], ["evaluate"], ["add-class"], ["export"]):
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
assert not {"torch", "numpy", "deap"} & sys.modules.keys()
"""
    ended = python(code, stdout=subprocess.PIPE)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert re.search(r"--budget.macs X\s+Multiply-adds", ended.stdout)
    assert re.search(r"--finetune.epochs X\s+Passes", ended.stdout)


def test_unreadable_files_are_named_and_skipped(cenas, finished_run, photos, tmp_path):
    (tmp_path / "empty.jpg").touch()
    assert cenas("predict", finished_run, tmp_path).refused("empty.jpg")
    shutil.copy(photos / "one" / "000.png", tmp_path)
    ended = cenas("predict", finished_run, tmp_path)
    assert ended.status == 0 and len(rows(ended.out)) == 1 and "empty.jpg" in ended.err
    with pytest.warns(UserWarning, match="empty.jpg"):
        assert len(cenas_pl.predict(finished_run, tmp_path)) == 1


def test_names_stay_text_in_a_spreadsheet(cenas, finished_run, photos, tmp_path, monkeypatch):
    save_model(tmp_path / "m", cenas_pl.load(finished_run).network, ["@a", "b", "c"], {})
    monkeypatch.chdir(tmp_path)
    shutil.copy(photos / "one" / "000.png", '=1+1,"x";=2\n.png')
    [row] = rows(cenas("predict", "m", ".").out)
    assert (row["path"], row["label"]) == ("'=1+1,\"x\";'=2\\n.png", "'@a")
    assert [text.cell(name) for name in ("-1", "-1+A1", "a-b")] == ["-1", "'-1+A1", "a-b"]


def test_evaluate_leaves_out_training_images(cenas, finished_run, photos):
    ended = cenas("evaluate", finished_run, photos, "--json")
    result = json.loads((finished_run / "result.json").read_text())
    assert json.loads(ended.out)["images"] == 18 and "72 images" in ended.err
    assert json.loads(ended.out)["accuracy"] == result["model"]["test_accuracy"]


@pytest.mark.parametrize(("right", "total"), [(0, 1), (2, 2), (7, 18), (984, 1250)])
def test_the_interval_is_wilsons(right, total):
    reference = binomtest(right, total).proportion_ci(method="wilson")
    assert wilson_interval(right, total) == pytest.approx(tuple(reference))


def test_evaluate_matches_classes_by_name(cenas, finished_run, write_digits, tmp_path):
    write_digits(tmp_path / "new" / "Two", 2, 40, 60)
    write_digits(tmp_path / "new" / "Two", 0, 60, 65)
    write_digits(tmp_path / "new" / "zero", 0, 40, 47)
    found = cenas_pl.predict(finished_run, tmp_path / "new")
    truth, labels = [p.path.parent.name.lower() for p in found], [p.label for p in found]
    write_digits(tmp_path / "new" / "nine", 9)
    result = cenas_pl.evaluate(finished_run, tmp_path / "new")
    assert result.accuracy == pytest.approx(np.mean(np.array(truth) == labels))
    assert result.class_mean_accuracy == pytest.approx(balanced_accuracy_score(truth, labels))
    assert result.classes["one"].accuracy is None and "nine" in result.notes[0]
    assert re.search("one +0 +not measured", cenas("evaluate", finished_run, tmp_path / "new").out)


@pytest.mark.parametrize("format", ["onnx", "onnx-int8", "pt2"])
def test_exports_work_without_this_package(cenas, run, photos, format):
    report = json.loads(cenas("export", run, "--format", format, "--json").out)
    model = cenas_pl.load(run)
    images = model.read(photos.glob("*/00*.png"))
    if format == "pt2":
        forward = torch.export.load(report["path"]).module()
    else:
        session = onnxruntime.InferenceSession(report["path"])
        assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes

        def forward(x):
            return torch.from_numpy(session.run(None, {"images": x.numpy()})[0])

    for batch in (images[:1], images):
        tolerance = 0.1 if format == "onnx-int8" else 1e-4
        assert (forward(batch).softmax(1) - model(batch).softmax(1)).abs().max() < tolerance
    assert report["bytes"] == Path(report["path"]).stat().st_size and report["images"] == 18
    assert report["accuracy"] > 0.8 and report["latency_ms"] > 0
    if format == "onnx-int8":
        assert report["bytes"] < 0.6 * (run / "model.onnx").stat().st_size
        assert len(cenas_pl.predict(report["path"], photos)) == 90
        assert cenas_pl.evaluate(report["path"], photos).accuracy == report["accuracy"]


def test_export_without_the_runs_images(cenas, run, photos):
    (run / "data.json").unlink()
    assert cenas("export", run, "--format", "onnx-int8").refused("--data")
    report = cenas_pl.export(run)
    assert report.accuracy is None and report.agreement == 1
    assert cenas_pl.export(run, data=photos).accuracy > 0.8


def test_an_export_that_differs_is_not_written(run, monkeypatch):
    from cenas_pl.deploy import onnx_writer

    monkeypatch.setitem(onnx_writer._ACTIVATIONS, "relu", ("Tanh", {}))
    with pytest.raises(ValueError, match="differ"):
        cenas_pl.export(run, out=run / "wrong.onnx")
    assert not (run / "wrong.onnx").exists()


def test_the_manuals_ten_lines_give_the_label_of_predict(run, photos, monkeypatch, capsys):
    page = (ROOT / "docs" / "using-a-model.md").read_text()
    [code] = [c for c in re.findall(r"```python\n(.*?)```", page, re.S) if "onnxruntime" in c]
    assert len(code.strip().splitlines()) <= 10 and "cenas" not in code
    monkeypatch.chdir(run)
    for photo in photos.glob("*/000.png"):
        shutil.copy(photo, "photo.jpg")
        exec(code, {})
        [wanted] = cenas_pl.predict(run, photo)
        assert capsys.readouterr().out.split() == [
            wanted.label,
            "familiar" if wanted.familiar else "strange",
        ]


def test_mistakes_get_one_line(cenas, finished_run, photos, tmp_path, write_digits):
    write_digits(tmp_path / "other" / "cat", 3, 0, 2)
    (tmp_path / "empty").mkdir()
    for words, arguments in {
        "COMMAND": [],
        "invalid choice": ["fly"],
        "PATH": ["predict", finished_run],
        "no model.json": ["predict", photos, photos],
        "no file or folder": ["predict", finished_run, "no\nsuch"],
        "no images": ["predict", finished_run, tmp_path / "empty"],
        "same names": ["evaluate", finished_run, tmp_path / "other"],
        "onnx-int8": ["export", finished_run, "--format", "coreml"],
        "exists": ["export", finished_run, "--out", finished_run / "model.json"],
        "writes a .onnx": ["export", finished_run, "--out", tmp_path / "model.pt2"],
        "does not exist": ["evaluate", tmp_path / "gone", photos],
        "budget.macs?": ["train", "--budget.mac", "5"],
    }.items():
        assert cenas(*arguments).refused(words), arguments


@pytest.mark.parametrize("stop", [KeyboardInterrupt(), SystemExit(), SystemExit(0)])
def test_an_interrupted_run_does_not_exit_with_zero(cenas, monkeypatch, stop):
    def interrupted(*_):
        raise stop

    monkeypatch.setattr("cenas_pl.pipeline.stages.open_system", interrupted)
    assert cenas("train").status > 128


def test_train_takes_the_users_own_module(photos, tiny_config, tmp_path):
    nn = torch.nn
    own = nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))
    )
    source = {"model": own, "mean": (0.1, 0.2, 0.3), "size": 16}
    folder = cenas_pl.train(
        photos, config=tiny_config, source=source, finetune={"epochs": 0}, out=tmp_path / "own"
    )
    assert cenas_pl.load(folder).network.architecture.mean == (0.1, 0.2, 0.3)
