from dataclasses import replace
from random import Random

import pytest
import torch

from cenas_pl.models.inheritance import inherit, pieces
from cenas_pl.systems.images import accuracy_figures
from cenas_pl.systems.multitask.network import MultitaskNetwork, Tasks
from cenas_pl.systems.multitask.system import mean_interval, task_names
from cenas_pl.training.checkpoints import to_bytes
from datamodules.examples import Tensors
from datamodules.images.input import Input
from datamodules.tasks import SideBySide
from evolution import journal
from evolution.engine import search
from evolution.genomes import multitask
from evolution.genomes.multitask import MOST_DETOURS, Routes, wiring
from evolution.settings import SearchSettings
from evolution.space import Evaluation, Space

TRUNKS = Tasks(
    multitask.trunks(4, 2), width=4, inputs=(Input(9, 9),) * 2, names=("a", "b"), classes=(3, 5)
)
IMAGES = torch.rand(4, 2, 3, 9, 9, generator=torch.Generator().manual_seed(0))


def grown(seed, detours=10):
    rng, routes = Random(seed), TRUNKS.routes
    for _ in range(detours):
        routes = multitask.add_detour(routes, rng)
    return replace(TRUNKS, routes=routes)


@pytest.mark.parametrize("modules", [1, 4])
def test_operators_keep_routes_acyclic_and_bounded(modules):
    rng, longest = Random(0), 0
    genome = trunks = multitask.trunks(modules, 3)
    for step in range(300):
        genome = (multitask.drop_detour if step % 4 == 0 else multitask.add_detour)(genome, rng)
        if step % 100 == 99:
            genome = multitask.mix_tasks(genome, multitask.sample(trunks, rng), rng)
        assert len(multitask.features(genome)) == len(multitask.features(trunks))
        assert multitask.distance(genome, trunks) == sum(map(len, genome.tasks)) / 3
        for route in genome.tasks:
            order = list(reads := wiring(modules, route))
            assert order[0] == 0 and order[-1] == modules + 1
            assert all(order.index(s) < order.index(node) for node in reads for s in reads[node])
            longest = max(longest, len(route))
    assert longest == MOST_DETOURS


def test_shared_parameters_are_the_same_objects_and_count_once():
    network = MultitaskNetwork(grown(0, detours=3))
    first, second = ({id(p) for p in network.task(i).parameters()} for i in range(2))
    assert first & second == {id(p) for p in network.libraries.parameters()}
    library, heads = 9 * 3 * 4 + 4 * 9 * 4 * 4 + 5 * 2 * 4, 5 * (3 + 5)
    assert network.cost()["params"] == library + heads + 3
    assert MultitaskNetwork(replace(TRUNKS, shared=False)).cost()["params"] == 2 * library + heads


def test_a_task_alone_gives_its_share_of_the_logits():
    network = MultitaskNetwork(grown(1)).eval()
    alone = [network.task(i)(IMAGES[:, i]) for i in range(2)]
    torch.testing.assert_close(torch.cat(alone, 1), network(IMAGES))


@pytest.mark.parametrize("seed", range(3))
def test_mixing_weights_sum_to_one_and_a_new_one_is_a_tenth(seed):
    for router in MultitaskNetwork(grown(seed)).routers:
        merges = [node for node, reads in router.reads.items() if len(reads) > 1]
        assert merges
        assert all(router.shares(node)[-1].item() == pytest.approx(0.1) for node in merges)
        for gate in router.gates.values():
            gate.data.normal_()
        assert all(sum(router.shares(node)).item() == pytest.approx(1) for node in merges)


def test_one_tasks_loss_reaches_the_modules_but_no_other_head():
    network = MultitaskNetwork(grown(2))
    network.task(0)(IMAGES[:, 0]).square().sum().backward()
    assert all(p.grad.any() for p in network.task(0).parameters())
    assert all(p.grad is None for p in network.routers[1].parameters())


@pytest.mark.parametrize("seed", range(5))
def test_a_challenger_with_no_share_is_its_champion(seed):
    champion, challenger = (MultitaskNetwork(grown(seed, detours)) for detours in (4, 5))
    champion(IMAGES)  # Moves the norms' statistics.
    inherit(challenger, [to_bytes(pieces(champion))])
    assert not torch.equal(challenger.eval()(IMAGES), champion.eval()(IMAGES))
    (new,) = dict(challenger.named_parameters()).keys() - champion.state_dict()
    challenger.get_parameter(new).data.fill_(-torch.inf)
    torch.testing.assert_close(challenger(IMAGES), champion(IMAGES))


