"""`cenas export` in the int8 formats."""

import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch

import cenas_pl
from cenas_pl.deploy import export_int8
from cenas_pl.deploy.micro.storing import FILE
from cenas_pl.deploy.origin import Origin
from cenas_pl.models.saved import save_model
from cenas_pl.systems.amoebanet.network import AmoebaNet, Stacks
from evolution.genomes import amoebanet

ROOT = Path(__file__).parents[3]
NAMES = ['a "b" \\n ??/ */', "żółw %s 1", "two\nlines"]

# The few calls of TFLite Micro that the example makes. This model's logits are its first pixels.
STAND_IN = """
#pragma once
#include <stddef.h>
enum TfLiteStatus { kTfLiteOk };
struct TfLiteTensor { struct { int8_t *int8; } data; };
namespace tflite {
inline const void *GetModel(const void *data) { return data; }
template <unsigned N> struct MicroMutableOpResolver {
  void AddConv2D() {} void AddMaxPool2D() {} void AddMean() {} void AddFullyConnected() {}
  void AddAdd() {} void AddMul() {} void AddLogistic() {}
};
struct MicroInterpreter {
  TfLiteTensor tensor;
  template <class R> MicroInterpreter(const void *, R &, uint8_t *arena, size_t) {
    tensor.data.int8 = (int8_t *)arena;
  }
  TfLiteStatus AllocateTensors() { return kTfLiteOk; }
  TfLiteStatus Invoke() { return kTfLiteOk; }
  TfLiteTensor *input(size_t) { return &tensor; }
  TfLiteTensor *output(size_t) { return &tensor; }
};
}
"""
MAIN = """
#include <stdio.h>
#include "model_example.cc"
int main() {
  if (!classifier_setup()) return 1;
  for (int i = 0; i < MODEL_CLASSES; i++) {
    uint8_t pixels[MODEL_HEIGHT * MODEL_WIDTH * MODEL_COLOURS] = {100, 100, 100};
    pixels[i] = 200;
    printf("%s|", classify(pixels));
  }
  fwrite(model_data, 1, model_data_bytes, stdout);
}
"""


@pytest.fixture(scope="module")
def exported(finished_run, tmp_path_factory):
    """A run that has been exported once, and the figures of that export."""
    run = shutil.copytree(finished_run, tmp_path_factory.mktemp("exported") / "run")
    return run, cenas_pl.export(run, "tflite")


@pytest.fixture
def alone(exported, tmp_path):
    """A copy of that run, whose images are gone."""
    run = shutil.copytree(exported[0], tmp_path / "alone")
    replace(Origin.read(run), data="/gone/my-photos").write(run)
    return run


def test_the_manuals_lines_give_the_label_of_predict(exported, photos, monkeypatch, capsys):
    run, report = exported
    assert report.accuracy > 0.8 and report.agreement > 0.9
    assert report.files == [run / "model.tflite", run / "labels.txt"]
    assert report.bytes == report.path.stat().st_size
    page = (ROOT / "docs" / "microcontroller.md").read_text()
    [code] = [c for c in re.findall(r"```python\n(.*?)```", page, re.S) if "Interpreter" in c]
    monkeypatch.chdir(run)
    for photo in photos.glob("*/000.png"):
        shutil.copy(photo, "photo.jpg")
        exec(code, {})
        assert capsys.readouterr().out.strip() == cenas_pl.predict(run, photo)[0].label


def test_later_exports_need_no_images_and_give_the_same_file(cenas, exported, alone):
    (alone / "model.tflite").unlink()
    ended = cenas("export", alone, "--format", "tflite")
    assert (alone / "model.tflite").read_bytes() == exported[1].path.read_bytes()
    assert f"{exported[1].arena_bytes:,} bytes" in ended.out and "not measured" in ended.err
    assert cenas("export", alone, "--format", "onnx-int8").status == 0

    (alone / FILE).unlink()
    assert cenas("export", alone, "--format", "c").refused("/gone/my-photos", "--data")


