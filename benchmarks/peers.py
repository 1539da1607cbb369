"""What a user would do instead with a folder of photos: fine-tune a small model, or prune one."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import product
from typing import Any, cast

import msgspec
import torch
import torch.nn.functional as F
from torch import nn

from cenas_pl.config.parser import parse_config
from cenas_pl.models.base import as_floats
from cenas_pl.models.graph import GraphNetwork
from cenas_pl.systems.cenas.settings import CenasConfig
from cenas_pl.systems.cenas.sources.loading import timm_model
from cenas_pl.systems.cenas.sources.tracing import trace
from cenas_pl.systems.cenas.surgery.head import solve_head
from cenas_pl.systems.images import ImageTask
from cenas_pl.training import Job
from cenas_pl.training.augment import Augmented
from cenas_pl.training.devices import TrainerOptions
from cenas_pl.training.learner import fit_together, jobs_per_device
from cenas_pl.training.task import Task
from datamodules.images.input import Input

MODELS = {
    "timm/mobilenetv3_small_050": (48, 64, 96, 128, 160),
    "timm/mobilenetv3_small_100": (48, 64, 96, 128, 160),
    "timm/mobilenetv4_conv_small": (48, 64),
}
PRUNED = "timm/mobilenetv3_small_100", (96, 128)
RECIPES = {"frozen norms": (True, 3e-4), "live norms": (False, 1.5e-3)}
STEPS = 300
PRUNING_STEPS = 40


def fine_tuned(config: CenasConfig) -> list[dict[str, Any]]:
    task = ImageTask(config)
    networks: dict[str, GraphNetwork] = {}
    for name, sizes in MODELS.items():
        module = timm_model(name, num_classes=len(task.classes))
        networks |= {f"{name} at {size} px": _traced(module, size) for size in sizes}
    return _trained(task, _plainly(task, networks))


def one_fine_tune(arguments: Sequence[str]) -> None:
    """With live norms, and tested at the end."""
    task = ImageTask(parse_config([*arguments, "--target.size=160"]))
    module = timm_model("timm/mobilenetv3_small_100", num_classes=len(task.classes))
    job = _plainly(task, {"plain": _traced(module, 160)})["plain, live norms"]
    print(_trained(task, {"plain": job})[0]["test_accuracy"])


def pruned(config: CenasConfig, budgets: Sequence[float]) -> list[dict[str, Any]]:
    task, (name, sizes) = ImageTask(config), PRUNED
    networks = {
        f"{name} at {size} px, pruned to {macs:g}": network
        for size in sizes
        for macs, network in _pruning(task, name, size, budgets)
    }
    return _trained(task, _plainly(task, networks))


def _traced(module: Any, size: int) -> GraphNetwork:
    """The same function in the form that our training loop runs fastest."""
    facts = module.pretrained_cfg
    network = trace(module, "peer", size, facts["mean"], facts["std"])
    network.clear_head()
    return network


def _pruning(
    task: ImageTask, name: str, size: int, budgets: Sequence[float]
) -> Iterator[tuple[float, GraphNetwork]]:
    """Torch-Pruning's global Taylor criterion in small steps, under a solved head."""
    import torch_pruning as tp

    module: Any = timm_model(name, num_classes=len(task.classes))
    train = task.data.train.resized(Input(size, size))
    images, labels = train.take(torch.randperm(len(train))[:128])
    images = _traced(module, size).normalise(as_floats(images))
    with torch.no_grad():
        features = module.forward_head(module.forward_features(images), pre_logits=True)
    ridge = solve_head(features, labels, len(task.classes))
    head: nn.Linear = module.get_classifier()
    head.load_state_dict({"weight": ridge.weight, "bias": ridge.bias})
    pruner = tp.pruner.BasePruner(
        module,
        images[:1],
        importance=tp.importance.GroupTaylorImportance(),
        global_pruning=True,
        pruning_ratio=0.9,
        max_pruning_ratio=0.9,
        iterative_steps=PRUNING_STEPS,
        ignored_layers=[head],
    )
    waiting = sorted(budgets)
    for _ in range(PRUNING_STEPS):
        network = _traced(module, size)
        while waiting and network.cost()["macs"] <= waiting[-1]:
            yield waiting.pop(), network
        if not waiting:
            return
        batch = torch.randperm(len(labels))[:64]
        F.cross_entropy(module(images[batch]), labels[batch]).backward()
        pruner.step()
        module.zero_grad()


def _plainly(task: ImageTask, networks: dict[str, GraphNetwork]) -> dict[str, Job]:
    """Each network under each recipe, with shifts and flips."""
    jobs, config = dict[str, Job](), cast(CenasConfig, task.config)
    plain = replace(config.finetune, turn=0, zoom=0, colour=0, epochs=1, batch_size=50)
    for (name, network), (title, (frozen, rate)) in product(networks.items(), RECIPES.items()):
        recipe = replace(plain, learning_rate=rate, min_steps=min(plain.min_steps, STEPS))
        images = Augmented.at(network.input, task.data.train, recipe)
        job = Job(deepcopy(network), images, recipe, config.seed, epoch=1, frozen_norms=frozen)
        jobs[f"{name}, {title}"] = job
    return jobs


def fit_all(jobs: Iterable[Job], trainer: TrainerOptions) -> None:
    tasks, count = list(map(Task.resumed, jobs)), jobs_per_device(trainer)
    for start in range(0, len(tasks), count):
        fit_together(tasks[start : start + count], trainer)


def _trained(task: ImageTask, jobs: dict[str, Job]) -> list[dict[str, Any]]:
    fit_all(jobs.values(), task.config.trainer)
    return [{"name": name, **_figures(task, job.network)} for name, job in jobs.items()]


def _figures(task: ImageTask, network: nn.Module) -> dict[str, Any]:
    assert isinstance(network, GraphNetwork)
    architecture = msgspec.to_builtins(network.architecture)
    return task.test(network.eval()) | network.cost() | {"architecture": architecture}
