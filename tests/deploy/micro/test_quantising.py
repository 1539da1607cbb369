"""int8 files against the float networks that they were made from."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from ai_edge_litert import schema_py_generated as schema

from cenas_pl.deploy.micro.flatbuffer import to_tflite
from cenas_pl.deploy.micro.folded import Folded
from cenas_pl.deploy.micro.footprint import footprint
from cenas_pl.deploy.micro.levelling import level
from cenas_pl.deploy.micro.litert import Runner, damage, tflite_logits
from cenas_pl.deploy.micro.matching import divergence
from cenas_pl.deploy.micro.qdq import to_onnx_int8
from cenas_pl.deploy.micro.quantising import calibrate, quantise
from cenas_pl.deploy.micro.ranges import extremes
from cenas_pl.deploy.micro.storing import FILE, load_quantised, save_quantised
from cenas_pl.deploy.outputs import outputs
from cenas_pl.deploy.runtime import Session
from cenas_pl.errors import UserError
from cenas_pl.models.graph import ACTIVATIONS, INPUT, Graph, GraphNetwork, Layer
from cenas_pl.models.grown import GrownGraph, GrownNetwork
from datamodules.images.images import Images
from datamodules.images.input import Input

NORM, WIDTH = {"norm": 1e-5}, 8


def chain(*steps):
    """A step is an op and its fields. It reads the step before, and the step numbered `other`."""
    layers = []
    for number, (op, fields) in enumerate(steps):
        fields = {"width": WIDTH} | fields
        inputs = (f"l{number - 1}" if number else INPUT,)
        if "other" in fields:
            inputs = (f"l{fields.pop('other')}", *inputs)
        layers.append(Layer(f"l{number}", op, inputs, **fields))
    return tuple(layers)


STEM, MEAN = ("conv", {"kernel": 3, "padding": 1, "activation": "relu", **NORM}), ("mean", {})
MOBILE = chain(
    ("conv", {"kernel": 3, "stride": 2, "padding": "same", "activation": "hardswish", **NORM}),
    ("depthwise", {"kernel": 3, "padding": 1, "activation": "relu", **NORM}),
    MEAN,
    ("conv", {"width": 4, "bias": True, "activation": "relu"}),
    ("conv", {"bias": True, "activation": "hardsigmoid"}),
    ("mul", {"other": 1}),
    ("conv", NORM),
    ("conv", {"width": 24, "activation": "relu6", **NORM}),
    ("depthwise", {"width": 24, "kernel": 5, "padding": 2, "activation": "hardswish", **NORM}),
    ("conv", NORM),
    ("add", {"other": 6}),
    MEAN,
)
LAYERS = {
    **{
        name: chain(
            ("conv", {"kernel": 3, "activation": name, **NORM}),
            ("conv", NORM),
            ("add", {"other": 0, "activation": name}),
            MEAN,
            ("conv", {"activation": name, **NORM}),
        )
        for name in ACTIVATIONS
    },
    "mobile": MOBILE,
    "paddings": chain(
        ("conv", {"kernel": 3, "stride": 2, "padding": 1, **NORM}),
        ("conv", {"kernel": 3, "padding": 2, "dilation": 2, "activation": "relu", **NORM}),
        ("depthwise", {"kernel": 2, "padding": "same", **NORM}),
        ("conv", {"stride": 2, **NORM}),
        ("conv", {"kernel": (3, 4), "bias": True}),
    ),
    "pools": chain(
        ("conv", NORM),
        ("max", {"kernel": 3, "stride": 2, "padding": 1}),
        ("avg", {"kernel": 3, "padding": 1, "activation": "relu", **NORM}),
        ("avg", {"kernel": 2, "padding": "same"}),
        ("max", {"kernel": 3, "stride": 2, "padding": "same"}),
        ("max", {"kernel": 2, "stride": 2}),
        MEAN,
    ),
    "odd": chain(
        ("max", {"width": 3, "kernel": 2, "stride": 2}),
        STEM,
        ("identity", {"activation": "relu", **NORM}),
        ("mul", {"other": 1, **NORM}),
        ("identity", {}),
        ("mean", NORM),
        ("conv", {"bias": True}),
        ("conv", {"kernel": 3, "padding": 1}),
        MEAN,
    ),
}
GRAPHS = {name: Graph(layers, 5, Input(12, 16)) for name, layers in LAYERS.items()} | {
    "grey": Graph(chain(STEM, MEAN), 3, Input(9, 7, 1), (0.2,), (0.5,)),
    "colours": Graph(chain(("conv", NORM), MEAN), 3, Input(4, 4), (0.6, 0.5, 0.3), (0.2, 0.3, 0.4)),
    "grown": GrownGraph(MOBILE, 5, Input(12, 16), taps=(6, 7), added=2),
}
every_graph = pytest.mark.parametrize("name", GRAPHS)


def blotches(input, count=96, seed=0):
    generator = torch.Generator().manual_seed(seed)
    coarse = torch.rand(count, input.colours, 2, 2, generator=generator)
    pixels = F.interpolate(coarse, input.shape[:2], mode="bilinear") * 225
    pixels += 30 * torch.rand(pixels.shape, generator=generator)
    return Images.from_arrays(pixels.byte().permute(0, 2, 3, 1).numpy(), [0] * count, input)


@torch.no_grad()
def network_of(graph):
    """Random, with norms that fit the images, and logits that vary with them."""
    torch.manual_seed(0)
    network = (GrownNetwork if isinstance(graph, GrownGraph) else GraphNetwork)(graph)
    images = blotches(graph.input)
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1.0
            norm.weight.uniform_(0.5, 2), norm.bias.normal_(0, 0.5)
    network(next(images.batches(len(images)))[0])
    network.head.weight /= outputs(network.eval(), images).std(0)[:, None]
    network.head.bias -= outputs(network, images).mean(0)
    return network


@cache
def made(name):
    network = network_of(GRAPHS[name])
    rounded = calibrate(network, blotches(network.input))
    return network, rounded, to_tflite(rounded.quantised())


def error(got, wanted):
    return float((got - wanted).square().mean().sqrt() / wanted.std(0).mean())


@every_graph
def test_the_file_follows_the_float_network_on_other_images(name):
    network, rounded, file = made(name)
    images = blotches(network.input, seed=1)
    logits = tflite_logits(file, images)
    assert error(logits, outputs(network, images)) < 0.15
    with torch.no_grad():
        assert error(logits, rounded(next(images.batches(96))[0])) < 0.1


@every_graph
def test_tflite_micro_agrees_with_litert_within_the_footprint(name):
    micro = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    network, _, file = made(name)
    predicted, images = footprint(network.architecture), blotches(network.input, 16, seed=1)
    assert len(file) <= predicted.flash <= 1.1 * len(file) + 150  # Some of these are 1.4 kB.
    board, steps = micro.Interpreter.from_bytes(file, arena_size=predicted.ram), []
    for image, _ in images.batches(1):
        board.set_input((image.permute(0, 2, 3, 1).int() - 128).char().numpy(), 0)
        board.invoke()
        steps.append(board.get_output(0)[0].astype(np.float32))
    scale, zero_point = Runner(file).output["quantization"]
    logits = scale * (torch.from_numpy(np.stack(steps)) - zero_point)
    assert error(logits, tflite_logits(file, images)) < 0.15


@every_graph
def test_onnx_computes_what_the_tflite_file_does(name):
    network, rounded, file = made(name)
    content, images = to_onnx_int8(rounded.quantised(), "abcde"), blotches(network.input, seed=1)
    onnx.checker.check_model(content, full_check=True)
    assert error(outputs(Session(content), images), tflite_logits(file, images)) < 0.1
    graph = onnx.load_model_from_string(content).graph
    makers = {node.output[0]: node.op_type for node in graph.node}
    computing = (n for n in graph.node[1:] if not n.op_type.endswith("uantizeLinear"))
    assert {makers[name] for node in computing for name in node.input} == {"DequantizeLinear"}


@pytest.mark.parametrize("name", ["grown", "pools"])
def test_vela_puts_every_op_on_an_ethos_u55(name, tmp_path):
    pytest.importorskip("ethosu.vela")
    (tmp_path / "model.tflite").write_bytes(made(name)[2])
    vela = [sys.executable, "-m", "ethosu.vela", "--accelerator-config", "ethos-u55-128"]
    subprocess.run([*vela, "model.tflite"], cwd=tmp_path, check=True, capture_output=True)
    compiled = (tmp_path / "output" / "model_vela.tflite").read_bytes()
    codes = schema.ModelT.InitFromPackedBuf(compiled).operatorCodes
    assert [code.customCode for code in codes] == [b"ethos-u"]


def test_every_tensor_is_int8_but_for_biases_and_shapes():
    model = schema.ModelT.InitFromPackedBuf(made("pools")[2])
    [graph] = model.subgraphs
    for tensor in graph.tensors:
        constant = model.buffers[tensor.buffer].data is not None
        assert tensor.type in (schema.TensorType.INT8, *[schema.TensorType.INT32] * constant)
    assert list(graph.tensors[graph.inputs[0]].shape) == [1, 12, 16, 3]
    assert list(graph.tensors[graph.outputs[0]].shape) == [1, 5]


@every_graph
@torch.no_grad()
def test_folding_and_levelling_keep_the_function(name):
    graph = GRAPHS[name]
    network = network_of(replace(graph, mean=(0.4,)) if len(graph.mean) == 1 else graph)
    pixels = next(blotches(graph.input).batches(96))[0]
    folded = Folded(network, pixels)
    level(folded, {t: ends.abs().amax(0) for t, ends in extremes(folded, [pixels]).items()})
    *_, logits = folded.walk(pixels)
    assert error(logits.flatten(1), network(pixels)) < (0.05 if name == "gelu" else 1e-3)


@pytest.mark.parametrize("activation", ["relu", "hardswish"])
def test_channels_a_hundredfold_apart_survive(activation):
    """As in MobileNetV3's stem, which one range for all would round away."""
    layers = chain(
        ("conv", {"kernel": 3, "activation": activation, **NORM}),
        ("depthwise", {"kernel": 3, "padding": 1, "activation": "relu", **NORM}),
        MEAN,
    )
    network, images = network_of(Graph(layers, 5, Input(8, 8))), blotches(Input(8, 8))
    stem = network.units["l0"].norm
    with torch.no_grad():
        stem.weight.copy_(torch.tensor([4.0, 4.0] + [0.03] * 6))
        stem.bias.copy_(torch.tensor([0.0, 0.0] + [0.15] * 6))
        network.train()(next(images.batches(96))[0])
    file = to_tflite(quantise(network.eval(), images, steps=0))
    assert error(tflite_logits(file, images), outputs(network, images)) < 0.1


