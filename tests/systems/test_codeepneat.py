from dataclasses import replace
from itertools import pairwise
from random import Random
from statistics import fmean
from types import SimpleNamespace

import msgspec
import pytest
import torch

from cenas_pl.models.inheritance import inherit, pieces
from cenas_pl.systems.codeepneat.network import Assembled, CoDeepNet
from cenas_pl.training.checkpoints import to_bytes
from datamodules.images.input import Input
from evolution import journal
from evolution.algorithms.coevolution import Part, breed, build, repointed
from evolution.algorithms.speciation import mean_ranks, quotas
from evolution.engine import search
from evolution.genomes import codeepneat, neat
from evolution.genomes.codeepneat import Assembly, flatten
from evolution.settings import SearchSettings
from evolution.space import Evaluation, Space


def lineage(seed, length):
    rng = Random(seed)
    genome = codeepneat.sample(2, 0, rng)
    for step in range(length):
        if step % 5 == 4:
            genome = codeepneat.align(genome, codeepneat.sample(2, 6, rng), rng)
        else:
            genome = rng.choice(list(codeepneat.MUTATIONS.values()))(genome, rng)
        yield genome


@pytest.mark.parametrize("seed", range(5))
def test_operators_keep_assemblies_whole(seed):
    for parent, child in pairwise(lineage(seed, 40)):
        layers, last = flatten(child)
        known = ["image"]
        for name, (_, reads) in layers.items():
            assert reads and set(reads) <= set(known)
            known.append(name)
        assert {*last, *(n for _, reads in layers.values() for n in reads)} == set(known)
        assert msgspec.json.decode(msgspec.json.encode(child), type=Assembly) == child
        assert len(codeepneat.features(child)) == len(codeepneat.features(parent))
        assert codeepneat.distance(parent, child) == codeepneat.distance(child, parent)
        assert codeepneat.distance(child, child) == 0


@pytest.mark.parametrize("seed", range(8))
def test_every_assembly_backpropagates(seed):
    *_, genome = lineage(seed, 20)
    size = 4 + 3 * seed
    network = CoDeepNet(Assembled(genome, 2, Input(size, size), 3))
    logits = network(torch.rand(2, 3, size, size))
    logits.sum().backward()
    assert logits.shape == (2, 3)
    assert all(parameter.grad is not None for parameter in network.parameters())


def test_repeats_of_a_module_have_their_own_weights():
    network = CoDeepNet(Assembled(codeepneat.plain(3), 2, Input(16, 16), 10))
    convs, norms, head = 9 * (3 * 8 + 8 * 8 + 8 * 8), 3 * 2 * 8, 8 * 10 + 10
    assert network.cost()["params"] == convs + norms + head


@pytest.mark.parametrize("growth", ["channels", "kernel", "skip"])
def test_a_grown_child_starts_with_its_parents_function(growth):
    def assembly(blueprint, **genes):
        (module,) = plain.modules
        change = lambda layer, _: replace(layer, **genes)  # noqa: E731
        return Assembly(blueprint, (neat.change_node(module, change, Random(0)),))

    plain = codeepneat.plain(3)
    grown = {
        "channels": assembly(plain.blueprint, units=7),
        "kernel": assembly(plain.blueprint, kernel=7),
        "skip": assembly(codeepneat.join_modules(plain.blueprint, [0], Random(0))),
    }[growth]
    parent, child = (CoDeepNet(Assembled(genome, 2, Input(16, 16), 3)) for genome in (plain, grown))
    images = torch.rand(4, 3, 16, 16)
    parent(images)  # Moves the norms' statistics.
    inherit(child, [to_bytes(pieces(parent))])
    assert child.cost()["params"] > parent.cost()["params"]
    torch.testing.assert_close(child.eval()(images), parent.eval()(images))


def test_a_module_scores_the_mean_of_its_networks_however_often_it_repeats():
    scores = iter([0.6, 0.8])
    toolbox = SimpleNamespace(
        rng=Random(0),
        individual=lambda *_: SimpleNamespace(fitness=SimpleNamespace(wvalues=(next(scores),))),
    )
    module = Part(codeepneat.plain(1).modules[0])
    for repeats in (1, 3):
        build(Part(codeepneat.plain(repeats).blueprint), {0: [module]}, toolbox)
    assert module.fitness == pytest.approx(0.7)


def test_unused_modules_are_drawn_first():
    toolbox = SimpleNamespace(rng=Random(0), individual=lambda *_: object())
    modules = [Part(codeepneat.plain(1).modules[0]) for _ in range(6)]
    for _ in modules:
        build(Part(codeepneat.plain(2).blueprint), {0: modules}, toolbox)
    assert [len(module.networks) for module in modules] == [1] * 6


def test_nodes_of_a_dead_species_are_repointed():
    blueprint = codeepneat.plain(3).blueprint
    assert repointed(blueprint, [0, 7], Random(0)) == blueprint
    assert repointed(blueprint, [7], Random(0)).species == [7]


@pytest.mark.parametrize("total", [1, 7, 50])
def test_species_breed_exactly_the_population_from_their_best(total):
    def scored(value):
        return SimpleNamespace(record=None, fitness=SimpleNamespace(wvalues=(value,)))

    species = [[Part(n, networks=[scored(n)]) for n in range(at, at + 10)] for at in (0, 10, 20)]
    sizes = quotas(mean_ranks([[part.fitness for part in each] for each in species]), total)
    broods = [
        [child.genome for child in breed(each, size, lambda fitter, _: fitter, Random(0))]
        for each, size in zip(species, sizes, strict=True)
    ]
    assert sum(map(len, broods)) == total and sizes == sorted(sizes)
    assert broods[-1][0] == 29
    assert all(genome % 10 >= 7 for brood in broods for genome in brood)


class Wanted(Space):
    """Six layers with wide 3x3 kernels are best."""

    genome_type, mutations, blueprints, cacheable = Assembly, codeepneat.MUTATIONS, True, False

    def sample(self, rng):
        return codeepneat.sample(1, 0, rng)

    def evaluate(self, candidates):
        return [Evaluation({"fitness": self.score(each.genome)}) for each in candidates]

    def score(self, genome):
        layers = [layer for layer, _ in flatten(genome)[0].values()]
        return fmean((x.kernel == 3) + x.units / 8 for x in layers) - abs(len(layers) - 6) / 5


def test_coevolution_improves_both_populations_and_replays(tmp_path):
    options = {"blueprints": 7, "modules": 13}
    settings = SearchSettings("coevolution", population=21, generations=20, options=options)
    outcome = search(Wanted(), settings, seed=0, folder=tmp_path)
    records = list(journal.read(tmp_path / "journal.jsonl", Assembly))
    assert len(records) == 21 * 21
    assert all(record.parents for record in records[21:])
    assert fmean(record.metrics["fitness"] for record in records[:21]) < 0.3
    assert fmean(record.metrics["fitness"] for record in records[-21:]) > 1.2
    assert search(Wanted(), settings, seed=0, folder=tmp_path).best == outcome.best


def test_coevolution_starts_wide_and_carries_each_generations_best_on(tmp_path):
    options = {"blueprints": 3, "modules": 8}
    settings = SearchSettings("coevolution", 32, generations=5, offspring=4, options=options)
    search(Wanted(), settings, seed=0, folder=tmp_path)
    records = list(journal.read(tmp_path / "journal.jsonl", Assembly))
    assert len({module for record in records[:32] for module in record.genome.modules}) > 20
    for start, stop in pairwise([0, *range(32, len(records), 4)]):
        best = max(record.metrics["fitness"] for record in records[start:stop])
        assert records[stop].metrics["fitness"] == best
