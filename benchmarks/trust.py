"""Calibration, strange images, suspect labels and add-class, on default runs of photo sets.

Each set is a folder with train/ and test/. The other sets give the strange images and new classes.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean
from time import monotonic

import numpy as np
import torch
from torchmetrics.functional.classification import multiclass_calibration_error

from cenas_pl import load
from cenas_pl.config.parser import parse_config
from cenas_pl.deploy.adding import with_class
from cenas_pl.deploy.held_out import class_weights
from cenas_pl.deploy.outputs import outputs
from cenas_pl.deploy.prediction import open_session
from cenas_pl.deploy.stand_ins import StandIns
from cenas_pl.models.base import ImageNetwork
from cenas_pl.models.saved import Model
from cenas_pl.pipeline.stages import run_pipeline
from cenas_pl.pipeline.suspects import find_suspects
from cenas_pl.systems.cenas.system import Cenas
from datamodules.images.images import Images
from datamodules.images.splits import ImageSplits

from .resumable import arguments, kept

SETS = ("flowers", "leaves", "signs", "trashnet", "insects", "eurosat")
NEW_IMAGES, OTHER_IMAGES = 10, 100
SWAPS, FIRST, DRAWS = 10, 15, 10


@dataclass
class PhotoSet:
    folder: Path
    results: Path
    keys: Sequence[str]

    def run(self, data: Path) -> Path:
        """The default run on this data, which is trained unless it is there."""
        out = self.results / data.name
        if (out / "result.json").exists():
            return out
        return run_pipeline(parse_config([str(data), f"--out={out}", *self.keys]), monotonic())

    @cached_property
    def model(self) -> Model:
        return load(self.run(self.folder))

    @cached_property
    def data(self) -> ImageSplits:
        cache_dir = Path(parse_config([str(self.folder), *self.keys]).cache_dir).expanduser()
        data = ImageSplits(self.folder, size=32, data_dir=self.folder, cache_dir=cache_dir)
        data.setup()
        return data

    def of_class(self, label: int) -> tuple[Images, Images]:
        """A few training images, and the test images."""
        train, test = (x.subset(x.labels == label) for x in (self.data.train, self.data.test))
        return train.sample(NEW_IMAGES), test.sample(OTHER_IMAGES)

    def without(self, label: int) -> Images:
        """The other classes' test images, numbered as by a model that lacks this class."""
        test = self.data.test.subset(self.data.test.labels != label)
        return test.relabelled(test.labels - 1 * (test.labels > label))


def confidence(own: PhotoSet, _: Sequence[PhotoSet]) -> dict[str, float]:
    network, test = own.model.classifier(), own.data.test
    shares = outputs(network, test.resized(network.input)).softmax(1)
    error = multiclass_calibration_error(shares, test.labels, shares.shape[1], n_bins=15)
    return {"calibration_error": float(error)}


def familiar(own: PhotoSet, others: Sequence[PhotoSet]) -> dict[str, float]:
    """At the model's own limit, and at the one that keeps exactly 95% of its test images."""
    session = open_session(own.model.folder)

    def strangeness(images: Images) -> np.ndarray:
        return outputs(
            lambda x: np.asarray(session.run(x)[1]), images.resized(session.input)
        ).numpy()

    rng, test = np.random.default_rng(0), strangeness(own.data.test)
    shapes = [(20, side, side, 3) for side in (32, 96, 224)]
    noises = [rng.integers(256, size=shape) for shape in shapes]
    noises += [rng.normal(128, 50, shape).clip(0, 255) for shape in shapes]
    noise = [strangeness(Images.from_arrays(x.astype(np.uint8), [0] * len(x))) for x in noises]
    strange = [strangeness(other.data.test.sample(OTHER_IMAGES)) for other in others]
    return {
        "own_kept": float((test <= 1).mean()),
        "noise_rejected": float((np.concatenate(noise) > 1).mean()),
        "others_rejected": fmean((x > 1).mean() for x in strange),
        "others_rejected_at_95": fmean((x > np.quantile(test, 0.95)).mean() for x in strange),
    }


