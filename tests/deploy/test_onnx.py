import random

import onnx
import pytest
import torch

from cenas_pl.deploy.onnx_writer import to_onnx
from cenas_pl.deploy.quantization import to_int8
from cenas_pl.deploy.runtime import Session
from cenas_pl.models.graph import ACTIVATIONS, INPUT, Graph, GraphNetwork, Layer
from datamodules.images.images import Images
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


def in_int8(activation, second):
    """A network whose first layer's channels are 500 times apart: its int8 graph and notes."""
    torch.manual_seed(0)
    layers = (
        Layer("a", "conv", (INPUT,), 16, kernel=3, activation=activation),
        Layer("b", second, ("a",), 16, kernel=3, norm=1e-9, activation=activation),
        Layer("c", "conv", ("b",), 16, kernel=4, norm=1e-5),
    )
    network = GraphNetwork(Graph(layers, 4, Input(8, 8)))
    images = Images.from_arrays(torch.randint(256, (64, 8, 8, 3)).byte().numpy(), [0] * 64)
    x = images.take(torch.arange(64))[0] / 255
    with torch.no_grad():
        network.units["a"].conv.weight[1:] /= 500
        if second == "conv":
            network.units["b"].conv.weight[:, 0] = 0
        network.units["b"].norm.momentum = network.units["c"].norm.momentum = 1
        network(x)
        wanted = network.eval()(x)
    content, notes = to_int8(to_onnx(network, list("wxyz")), images)
    onnx.checker.check_model(content, full_check=True)
    assert (torch.from_numpy(Session(content)(x)) - wanted).std() < 0.1 * wanted.std(0).mean()
    return onnx.load_model_from_string(content).graph, notes


@pytest.mark.parametrize("activation", ["relu", "hardswish", "silu"])
def test_int8_keeps_the_small_channels_of_a_depthwise_layer(activation):
    graph, notes = in_int8(activation, "depthwise")
    assert not notes and sum(node.op_type == "QuantizeLinear" for node in graph.node) >= 3
    floats = [t.dims for t in graph.initializer if t.data_type == onnx.TensorProto.FLOAT]
    assert [dims for dims in floats if dims[2:] > [1, 1]] == [[16, 1, 3, 3]]


def test_activations_that_int8_cannot_hold_stay_in_float():
    graph, [note] = in_int8("relu", "conv")
    assert "only the weights" in note
    assert "QuantizeLinear" not in {node.op_type for node in graph.node}