def test_images_that_moved_with_the_run_are_found_and_others_are_not(
    run, photos, tmp_path, write_digits
):
    replace(Origin.read(run), data="/old/project/data/digits").write(run)
    for digit, name in enumerate(["zero", "one", "two"]):
        write_digits(tmp_path / "digits" / name, digit, 30, 40)
    assert cenas_pl.export(run).accuracy is None
    shutil.copytree(photos, tmp_path / "data" / "digits")
    report = cenas_pl.export(run)
    assert report.accuracy > 0.8 and report.images == 18


def test_c_source_holds_the_file_and_any_labels(alone, exported, tmp_path):
    card = json.loads((alone / "model.json").read_text())
    (alone / "model.json").write_text(json.dumps(card | {"classes": NAMES}))
    cenas_pl.export(alone, "tflite")
    assert (alone / "labels.txt").read_text("utf-8").splitlines() == [*NAMES[:2], "two lines"]

    report = cenas_pl.export(alone, "c")
    assert f"MODEL_ARENA_BYTES {report.arena_bytes}\n" in (alone / "model.h").read_text()
    headers = alone / "tensorflow" / "lite" / "micro"
    headers.mkdir(parents=True)
    (headers / "micro_interpreter.h").write_text(STAND_IN)
    (headers / "micro_mutable_op_resolver.h").touch()
    (alone / "main.cc").write_text(MAIN)

    def build(compiler, *arguments):
        if not shutil.which(compiler):
            pytest.skip(f"needs {compiler}")
        strict = "-I.", "-Wall", "-Wextra", "-Werror", "-pedantic"
        subprocess.run([compiler, *strict, *arguments], cwd=alone, check=True)

    build("g++", "-std=c++14", "main.cc", "model.c", "-o", "main")
    printed = subprocess.run([alone / "main"], check=True, capture_output=True).stdout
    assert printed == "|".join([*NAMES, ""]).encode() + exported[1].path.read_bytes()
    build("arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-c", "model.c", "model_example.cc")


def test_out_replaces_nothing_beside_it(cenas, alone, tmp_path):
    for name in ("labels.txt", "net.h"):
        (tmp_path / name).write_text("mine")
    for format, name, words in (
        ("tflite", "net.tflite", "labels.txt"),
        ("c", "net.c", "net.h"),
        ("c", 'a".c', "--out"),
    ):
        assert cenas("export", alone, "--format", format, "--out", tmp_path / name).refused(words)
    assert {path.read_text() for path in tmp_path.glob("*.*")} == {"mine"}


@pytest.mark.parametrize("format", ["tflite", "onnx-int8"])
def test_a_collapsed_model_is_neither_written_nor_kept(cenas, alone, photos, monkeypatch, format):
    good = export_int8.load_quantised(alone, cenas_pl.load(alone).network)
    last = max(good.kernels)
    head = replace(good.kernels[last], weights=np.roll(good.kernels[last].weights, 1, 0))
    bad = replace(good, kernels=good.kernels | {last: head})
    monkeypatch.setattr(export_int8, "quantise", lambda *_: bad)
    (alone / FILE).unlink(), (alone / "model.tflite").unlink()
    before = set(alone.iterdir())
    assert cenas("export", alone, "--format", format, "--data", photos).refused("collapses")
    assert set(alone.iterdir()) == before

    export_int8.save_quantised(alone, replace(bad, damage=0.9))
    assert cenas("export", alone, "--format", format).refused("collapses")


def test_another_systems_network_has_onnx_int8_but_no_tflite(cenas, run, photos):
    model = cenas_pl.load(run)
    torch.manual_seed(0)
    network = AmoebaNet(Stacks(amoebanet.sample(Random(0)), 1, 4, model.network.input, 3))
    save_model(run, network.eval(), model.classes, {})
    assert cenas("export", run, "--format", "tflite").refused("AmoebaNet", "--format onnx")
    assert cenas_pl.export(run, "onnx-int8").max_difference < 0.02
