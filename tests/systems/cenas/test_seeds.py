"""The first genomes of the default search, under a microcontroller's limits."""

import pytest

from cenas_pl.config import Budget
from cenas_pl.deploy.micro.footprint import footprint
from cenas_pl.models.graph import GraphNetwork
from cenas_pl.systems.cenas.seeds import Seeds
from cenas_pl.systems.cenas.settings import GENES, CenasFinetune
from cenas_pl.systems.cenas.sources.loading import open_trained, padded_as_tflite
from cenas_pl.systems.cenas.surgery.anatomy import Anatomy
from cenas_pl.systems.cenas.surgery.budget import BudgetConstraint
from cenas_pl.systems.cenas.surgery.express import Source
from datamodules.images.input import Input
from evolution.genomes.recipe import RecipeGenes

NAME = "timm/mobilenetv3_small_100"


@pytest.fixture
def seeds_within(offline_timm):
    network = padded_as_tflite(open_trained(NAME)).network
    anatomy = Anatomy(NAME, network.architecture, [32, 48, 64, 80, 96, 128], Input(192, 192))
    recipe = RecipeGenes(**{name: getattr(CenasFinetune(), name) for name in GENES})

    def seeds_within(**limits):
        constraint = BudgetConstraint({NAME: anatomy}, 5, Budget(**limits))
        seeds = Seeds({NAME: Source(network, anatomy, None)}, constraint, recipe, GENES, False)
        graphs = [anatomy.plan(seed, 5)[0] for seed in seeds.all()]
        for graph in graphs:
            cost = GraphNetwork(graph).cost() | vars(footprint(graph))
            assert all(cost[name] <= limit for name, limit in limits.items())
        return graphs

    return seeds_within


def reduction(graph):
    """How many times smaller than the input its second layer's map is, along a side."""
    return graph.input.height // graph.shapes()[graph.layers[1].name][0]


def test_in_little_flash_the_first_seed_has_fewer_layers_and_wider_ones(seeds_within):
    first, *_, whole = seeds_within(flash=100e3)
    assert len(first.layers) < len(whole.layers) / 2
    assert max(x.width for x in first.layers) > max(x.width for x in whole.layers)
    assert reduction(first) == reduction(whole) == 4


def test_in_little_ram_the_first_seed_has_a_stride_less(seeds_within):
    first, *_, whole = seeds_within(ram=64e3, flash=100e3)
    assert (reduction(first), reduction(whole)) == (2, 4)


def test_ram_that_only_an_input_over_the_mac_limit_would_need_costs_no_stride(seeds_within):
    assert reduction(seeds_within(ram=150e3, macs=3e6)[0]) == 4


def test_with_room_to_spare_the_first_seed_is_the_whole_source(seeds_within):
    first = seeds_within(ram=1e6, flash=4e6)[0]
    assert reduction(first) == 4 and first.layers[-1].width == 576
