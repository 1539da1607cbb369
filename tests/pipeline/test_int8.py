import json
import re

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import cenas_pl
from cenas_pl.deploy.export_data import find_data
from tests.report.test_report import Page


def test_under_a_ram_budget_the_figures_are_the_int8_files(cenas, photos, tiny_config, tmp_path):
    limits = "--budget.ram", "16k", "--budget.flash", "30k"
    ended = cenas("train", photos, "--config", tiny_config, *limits, "--out", tmp_path)
    figures = json.loads((tmp_path / "result.json").read_text())["model"]
    assert figures["flash"] == (tmp_path / "model.tflite").stat().st_size <= 30_000
    assert figures["ram"] <= 16_000 and re.search(f"ram +{figures['ram']:,}", ended.err)

    model, kernels = cenas_pl.load(tmp_path), OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(str(tmp_path / "model.tflite"), experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    [input], [output] = interpreter.get_input_details(), interpreter.get_output_details()

    right = []
    for path in find_data(model, None, tmp_path, tmp_path / "cache").test.paths:
        pixels = (255 * model.read(path)).round().permute(0, 2, 3, 1).numpy()
        interpreter.set_tensor(input["index"], (pixels - 128).astype(np.int8))
        interpreter.invoke()
        label = model.classes[interpreter.get_tensor(output["index"]).argmax()]
        right.append(label == path.parent.name)
    assert figures["test_accuracy"] == np.mean(right) > 0.7
    assert figures["float_test_accuracy"] == cenas_pl.evaluate(tmp_path, photos).accuracy

    text = Page((tmp_path / "report.html").read_text("utf-8")).text
    headings = "fits in 16.0 kB", "fits in 30.0 kB", "in int8", "Weakest class", "layer by layer"
    places = [text.index(heading) for heading in (*headings, "Class-mean accuracy")]
    assert places == sorted(places)
