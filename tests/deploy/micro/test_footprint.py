"""The footprint's arithmetic against real files in the real TFLite Micro."""

from dataclasses import replace

import pytest

from cenas_pl.deploy.micro.footprint import footprint
from cenas_pl.models.graph import INPUT, Graph, Layer
from datamodules.images.input import Input


def test_random_genomes_are_never_too_low_nor_a_tenth_too_high():
    pytest.importorskip("tflite_micro")
    from benchmarks.footprint import fits, random_file, random_graphs

    for graph in random_graphs(12, seed=0):
        predicted, file = footprint(graph), random_file(graph)
        assert len(file) <= predicted.flash <= 1.1 * len(file)
        assert fits(file, predicted.ram) and not fits(file, int(predicted.ram / 1.1))


def test_a_layer_holds_its_input_its_output_and_any_shortcut():
    layers = (
        Layer("stem", "conv", (INPUT,), 8, 3, 2, "same"),
        Layer("wide", "conv", ("stem",), 32),
        Layer("narrow", "conv", ("wide",), 8),
        Layer("sum", "add", ("stem", "narrow"), 8),
        Layer("mean", "mean", ("sum",), 8),
    )
    graph = Graph(layers, 2, Input(16, 32, 1))
    held = footprint(graph).layers
    assert [held[x.name] for x in layers[:4]] == [512 + 128 * 8, 128 * 40, 128 * 48, 128 * 24]

    padded = replace(graph, layers=(replace(layers[0], padding=1), *layers[1:]))
    assert footprint(padded).layers["stem"] > held["stem"]
