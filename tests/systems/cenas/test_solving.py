"""The solved head, the order of filters, the repair of a cut, norms, and budgets."""

from copy import deepcopy
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch import nn

from cenas_pl.config import Budget
from cenas_pl.deploy.micro.footprint import footprint
from cenas_pl.errors import UserError
from cenas_pl.models.graph import GraphNetwork
from cenas_pl.models.kernels import WideDepthwise
from cenas_pl.systems.cenas.sources.builtin import convnet
from cenas_pl.systems.cenas.sources.tracing import trace
from cenas_pl.systems.cenas.surgery import head
from cenas_pl.systems.cenas.surgery.anatomy import Anatomy
from cenas_pl.systems.cenas.surgery.budget import BudgetConstraint
from cenas_pl.systems.cenas.surgery.express import Reference, Source, express
from cenas_pl.systems.cenas.surgery.norms import rebase_norms
from cenas_pl.systems.cenas.surgery.ordering import sort_filters
from cenas_pl.systems.cenas.surgery.transplant import packed, transplant, unpacked
from datamodules.images.input import Input
from evolution.genomes.expansion import Filters
from evolution.genomes.expansion_operators import ShapeOperators
from tests.systems.cenas.test_genome import IMAGES, NETWORKS, source_of


def test_held_out_logits_are_those_of_ridge_fits_that_leave_each_image_out():
    torch.manual_seed(0)
    labels = torch.tensor([0] * 12 + [1] * 5 + [2] * 3)
    features = torch.randn(20, 30) + labels[:, None]
    solved = head.solve_head(features, labels, 3)

    spread = features.std(0)
    x = (features / ((spread + 0.5 * spread.mean()) * 30**0.5)).numpy()
    targets, weights = np.eye(3)[labels], 20 / 3 / np.bincount(labels)[labels]
    fits = [
        Ridge(head.RIDGE).fit(x[rest], targets[rest], weights[rest])
        for rest in ~np.eye(21, 20, dtype=bool)
    ]
    held_out = np.stack([fit.predict(row[None])[0] for fit, row in zip(fits, x, strict=False)])
    scale = float(solved.held_out.sum(1).mean())  # each row of a ridge on one-hots sums to 1
    np.testing.assert_allclose(solved.held_out / scale, held_out, atol=1e-4)
    logits = features @ solved.weight.T + solved.bias
    np.testing.assert_allclose(logits / scale, fits[-1].predict(x), atol=1e-4)


def test_a_good_prior_helps_where_images_are_few():
    torch.manual_seed(0)
    labels, direction = torch.arange(2010) % 2, torch.eye(200)[0]
    features = torch.randn(2010, 200) + 2.5 * labels[:, None] * direction

    def accuracy(prior):
        solved = head.solve_head(features[:10], labels[:10], 2, prior)
        return ((features @ solved.weight.T + solved.bias).argmax(1) == labels)[10:].float().mean()

    assert accuracy(torch.stack([-direction, direction])) > accuracy(None) + 0.1


def test_the_mapping_is_the_mean_softmax_of_each_class():
    logits = torch.tensor([[0.65, 0.35], [0.55, 0.45], [0.1, 0.9]]).log()
    mapping = head.class_mapping(logits, torch.tensor([0, 0, 1]), 2)
    torch.testing.assert_close(mapping, torch.tensor([[0.6, 0.4], [0.1, 0.9]]))


@pytest.mark.parametrize("name", NETWORKS)
def test_sorting_filters_keeps_the_function(name):
    source = source_of(name)
    network = deepcopy(source.network)
    losses = sort_filters(network, source.anatomy, IMAGES, network.head.weight.detach())
    torch.testing.assert_close(network(IMAGES), source.network(IMAGES), atol=1e-4, rtol=1e-4)
    assert [len(loss) - 1 for loss in losses] == list(source.anatomy.skeleton.widths)
    assert all((loss.diff() <= 1e-5 * loss[0]).all() for loss in losses)


@torch.no_grad()
def test_redundant_filters_go_last_and_cutting_them_is_repaired():
    torch.manual_seed(0)
    first, second = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 6, 3)
    for tensor in (first.weight, first.bias):  # four filters, each followed by its double
        tensor[1::2] = 2 * tensor[::2]
    ends = nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 3)
    network = trace(nn.Sequential(first, nn.ReLU(), second, *ends), "", 8, (0.5,) * 3, (0.2,) * 3)
    anatomy, expected = Anatomy("", network.architecture, [8]), network(IMAGES)
    sort_filters(network, anatomy, IMAGES, network.head.weight.detach())
    source = Source(network, anatomy, torch.eye(3))
    halved = replace(anatomy.skeleton.whole(8), groups=(Filters(4), Filters(6)))

    def error(reference):
        return (express(source, halved, reference)(IMAGES) - expected).abs().max()

    assert error(Reference(network, IMAGES)) < 0.01 * error(None)