def suspects(own: PhotoSet, _: Sequence[PhotoSet]) -> dict[str, float]:
    """The features come from the source and teacher, so labels can be swapped after the run."""
    system = Cenas(parse_config([str(own.folder), *own.keys]))
    if system.frozen_teacher:
        system.frozen_teacher.choose(system.fitting, None)
    features, classes = system.impartial_features(own.model.classifier()), len(system.classes)
    generator, found = torch.Generator().manual_seed(0), []
    for _draw in range(DRAWS):
        labels = system.data.train.labels.clone()
        swapped = torch.randperm(len(labels), generator=generator)[:SWAPS]
        labels[swapped] += torch.randint(1, classes, [SWAPS], generator=generator)
        first = find_suspects(features, labels % classes, classes)[:FIRST]
        found.append(sum(suspect.image in swapped for suspect in first))
    return {"swaps_found": fmean(found)}


def other_set(own: PhotoSet, others: Sequence[PhotoSet]) -> dict[str, float]:
    """The first class of each other set."""
    news = [[other.of_class(0)] for other in others]
    return _summary([_added(own.model, *_parts(own.model), own.data.test, new) for new in news])


def in_a_row(own: PhotoSet, others: Sequence[PhotoSet]) -> dict[str, float]:
    new = [other.of_class(0) for other in others]
    return _added(own.model, *_parts(own.model), own.data.test, new)


def held_out(own: PhotoSet, _: Sequence[PhotoSet]) -> dict[str, float]:
    """The first class and the last, each added to a run that was trained without it."""
    results = []
    for label in _ends(own):
        data = own.results / "data" / f"{own.folder.name}-without-{label}"
        for name in {*own.data.classes} - {own.data.classes[label]}:
            for link in (data / split / name for split in ("train", "test")):
                if not link.exists():
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to((own.folder / link.relative_to(data)).resolve())
        model, new = load(own.run(data)), [own.of_class(label)]
        results.append(_added(model, *_parts(model), own.without(label), new))
    return _summary(results)


def _ends(own: PhotoSet) -> list[int]:
    """None of two classes, since one cannot be trained on alone."""
    return [0, len(own.data.classes) - 1] * (len(own.data.classes) > 2)


def _parts(model: Model) -> tuple[ImageNetwork, StandIns]:
    return model.classifier(), StandIns.read(model.folder, model.classifier())


def _added(
    model: Model,
    network: ImageNetwork,
    old: StandIns,
    test: Images,
    classes: Sequence[tuple[Images, Images]],
) -> dict[str, float]:
    """What the old classes lose to these additions in a row, and the new ones' accuracy."""

    def accuracy(images: Images, label: int | None = None) -> float:
        predicted = outputs(network, images.resized(network.input)).argmax(1)
        right = predicted == (images.labels if label is None else label)
        return float(class_weights(images.labels)[right].sum())

    before, first, estimate = accuracy(test), network.head.out_features, 0.0
    for few, _ in classes:
        grown = with_class(network, old, few, model.budget)
        network, old, estimate = grown.network, grown.stand_ins, estimate + grown.lost
    new = fmean(accuracy(images, label) for label, (_, images) in enumerate(classes, first))
    return {"new": new, "lost": before - accuracy(test), "estimated": estimate}


def _summary(results: Sequence[dict[str, float]]) -> dict[str, float]:
    if not results:
        return {}
    means = {key: fmean(result[key] for result in results) for key in results[0]}
    return means | {"lost_at_worst": max(result["lost"] for result in results)}


ARMS: dict[str, Callable[[PhotoSet, Sequence[PhotoSet]], dict[str, float]]] = {
    arm.__name__: arm for arm in (confidence, familiar, suspects, other_set, in_a_row, held_out)
}


def main() -> None:
    parser = arguments(__doc__, "trust", list(ARMS), "holds a folder for each set")
    parser.add_argument("--sets", nargs="+", default=SETS, help="those whose models are measured")
    parser.add_argument("--others", nargs="*", default=SETS)
    options, keys = parser.parse_known_args()
    sets = {
        name: PhotoSet(Path(options.data_dir, name), options.results, keys)
        for name in (*options.sets, *options.others)
    }
    for name in options.sets:
        others = [sets[other] for other in options.others if other != name]
        for arm in options.arms:
            path = options.results / f"{name}-{arm}.json"
            figures = kept(path, partial(ARMS[arm], sets[name], others))
            rounded = {key: round(value, 3) for key, value in figures.items()}
            print(json.dumps({"set": name, "arm": arm} | rounded), flush=True)


if __name__ == "__main__":
    main()
