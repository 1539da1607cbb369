"""The n -> n+1 experiment: a source trained on nine CIFAR-10 classes learns the tenth.

Every arm gets the first images of the held-out class. The searches and fine-tuning also get the
old classes' training images, as in the paper; imprinting and add-class do not.
"""

import argparse
import json
import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from safetensors.torch import load_file

from cenas_pl import load
from cenas_pl.config.parser import make_config, parse_config
from cenas_pl.deploy.adding import with_class
from cenas_pl.deploy.held_out import HeldOut
from cenas_pl.deploy.outputs import outputs
from cenas_pl.deploy.stand_ins import StandIns
from cenas_pl.files import digest
from cenas_pl.models.base import ImageNetwork
from cenas_pl.models.graph import GraphNetwork
from cenas_pl.models.grown import with_row
from cenas_pl.models.saved import save_model
from cenas_pl.pipeline.stages import run_pipeline
from cenas_pl.systems.cenas.settings import CenasConfig
from cenas_pl.systems.cenas.sources.builtin import BUILT_IN
from cenas_pl.systems.images import open_images
from cenas_pl.training import Job, fit, infer
from cenas_pl.training.augment import Augmented
from datamodules.classification import ImageDataModule
from datamodules.images.images import Images

from .resumable import kept

OLD = 9
"""The number of old classes, and so the new one's label."""
HELD_OUT, MEAN_IMAGES = 0.02, 4000
PAPER = "paper/cifar_stl"
NAS_T = "paper/nas_t"


@dataclass
class Task:
    """One held-out class, which is relabelled to come last."""

    data: ImageDataModule
    held: int
    config: CenasConfig
    options: argparse.Namespace

    def relabelled(self, images: Images) -> Images:
        labels = images.labels
        return images.relabelled(
            torch.where(labels == self.held, OLD, labels - 1 * (labels > self.held))
        )

    @cached_property
    def train(self) -> Images:
        return self.relabelled(self.data.train)

    @cached_property
    def old(self) -> Images:
        return self.train.subset(self.train.labels < OLD)

    @cached_property
    def splits(self) -> tuple[Images, Images]:
        """Of the old images: those that the source trains on, and the few that a run holds out."""
        return self.old.holdout(HELD_OUT, self.config.seed)

    @cached_property
    def test(self) -> Images:
        return self.relabelled(self.data.test).sample(self.options.test_images)

    def new(self, count: int) -> Images:
        return self.train.subset((self.train.labels == OLD).nonzero()[:count, 0])

    def both(self, count: int) -> Images:
        """The scale's share of the old images, and the new ones."""
        old = self.old.sample(math.ceil(self.options.scale * len(self.old)))
        x, y = zip(*(s.take(torch.arange(len(s))) for s in (old, self.new(count))), strict=True)
        return Images.from_arrays(torch.cat(x).permute(0, 2, 3, 1).numpy(), torch.cat(y))

    @cached_property
    def source(self) -> GraphNetwork:
        config = self.config
        torch.manual_seed(config.seed)
        network = GraphNetwork(BUILT_IN[str(config.source.model)](OLD, self.data.train.input))
        if self.options.sources:
            network.load_state_dict(load_file(self.options.sources / f"{self.held}.safetensors"))
            return network.eval()
        key = digest(asdict(config.source), config.seed, self.data.fingerprint, HELD_OUT)
        path = (
            Path(config.cache_dir).expanduser() / f"sources/without-{self.held}-{key}.safetensors"
        )
        images = Augmented(self.splits[0], config.source)
        fit(Job(network, images, config.source, config.seed, checkpoint=path), config.trainer)
        return network

    @cached_property
    def stand_ins(self) -> StandIns:
        return StandIns.of(self.source, self.old, HeldOut(self.source, self.splits[1]))

    def before(self) -> dict[str, float]:
        return self.scores(self.source)

    def scores(self, network: ImageNetwork) -> dict[str, float]:
        logits, labels = infer(network, self.test, self.config.trainer)
        right = (logits.argmax(1) == labels).double()
        return {"new": float(right[labels == OLD].mean()), "old": float(right[labels < OLD].mean())}


def add_class(task: Task, count: int) -> ImageNetwork:
    return with_class(task.source, task.stand_ins, task.new(count)).network


@torch.no_grad()
def imprinting(task: Task, count: int) -> ImageNetwork:
    """The mean feature as the new row, as long as an old row and as high at its own mean."""
    head = task.source.head
    old = task.old.sample(MEAN_IMAGES)
    features = outputs(task.source.embed, old)
    means = torch.stack([features[old.labels == label].mean(0) for label in range(OLD)])
    mean = outputs(task.source.embed, task.new(count)).mean(0)
    row = mean - means.mean(0)
    row *= head.weight.norm(dim=1).mean() / row.norm()
    return with_row(task.source, (), row, head(means).diag().mean() - row @ mean)


