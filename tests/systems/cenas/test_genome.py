"""Properties of the conceptual-expansion genome, under both sets of operators."""

from copy import deepcopy
from dataclasses import replace
from functools import cache
from random import Random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from cenas_pl.models.graph import GraphNetwork
from cenas_pl.systems.cenas.paper.calculator import Calculator
from cenas_pl.systems.cenas.paper.formulas import is_chain, logits_of
from cenas_pl.systems.cenas.sources.builtin import cifarnet, convnet
from cenas_pl.systems.cenas.sources.tracing import trace
from cenas_pl.systems.cenas.surgery.anatomy import Anatomy
from cenas_pl.systems.cenas.surgery.costs import Costs
from cenas_pl.systems.cenas.surgery.express import Reference, Source, express
from cenas_pl.systems.cenas.surgery.forms import in_form
from datamodules.images.input import Input
from evolution.genomes.expansion import Added, Filter, Filters
from evolution.genomes.expansion_operators import ShapeOperators
from evolution.genomes.paper_operators import PaperOperators

SIZE, CLASSES, SEEDS = 8, 5, 2


def unit(reads, width, kernel=1, activation=nn.Identity, **options):
    conv = nn.Conv2d(reads, width, kernel, padding=kernel // 2, bias=False, **options)
    return nn.Sequential(conv, nn.BatchNorm2d(width), activation())


class Residual(nn.Module):
    """Two blocks, the second with a projecting shortcut."""

    def __init__(self):
        super().__init__()
        self.stem = unit(3, 8, 3, nn.ReLU)
        self.first = nn.Sequential(unit(8, 8, 3, nn.ReLU), unit(8, 8, 3))
        self.second = nn.Sequential(unit(8, 16, 3, nn.ReLU, stride=2), unit(16, 16, 3))
        self.shortcut, self.head = unit(8, 16, stride=2), nn.Linear(16, CLASSES)

    def forward(self, x):
        x = self.stem(x)
        x = F.relu(x + self.first(x))
        return self.head(F.relu(self.second(x) + self.shortcut(x)).mean((2, 3)))


class Mobile(nn.Module):
    """An inverted bottleneck with a depthwise convolution and a squeeze-excite gate."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(unit(3, 8, 3, nn.Hardswish), unit(8, 8, 1, nn.ReLU6), unit(8, 8))
        self.wide = nn.Sequential(unit(8, 24, 1, nn.SiLU), unit(24, 24, 3, nn.ReLU6, groups=24))
        self.gate = nn.Sequential(nn.Conv2d(24, 6, 1), nn.ReLU(), nn.Conv2d(6, 24, 1), nn.Sigmoid())
        self.narrow, self.last = unit(24, 8), unit(8, 16, 1, nn.Hardswish)
        self.head = nn.Sequential(nn.Linear(16, 16), nn.Hardswish(), nn.Linear(16, CLASSES))

    def forward(self, x):
        x = self.stem(x)
        wide = self.wide(x)
        x = x + self.narrow(wide * self.gate(wide.mean((2, 3), keepdim=True)))
        return self.head(self.last(x).mean((2, 3)))


NETWORKS = {
    "cifarnet": lambda: GraphNetwork(cifarnet(CLASSES, Input(SIZE, SIZE))),
    "convnet": lambda: GraphNetwork(convnet((8, 16, 16), CLASSES, Input(SIZE, SIZE))),
    "residual": lambda: trace(Residual(), "residual", SIZE, (0.5,) * 3, (0.25,) * 3),
    "mobile": lambda: trace(Mobile(), "mobile", SIZE, (0.5,) * 3, (0.25,) * 3),
}
IMAGES = torch.rand(24, 3, SIZE, SIZE, generator=torch.Generator().manual_seed(0))

every_network = pytest.mark.parametrize("name", NETWORKS)


@cache
@torch.no_grad()
def source_of(name):
    """With weights large enough for every layer to matter, and norms that are no identity."""
    torch.manual_seed(0)
    network = NETWORKS[name]().eval()
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(module.weight)
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.weight, module.running_var):
                tensor.uniform_(0.5, 1.5)
            for tensor in (module.bias, module.running_mean):
                tensor.normal_(std=0.3)
    anatomy = Anatomy(name, network.architecture, (SIZE, 12))
    return Source(network.requires_grad_(False), anatomy, torch.eye(CLASSES))


def operators_of(kind, name):
    return kind({name: source_of(name).anatomy.skeleton})


def whole(name):
    return replace(source_of(name).anatomy.skeleton.whole(SIZE), head=Filters(CLASSES))


def descendants(name, kind, count, seed=0):
    """Each is bred from the latest few, by all the operators in turn. No parent may change."""
    rng, operators = Random(seed), operators_of(kind, name)
    tidy = Costs(source_of(name).anatomy, CLASSES).tidy
    pool = [whole(name) if kind is PaperOperators else replace(whole(name), head=Filters(0))]
    steps = [(step, 1) for step in operators.mutations().values()]
    steps += [(step, 2) for step in operators.crossovers().values()]
    for number in range(count):
        step, arity = steps[number % len(steps)]
        parents = rng.choices(pool[-3:], k=arity)
        before = deepcopy(parents)
        pool.append(tidy(step(*parents, rng)))
        assert parents == before
    return pool[1:]


@torch.no_grad()
def logits(name, genome, reference=None):
    return express(source_of(name), genome, reference)(IMAGES)


def assert_close(ours, expected, tolerance=1e-4):
    assert (ours - expected).abs().max() <= tolerance * expected.abs().max()


@every_network
@pytest.mark.parametrize("kind", [PaperOperators, ShapeOperators])
def test_any_descendant_runs_and_costs_what_was_foretold(name, kind):
    source = source_of(name)
    weights, costs = deepcopy(source.network.state_dict()), Costs(source.anatomy, CLASSES)
    genomes = [
        genome for seed in range(SEEDS) for genome in descendants(name, kind, 60, seed)[3::7]
    ]
    assert len(set(genomes)) > len(genomes) / 2
    for number, genome in enumerate(genomes):
        images = F.interpolate(IMAGES[:4], genome.size)
        uncut = in_form(source.network, source.anatomy.strides(genome.restrided), ())
        reference = Reference(uncut, images) if number % 2 else None
        network = express(source, genome, reference)
        outputs = network(images[:, : network.input.colours])
        assert outputs.shape == (4, CLASSES) and outputs.isfinite().all()
        assert network.cost() == costs.of(genome)
        assert costs.tidy(genome) == genome
        for parameter in network.parameters():
            parameter.detach().zero_()
    torch.testing.assert_close(source.network.state_dict(), weights, rtol=0, atol=0)


@every_network
def test_weights_are_the_sums_of_their_terms(name):
    source, rng, genome = source_of(name), Random(0), whole(name)
    operators = operators_of(PaperOperators, name)
    for mutate in [operators.scale_alpha, operators.replace_filter, operators.add_term] * 40:
        genome = mutate(genome, rng)
    assert all(part.edits for part in genome.parts)
    network = express(source, genome)

    layers = [(network.head, source.network.head, genome.head)]
    for layer in source.anatomy.graph.layers:
        if layer.op == "conv":
            ours, theirs = (each.units[layer.name].conv for each in (network, source.network))
            layers.append((ours, theirs, genome.groups[source.anatomy.group_of[layer.name]]))
    for ours, theirs, filters in layers:
        for key, original in theirs.named_parameters():
            expected = original.clone()
            for edit in filters.edits:
                assert all(abs(alpha) <= 2 for alpha, _ in edit.terms)
                expected[edit.position] = sum(alpha * original[f] for alpha, f in edit.terms)
            torch.testing.assert_close(getattr(ours, key), expected)


def test_an_added_layers_terms_mix_the_channels_that_it_reads():
    mixed = Filters(32, (Filter(3, 3, ((0.5, 1), (-2.0, 7))),))
    genome = replace(whole("cifarnet"), added=(Added(1, 5, mixed),))
    outputs = dict(express(source_of("cifarnet"), genome).walk(IMAGES))
    expected = outputs["max1"].clone()
    expected[:, 3] = (0.5 * expected[:, 1] - 2 * expected[:, 7]).relu()
    assert_close(outputs["added0"], expected)


@every_network
@pytest.mark.parametrize("solved", [False, True], ids=["plain", "solved"])
def test_growth_keeps_the_function(name, solved):
    source = source_of(name)
    shapes, paper = operators_of(ShapeOperators, name), operators_of(PaperOperators, name)
    reference = Reference(source.network, IMAGES.flip(3)) if solved else None
    expected = source.network(IMAGES)
    assert_close(logits(name, whole(name), reference), expected)
    for seed in range(SEEDS):
        rng, genome = Random(seed), whole(name)
        for grow in [shapes.grow_layer, paper.add_filters] * 4:
            genome = grow(genome, rng)
            assert_close(logits(name, genome, reference), expected)
        assert len(genome.added) == 4


@pytest.mark.parametrize("after", range(4))
@pytest.mark.parametrize("removed", [(), (2,)])
def test_the_papers_new_layer_is_an_identity_where_it_is_wide_enough(after, removed):
    genome = replace(whole("cifarnet"), removed=removed)
    grown = replace(genome, added=(Added(after, 5, Filters(64)),))
    assert_close(logits("cifarnet", grown), logits("cifarnet", genome))
    assert express(source_of("cifarnet"), grown).units["added0"].conv.weight.shape[0] == 64


@torch.no_grad()
def test_a_separable_layer_holds_any_kernel_of_rank_one_and_joins_up_again():
    network = deepcopy(source_of("convnet").network)
    kernels = network.units["conv3"].conv.weight
    kernels.copy_(torch.randn(16, 8, 1, 1) * torch.randn(1, 8, 3, 3))
    split = in_form(network, {}, {"conv3"})
    assert network.cost()["params"] - split.cost()["params"] == 16 * 8 * 9 - (16 * 8 + 8 * 9)
    assert_close(split(IMAGES), network(IMAGES))
    torch.testing.assert_close(in_form(split, {}, ()).state_dict(), network.state_dict())


@torch.no_grad()
def test_a_stride_takes_every_second_pixel_of_the_sources_map():
    source = source_of("convnet")
    genome = replace(whole("convnet"), size=17, restrided=(0,))
    images = F.interpolate(IMAGES, 17)
    (_, ours), (_, theirs) = (
        next(network.walk(images)) for network in (express(source, genome), source.network)
    )
    assert_close(ours, theirs[..., ::2, ::2])


def test_strides_that_would_break_a_sum_or_leave_no_pixels_are_not_taken():
    assert source_of("residual").anatomy.skeleton.restridable == (0,)
    tidy = Costs(source_of("convnet").anatomy, CLASSES).tidy
    assert tidy(replace(whole("convnet"), restrided=(0,))).restrided == ()


def test_a_bottleneck_halves_what_a_plain_layer_reads():
    genome = replace(whole("convnet"), removed=(1, 3, 4, 5, 7, 8))
    child = operators_of(ShapeOperators, "convnet").add_bottleneck(genome, Random(0))
    graph = source_of("convnet").anatomy.plan(replace(child, removed=()), CLASSES)[0]
    assert GraphNetwork(graph).units["conv9"].conv.weight.shape == (16, 8, 3, 3)


def test_deleting_filters_is_silencing_them():
    source, operators = source_of("cifarnet"), operators_of(PaperOperators, "cifarnet")
    for seed in range(8):
        genome = operators.delete_filters(whole("cifarnet"), Random(seed))
        silenced, deleted = deepcopy(source.network), 0
        for layer, filters, width in zip(["conv0", "conv2"], genome.groups, (32, 64), strict=False):
            gone = set(range(width)) - {filters.at(p, width).slot for p in range(filters.width)}
            deleted += len(gone)
            for parameter in silenced.units[layer].parameters():
                parameter[list(gone)] = 0
        assert deleted in (2, 4, 8, 16, 31, 32)
        assert_close(logits("cifarnet", genome), silenced(IMAGES))


def test_crossover_joins_the_front_of_one_parent_to_the_back_of_the_other():
    a = replace(whole("cifarnet"), groups=(Filters(30), Filters(60), Filters(120)))
    b = replace(whole("cifarnet"), added=(Added(3, 3, Filters(32)),))
    operators, anatomy = operators_of(PaperOperators, "cifarnet"), source_of("cifarnet").anatomy
    children = {operators.single_point(a, b, Random(seed)) for seed in range(60)}
    graphs = [anatomy.plan(child, CLASSES)[0] for child in children]
    assert {tuple(x.width for x in graph.layers if x.weighted) for graph in graphs} == {
        (30, 64, 32, 128),
        (30, 32, 128),
        (30, 128),
        (30, 60, 32, 128),
        (30, 60, 128),
    }


@pytest.mark.parametrize("name", ["cifarnet", "convnet"])
@pytest.mark.parametrize("memory", [0, 300_000, 10**9])
@torch.no_grad()
def test_formulas_give_the_networks_logits(name, memory):
    source = source_of(name)
    calculator = Calculator(source.network, IMAGES.split(16).__getitem__, memory)
    for seed in range(SEEDS):
        for genome in descendants(name, PaperOperators, 72, memory + seed)[::3]:
            formula = logits_of(source.anatomy, genome)
            ours = torch.cat([calculator.value(formula, batch) for batch in range(2)])
            assert_close(ours.flatten(1), logits(name, genome))
            assert sum(table.values.nbytes for table in calculator.tables.values()) <= memory


def test_genes_that_change_nothing_leave_the_formula_as_it_is():
    anatomy, genome = source_of("cifarnet").anatomy, whole("cifarnet")
    grown = replace(genome.with_parts({1: Filters(150)}), added=(Added(0, 5, Filters(64)),))
    assert logits_of(anatomy, grown) is logits_of(anatomy, genome)
    assert [n for n in NETWORKS if is_chain(source_of(n).anatomy)] == ["cifarnet", "convnet"]
