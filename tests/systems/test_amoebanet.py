from dataclasses import replace
from random import Random

import pytest
import torch

from cenas_pl.models.inheritance import inherit, pieces
from cenas_pl.systems.amoebanet.network import AmoebaNet, Stacks
from cenas_pl.training.checkpoints import to_bytes
from datamodules.images.input import Input
from evolution.genomes import amoebanet
from evolution.genomes.amoebanet import AMOEBANET_A, OPS, outputs


def fields(genome):
    return [field for pair in genome.pairs for field in pair]


@pytest.mark.parametrize(
    ("repeats", "width", "params"), [(6, 36, 3_145_078), (3, 24, 882_802), (1, 8, 69_698)]
)
def test_amoebanet_a_has_the_published_size(repeats, width, params):
    with torch.device("meta"):
        network = AmoebaNet(Stacks(AMOEBANET_A, repeats, width, Input(32, 32), 10))
    assert sum(parameter.numel() for parameter in network.parameters()) == params


def test_unread_states_are_the_output():
    assert outputs(AMOEBANET_A.normal) == [4, 5, 6]
    assert outputs(AMOEBANET_A.reduction) == [3, 4, 6]


def test_a_child_differs_in_one_field_and_reads_only_earlier_states():
    rng, changed = Random(0), set()
    genome = amoebanet.sample(rng)
    for _ in range(1000):
        child = rng.choice(list(amoebanet.MUTATIONS.values()))(genome, rng)
        both = enumerate(zip(fields(genome), fields(child), strict=True))
        (field,) = (index for index, (old, new) in both if old != new)
        changed.add(field)
        assert amoebanet.distance(genome, child) == 1 / 40
        assert sum(amoebanet.features(child)) == 40
        for cell in (child.normal, child.reduction):
            assert all(state < 2 + i // 2 and op in OPS for i, (state, op) in enumerate(cell))
        genome = child
    assert changed == set(range(40))


@pytest.mark.parametrize("cross", amoebanet.CROSSOVERS.values())
def test_crossover_takes_each_pair_from_a_parent(cross):
    rng = Random(0)
    for _ in range(20):
        first, second = amoebanet.sample(rng), amoebanet.sample(rng)
        child = cross(first, second, rng)
        assert child not in (first, second)
        for pair, *options in zip(child.pairs, first.pairs, second.pairs, strict=True):
            assert pair in options


@pytest.mark.parametrize("seed", range(4))
def test_every_parameter_learns_at_any_size(seed):
    rng, size = Random(seed), 4 + 3 * seed
    genome = amoebanet.sample(rng)
    if seed == 1:  # Nothing reads the newer input.
        genome = replace(genome, reduction=tuple((0, op) for _, op in genome.reduction))
    network = AmoebaNet(Stacks(genome, 1, 2 + seed, Input(size, size), 3))
    logits = network(torch.rand(2, 3, size, size))
    logits.sum().backward()
    assert logits.shape == (2, 3)
    assert all(parameter.grad is not None for parameter in network.parameters())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gradients_on_a_gpu_match_the_cpus():
    network = AmoebaNet(Stacks(AMOEBANET_A, 1, 4, Input(16, 16), 3)).double()
    images = torch.rand(4, 3, 16, 16, dtype=torch.float64)
    gradients = []
    for device in ("cpu", "cuda"):
        network.to(device, memory_format=torch.channels_last)
        loss = network(images.to(device, memory_format=torch.channels_last)).square().sum()
        gradients.append(torch.autograd.grad(loss, network.stem[0].weight)[0].cpu())
    torch.testing.assert_close(*gradients, atol=1e-6, rtol=1e-6)


def test_a_larger_kernel_inherits_the_smaller_ones_function():
    grown = tuple((state, {"sep3": "sep7"}.get(op, op)) for state, op in AMOEBANET_A.normal)
    parent = AmoebaNet(Stacks(AMOEBANET_A, 1, 4, Input(8, 8), 3))
    child = AmoebaNet(Stacks(replace(AMOEBANET_A, normal=grown), 1, 4, Input(8, 8), 3))
    images = torch.rand(4, 3, 8, 8)
    inherit(child, [to_bytes(pieces(parent))])
    torch.testing.assert_close(child(images), parent(images), atol=1e-4, rtol=1e-4)


def test_a_changed_output_leaves_the_other_outputs_their_weights():
    rewired = (*AMOEBANET_A.normal[:-1], (4, "avg3"))
    assert outputs(rewired) == [5, 6]
    parent = AmoebaNet(Stacks(AMOEBANET_A, 1, 4, Input(8, 8), 3))
    child = AmoebaNet(Stacks(replace(AMOEBANET_A, normal=rewired), 1, 4, Input(8, 8), 3))
    inherit(child, [to_bytes(pieces(parent))])
    assert torch.equal(child.head.weight, parent.head.weight[:, 16:])
