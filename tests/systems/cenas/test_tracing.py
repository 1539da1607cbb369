"""Sources from timm, torchvision and users' own code keep their function, or are refused."""

from dataclasses import replace

import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import nn

from cenas_pl.errors import UserError
from cenas_pl.systems.cenas.sources.tracing import trace
from cenas_pl.systems.cenas.surgery.anatomy import Anatomy
from cenas_pl.systems.cenas.surgery.costs import Costs

MEAN, STD, SIZE = (0.4, 0.5, 0.6), (0.2, 0.3, 0.25), 32
IMAGES = torch.rand(8, 3, SIZE, SIZE, generator=torch.Generator().manual_seed(1))
NORMALISED = torchvision.transforms.Normalize(MEAN, STD)(IMAGES)


class OwnNet(nn.Module):
    """As tutorials write it: functional calls, pre-activation, in-place sums and a softmax."""

    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2d(3, 8, 5), nn.BatchNorm2d(8)
        self.second = nn.Conv2d(8, 8, 3, padding="same")
        self.dense, self.out = nn.Linear(8 * 7 * 7, 12), nn.Linear(12, 4)

    def forward(self, x):
        x = F.max_pool2d(self.first(x), 2)
        branch = self.second(F.relu(self.norm(x)))
        branch += x
        x = F.avg_pool2d(branch, 2).view(x.size(0), -1)
        return F.log_softmax(self.out(F.dropout(torch.tanh(self.dense(x)), 0.5, self.training)), 1)


def family(name):
    return lambda: timm.create_model(name, num_classes=7)


MODULES = {
    "resnet": family("resnet10t"),
    "mobilenet v2": family("mobilenetv2_035"),
    "mobilenet v3": family("mobilenetv3_small_050"),
    "mobilenet v4": family("mobilenetv4_conv_small_035"),
    "efficientnet": family("efficientnet_b0"),
    "torchvision": lambda: torchvision.models.mobilenet_v3_small(num_classes=7),
    "own": OwnNet,
    "linear on a map": lambda: nn.Sequential(
        nn.Conv2d(3, 4, 3, 4), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 8 * 8, 3)
    ),
}


@pytest.mark.parametrize("name", MODULES)
@torch.no_grad()
def test_a_traced_network_has_the_same_function_and_cost(name):
    torch.manual_seed(0)
    module = MODULES[name]()
    for norm in module.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.weight.uniform_(0.5, 1)
            norm.running_mean.normal_(0, 0.1)
    network = trace(module, name, SIZE, MEAN, STD)
    assert module.training, "the user's module is left as it was"

    expected = module.eval()(NORMALISED).log_softmax(1)
    torch.testing.assert_close(network(IMAGES).log_softmax(1), expected, atol=1e-3, rtol=1e-3)
    anatomy = Anatomy(name, network.architecture, [SIZE])
    costs = Costs(anatomy, network.head.out_features)
    assert costs.of(anatomy.skeleton.whole(SIZE)) == network.cost()
    if name != "linear on a map":
        assert network.cost()["params"] == sum(p.numel() for p in module.parameters())


def between(layer):
    ends = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.Sequential(nn.ReLU(), layer), *ends)


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (nn.GroupNorm(2, 8), "group_norm"),
        (nn.Conv2d(8, 8, 3, groups=2), "grouped"),
        (nn.Conv2d(8, 8, (1, 3)), "not square"),
        (nn.MaxPool2d(4, ceil_mode=True), "rounds up"),
        (nn.AdaptiveAvgPool2d(3), "global"),
        (nn.Conv2d(8, 8, 4, padding="same"), "pads unevenly"),
        (nn.AvgPool2d(3, 1, 1, count_include_pad=False), "leaves out its padding"),
        (nn.LeakyReLU(0.1), "slope"),
        (nn.Hardtanh(), "ReLU6"),
        (nn.BatchNorm1d(8), "expected 2D or 3D"),
    ],
)
def test_a_refusal_names_the_layer_and_the_cause(layer, cause):
    with pytest.raises(UserError, match=rf"mine cannot be a source: at layer 1\.1, .*{cause}"):
        trace(between(layer), "mine", SIZE, MEAN, STD)


def test_a_network_that_would_silently_change_is_refused():
    torch.manual_seed(0)
    with pytest.raises(UserError, match="changes its values"):
        trace(between(nn.Softmax(1)), "mine", SIZE, MEAN, STD)


def test_a_network_that_returns_more_than_logits_is_refused():
    module = between(nn.LeakyReLU())
    trace(module, "mine", SIZE, MEAN, STD)
    module.register_forward_hook(lambda _, __, logits: {"logits": logits})
    with pytest.raises(UserError, match="must return logits, not a dict"):
        trace(module, "mine", SIZE, MEAN, STD)


def test_sizes_at_which_a_shortcut_would_not_match_its_block_are_left_out():
    network = trace(timm.create_model("resnet10t").eval(), "resnet", 64, MEAN, STD)
    assert Anatomy("", network.architecture, [64, 80, 96, 112]).skeleton.sizes == (64, 96)


def test_gates_and_the_dense_layer_after_the_pool_are_found():
    module = timm.create_model("mobilenetv3_small_100").eval()
    anatomy = Anatomy("", trace(module, "mobile", 64, MEAN, STD).architecture, [64])
    whole, layers = anatomy.skeleton.whole(64), anatomy.graph.layers
    gates = [at for at, layer in enumerate(layers) if layer.op == "mul"]
    assert len(gates) == sum(isinstance(m, SqueezeExcite) for m in module.modules()) == 9
    assert set(gates) <= set(anatomy.skeleton.removable)
    dense = [end for end in anatomy.skeleton.ends if anatomy.ends_dense(replace(whole, end=end))]
    assert [layers[end].width for end in dense] == [module.conv_head.out_channels]


def test_a_dense_layer_over_a_map_fixes_the_input_size():
    graph = trace(OwnNet(), "own", SIZE, MEAN, STD).architecture
    assert Anatomy("own", graph, [16, 64]).skeleton.sizes == (SIZE,)