@pytest.mark.parametrize("mutation", [multitask.add_layer, multitask.change_dropout])
@pytest.mark.parametrize("seed", range(3))
def test_a_changed_module_starts_as_its_parent(mutation, seed):
    tasks = grown(seed, detours=3)
    champion = MultitaskNetwork(tasks)
    challenger = MultitaskNetwork(replace(tasks, routes=mutation(tasks.routes, Random(seed))))
    champion(IMAGES)
    inherit(challenger, [to_bytes(pieces(champion))])
    assert multitask.distance(challenger.architecture.routes, tasks.routes) == 1
    torch.testing.assert_close(challenger.eval()(IMAGES), champion.eval()(IMAGES))


def test_any_descendants_modules_are_bounded_and_all_learn():
    rng, genome = Random(0), TRUNKS.routes
    for step in range(200):
        genome = rng.choice(list(multitask.MUTATIONS.values()))(genome, rng)
        assert len(multitask.features(genome)) == len(multitask.features(TRUNKS.routes))
        assert all(1 <= len(each.kernels) <= multitask.MOST_LAYERS for each in genome.designs)
        if step % 50 == 49:
            network = MultitaskNetwork(replace(TRUNKS, routes=genome))
            network(IMAGES).square().sum().backward()
            assert all(p.grad is not None for p in network.parameters())
    assert len(set(genome.designs)) > 2


def test_a_shorter_set_is_drawn_evenly_beside_a_longer():
    long, short = (Tensors(torch.arange(n), torch.arange(n) + 10) for n in (4, 3))
    torch.manual_seed(0)
    x, y = SideBySide([long, short]).take(torch.arange(4).repeat(900))
    assert torch.equal(y, x + 10) and torch.equal(x[:4, 0], torch.arange(4))
    assert x[:, 1].bincount().tolist() == pytest.approx([1200] * 3, rel=0.1)


def test_equal_tasks_together_have_the_interval_of_their_pooled_images():
    def figures(copies):
        labels = (torch.arange(1000 * copies) % 5 > 0).long()
        return accuracy_figures(torch.tensor([0.0, 1.0]).expand(len(labels), 2), labels, "ab")

    pooled = figures(4)["test_accuracy_interval"]
    assert mean_interval([figures(1)] * 4) == pytest.approx(pooled, abs=5e-4)


def test_a_drawing_puts_each_share_on_its_detour():
    routes = Routes(4, ((multitask.Detour(source=0, module=3, target=2),), ()))
    boxes = MultitaskNetwork(replace(TRUNKS, routes=routes)).drawings()["Route of a"]
    assert [box.label for box in boxes if "%" in box.label] == ["module 4: 3x3, mixed in at 10%"]


def test_task_names_are_distinct_folder_names():
    assert task_names(["digits", "a/my photos/", "b/x.npz"]) == ["digits", "my_photos", "x"]
    assert task_names(["a/Train", "b/train"]) == ["1-Train", "2-train"]


class Practice(Space):
    """Each round of training gains 1, and each detour loses a half."""

    genome_type, mutations, cacheable = Routes, {"add": multitask.add_detour}, False

    def sample(self, rng):
        return TRUNKS.routes

    def evaluate(self, candidates):
        trained = [b"".join(each.inherited) + b"." for each in candidates]
        detours = [sum(map(len, each.genome.tasks)) for each in candidates]
        both = zip(trained, detours, strict=True)
        return [Evaluation({"fitness": len(weights) - n / 2}, weights) for weights, n in both]


def test_a_challenger_cannot_win_by_its_extra_training(tmp_path):
    settings = SearchSettings("challenge", offspring=2, generations=5)
    (champion,) = search(Practice(), settings, seed=0, folder=tmp_path).population
    assert (champion.genome, champion.metrics) == (TRUNKS.routes, {"fitness": 6})
    assert len(list(journal.read(tmp_path / "journal.jsonl", Routes))) == 1 + 5 * 3