def fine_tuning(task: Task, count: int) -> ImageNetwork:
    network = with_row(task.source, (), torch.zeros(task.source.head.in_features), torch.zeros(()))
    recipe = make_config([PAPER]).finetune
    recipe = replace(recipe, epochs=max(1, recipe.epochs * task.options.scale))
    fit(
        Job(network, Augmented(task.both(count), recipe), recipe, task.config.seed),
        task.config.trainer,
    )
    return network


def searched(task: Task, count: int, files: list[str]) -> ImageNetwork:
    """By the pipeline, from the source as an earlier run, and with no fine-tuning at the end."""
    paper, scale, train = make_config(files), task.options.scale, task.both(count)
    names = [str(label) for label in range(OLD + 1)]
    epochs = paper.expansion.candidate_epochs
    with tempfile.TemporaryDirectory() as scratch:
        folder, arrays = Path(scratch), dict[str, Any](classes=names)
        save_model(folder / "source", task.source, names[:OLD], {})
        for split, images in {"train": train, "test": task.test.sample(OLD + 1)}.items():
            x, y = images.take(torch.arange(len(images)))
            arrays |= {f"x_{split}": x.permute(0, 2, 3, 1).numpy(), f"y_{split}": y.numpy()}
        np.savez(folder / "target.npz", **arrays)
        settings = {
            "out": folder / "run",
            "seed": task.config.seed,
            "source.model": folder / "source",
            "target.data": folder / "target.npz",
            "search.generations": math.ceil(scale * (paper.search.generations or 100)),
            "expansion.candidate_epochs": epochs and max(1, scale * epochs),
            "finetune": {"epochs": 0, "finalists": 1, "keep": 1, "baseline": False},
            "trainer": task.config.trainer,
            "wandb.mode": "disabled",
        }
        return load(run_pipeline(make_config(files, settings), time.monotonic())).classifier()


ARMS: dict[str, Callable[[Task, int], ImageNetwork]] = {
    "add_class": add_class,
    "imprinting": imprinting,
    "fine_tuning": fine_tuning,
    "cenas": lambda task, count: searched(task, count, [PAPER]),
    "nas_t": lambda task, count: searched(task, count, [PAPER, NAS_T]),
}


def measure(task: Task, arm: str, count: int) -> dict[str, float]:
    _ = task.stand_ins  # Made when the source is, and so not timed.
    began = time.perf_counter()
    network = ARMS[arm](task, count)
    return {"seconds": time.perf_counter() - began} | task.scores(network)


def plot(path: Path, means: dict[str, dict[int, dict[str, float]]], before: float) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, key in zip(figure.subplots(1, 2), ("new", "old"), strict=True):
        for arm, curve in means.items():
            axes.semilogx(list(curve), [100 * at[key] for at in curve.values()], "o-", label=arm)
        axes.set(xlabel="Images of the new class", ylabel="Test accuracy (%)")
        axes.set_title("The new class" if key == "new" else "The old classes")
        axes.set_xticks(list(curve), list(map(str, curve)))
        axes.minorticks_off()
    axes.axhline(100 * before, color="grey", linestyle=":", label="before")
    axes.legend()
    figure.savefig(path, dpi=150)


def main() -> None:
    epilog = "Other options are config keys, which set the source, seed and trainer."
    parser = argparse.ArgumentParser(description=__doc__, epilog=epilog, allow_abbrev=False)
    parser.add_argument("data_dir", help="holds cifar10.npz")
    parser.add_argument("--results", type=Path, default=Path("runs/add_class"))
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--held-out", type=int, nargs="+", default=range(OLD + 1))
    parser.add_argument("--counts", type=int, nargs="+", default=[10, 20, 50, 100, 200, 500])
    parser.add_argument("--test-images", type=int, default=10_000)
    parser.add_argument(
        "--scale", type=float, default=1.0, help="of old images, epochs, generations"
    )
    parser.add_argument("--sources", type=Path, help="holds trained weights as CLASS.safetensors")
    options, keys = parser.parse_known_args()
    config = parse_config(["--config=cifar_stl", f"--data_dir={options.data_dir}", *keys])
    data = open_images(config, "cifar10")
    setting = digest(asdict(config.source), config.seed, options.test_images, str(options.sources))

    cells: dict[tuple[str, int], list[dict[str, float]]] = {}
    before = []
    for held in options.held_out:
        task, folder = Task(data, held, config, options), options.results / setting / str(held)
        before.append(kept(folder / "before.json", task.before)["old"])
        for arm in options.arms:
            scaled = "" if arm in ("add_class", "imprinting") else f"-at-{options.scale:g}"
            for count in sorted(options.counts):
                cell = kept(
                    folder / f"{arm}-{count}{scaled}.json", partial(measure, task, arm, count)
                )
                cells.setdefault((arm, count), []).append(cell)

    means: dict[str, dict[int, dict[str, float]]] = {arm: {} for arm in options.arms}
    for (arm, count), runs in cells.items():
        means[arm][count] = {key: float(np.mean([run[key] for run in runs])) for key in runs[0]}
    plot(options.results / "add_class.png", means, float(np.mean(before)))
    facts = {"held_out": list(options.held_out), "scale": options.scale, "before": np.mean(before)}
    print(json.dumps(facts | means))


if __name__ == "__main__":
    main()