@pytest.mark.parametrize("name", ["convnet", "residual", "mobile"])
@torch.no_grad()
def test_rebased_norms_compute_the_same_in_training_as_the_source_did_in_use(name):
    network, images = deepcopy(source_of(name).network), IMAGES.repeat(20, 1, 1, 1)
    expected = network(images)
    assert not torch.allclose(deepcopy(network).train()(images), expected, atol=0.1)
    rebase_norms(network, images)
    torch.testing.assert_close(network.eval()(images), expected, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(network.train()(images), expected, atol=0.02, rtol=0.02)


ANATOMY = Anatomy("net", convnet((32, 56, 88), 10, Input(32, 32)), [16, 24, 32])


@pytest.mark.parametrize("limits", [{"params": 6e4}, {"macs": 1e6}, {"params": 2e4, "macs": 2e6}])
def test_every_genome_is_brought_within_the_budget(limits):
    constraint, rng = BudgetConstraint({"net": ANATOMY}, 5, Budget(**limits)), Random(0)
    operators = ShapeOperators({"net": ANATOMY.skeleton})
    genome = operators.sample(rng)
    for _ in range(25):
        genome = constraint.fit(rng.choice(list(operators.mutations().values()))(genome, rng))
        cost = GraphNetwork(ANATOMY.plan(genome, 5)[0]).cost()
        assert all(cost[name] <= limit for name, limit in limits.items())


def test_scaling_fills_the_budget():
    constraint = BudgetConstraint({"net": ANATOMY}, 5, Budget(params=1e5))
    assert constraint.measure(constraint.fit(ANATOMY.skeleton.whole(32)))["params"] > 0.93e5


def test_an_impossible_budget_is_refused_with_the_least_that_would_do():
    least = 3 * 8 * 9 + 2 * 8 + 8 * 5 + 5  # one convolution of eight filters, its norm, the head
    BudgetConstraint({"net": ANATOMY}, 5, Budget(params=least))
    with pytest.raises(UserError, match=f"budget.params is too low.* {least}"):
        BudgetConstraint({"net": ANATOMY}, 5, Budget(params=least - 1))


MOBILE = source_of("mobile")


@pytest.mark.parametrize("limits", [{"ram": 9000}, {"flash": 9000}, {"ram": 12000, "macs": 1e5}])
@pytest.mark.parametrize("anatomy", [ANATOMY, MOBILE.anatomy], ids=["convnet", "mobile"])
def test_every_genome_is_brought_within_ram_and_flash(anatomy, limits):
    name, rng = anatomy.skeleton.name, Random(0)
    constraint = BudgetConstraint({name: anatomy}, 5, Budget(**limits))
    operators = ShapeOperators({name: anatomy.skeleton})
    genome = operators.sample(rng)
    for _ in range(15):
        genome = constraint.fit(rng.choice(list(operators.mutations().values()))(genome, rng))
        graph = anatomy.plan(genome, 5)[0]
        cost = GraphNetwork(graph).cost() | vars(footprint(graph))
        assert all(cost[name] <= limit for name, limit in limits.items())


def test_an_impossible_ram_budget_is_refused_with_a_figure_that_would_do():
    with pytest.raises(UserError, match=r"budget\.ram is too low") as refusal:
        BudgetConstraint({"net": ANATOMY}, 5, Budget(ram=100))
    least = int(str(refusal.value).split()[-1].replace(",", ""))
    assert BudgetConstraint({"net": ANATOMY}, 5, Budget(ram=least)).fallback.grey


@torch.no_grad()
def test_a_grey_genome_answers_as_its_source_does_on_grey_images():
    source, grey = source_of("convnet"), IMAGES[:, :1]
    whole = source.anatomy.skeleton.whole(source.network.input.side)
    expected = express(source, whole)(grey.expand(-1, 3, -1, -1))
    torch.testing.assert_close(
        express(source, replace(whole, grey=True))(grey), expected, atol=1e-4, rtol=1e-4
    )


@torch.no_grad()
def test_a_child_inherits_what_its_parent_learned():
    whole = MOBILE.anatomy.skeleton.whole(MOBILE.network.input.side)
    groups = tuple(Filters(max(1, group.width - 2)) for group in whole.groups)
    torch.manual_seed(0)
    parent, images = (
        express(MOBILE, replace(whole, groups=groups)),
        torch.rand(200, *IMAGES.shape[1:]),
    )
    for parameter in parent.parameters():
        parameter.add_(0.3 * parameter.std().nan_to_num() * torch.randn_like(parameter))
    parent = unpacked(packed(parent, "mobile"), "mobile")
    child = express(MOBILE, whole)

    def error():
        return (child(images) - parent(images)).std(0).mean() / parent(images).std(0).mean()

    before = error()
    transplant(parent, child, images)
    assert error() < 0.25 * before
    assert unpacked(packed(parent, "mobile"), "another") is None


@pytest.mark.parametrize(("shape", "stride"), [((6, 6), 1), ((7, 12), 2), ((2, 3), 1), ((8, 8), 2)])
def test_the_fast_depthwise_gradients_are_pytorchs(shape, stride):
    x, weight = torch.randn(3, 4, *shape).requires_grad_(), torch.randn(4, 1, 5, 5).requires_grad_()
    plain = nn.functional.conv2d(x, weight, None, stride, 2, 1, 4)
    fast, direction = WideDepthwise.apply(x, weight, stride, [2, 2]), torch.randn_like(plain)
    ours, theirs = (torch.autograd.grad(y, (x, weight), direction) for y in (fast, plain))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
