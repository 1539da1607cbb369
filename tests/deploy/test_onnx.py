import random

import onnx
import pytest
import torch

from cenas_pl.deploy.onnx_writer import to_onnx
from cenas_pl.deploy.runtime import Session
from cenas_pl.models.graph import ACTIVATIONS, INPUT, Graph, GraphNetwork, Layer
from datamodules.images.input import Input


@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
@pytest.mark.parametrize("same", [False, True])
def test_every_layer_is_written_as_pytorch_computes_it(activation, same):
    rng = random.Random(activation)
    torch.manual_seed(0)

    def layer(name, op, *inputs, **fields):
        bias = op in ("conv", "depthwise") and rng.random() < 0.5
        norm = rng.choice([None, 1e-3])
        fields |= {"padding": "same"} if same and "padding" in fields else {}
        return Layer(name, op, inputs, 6, bias=bias, norm=norm, activation=activation, **fields)

    layers = (
        layer("a", "conv", INPUT, kernel=3, stride=2, padding=1),
        layer("b", "depthwise", "a", kernel=3, padding=2, dilation=2),
        layer("c", "add", "a", "b"),
        layer("d", "mean", "c"),
        layer("e", "mul", "c", "d"),
        layer("f", "max", "e", kernel=3, stride=2, padding=1),
        layer("g", "avg", "f", kernel=3, padding=1),
        layer("h", "identity", "g"),
        layer("i", "conv", "h", kernel=(4, 6)),
    )
    network = GraphNetwork(Graph(layers, 4, Input(15, 24), (0.1, 0.5, 0.7), (0.1, 0.05, 0.2)))
    images = torch.rand(5, 3, 15, 24)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.normal_(0, 0.7)
        network(images)
        content = to_onnx(network.eval(), list("wxyz"))
        onnx.checker.check_model(content, full_check=True)
        got = torch.from_numpy(Session(content)(images))
        torch.testing.assert_close(got, network(images), rtol=1e-3, atol=1e-4)