def test_training_mends_what_calibration_cannot_and_leaves_the_network_alone():
    """TFLite pads all colours alike, which is far off where their means are far apart."""
    graph = Graph(chain(STEM, STEM, MEAN), 5, Input(4, 4), (0.9, 0.5, 0.1))
    network, images, others = (
        network_of(graph),
        blotches(graph.input),
        blotches(graph.input, seed=1),
    )
    wanted, state = outputs(network, others), torch.get_rng_state()
    before, after = (
        divergence(tflite_logits(to_tflite(quantise(network, images, steps=steps)), others), wanted)
        for steps in (0, 100)
    )
    assert after < 0.7 * before
    assert torch.equal(outputs(network, others), wanted)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_dead_layer_gives_a_file_that_runs():
    network, images = network_of(GRAPHS["mobile"]), blotches(Input(12, 16))
    with torch.no_grad():
        for name in ("l7", "l8"):
            network.units[name].norm.weight.zero_(), network.units[name].norm.bias.fill_(-9)
    logits = tflite_logits(to_tflite(quantise(network, images, steps=0)), images)
    assert error(logits, outputs(network, images)) < 0.15


def test_damage_is_zero_for_tipped_ties_and_near_one_for_guesses():
    torch.manual_seed(0)
    wanted = 4 * torch.randn(4000, 5)
    assert damage(wanted + 0.1 * torch.randn(4000, 5), wanted) < 0.002
    assert 0.9 < damage(torch.randn(4000, 5), wanted) < 1.05


def test_a_stored_model_gives_the_same_file_until_the_float_weights_change(tmp_path):
    network = network_of(GRAPHS["mobile"])
    quantised = replace(quantise(network, blotches(network.input), steps=0), damage=0.25)
    assert load_quantised(tmp_path, network) is None
    save_quantised(tmp_path, quantised)
    stored = load_quantised(tmp_path, network)
    assert to_tflite(stored) == to_tflite(quantised) and stored.damage == 0.25
    assert load_quantised(tmp_path, GraphNetwork(network.architecture)) is None

    content = bytearray((tmp_path / FILE).read_bytes())
    content[-500] ^= 1
    (tmp_path / FILE).write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        load_quantised(tmp_path, network)
