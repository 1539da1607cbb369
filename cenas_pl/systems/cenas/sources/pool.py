"""The sources of one run: loaded, trained if they are built in, and then adapted to the target."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import safetensors.torch
import torch
from filelock import FileLock
from torch import Tensor

from datamodules.classification import ImageDataModule
from datamodules.images.images import Images
from datamodules.images.input import Input

from ....files import MAX_MODEL_BYTES, digest, reading, write_atomically
from ....running.run import Run
from ....training import Job, infer
from ....training.augment import Augmented
from ....training.checkpoints import to_bytes
from ....training.devices import TrainerOptions, device_of
from ..settings import SCRATCH, SourceSettings
from ..surgery.anatomy import Anatomy
from ..surgery.express import Source
from ..surgery.head import class_mapping
from ..surgery.ordering import sort_filters
from .builtin import BUILT_IN
from .loading import SourceModel, fingerprint, open_trained, padded_as_tflite, untrained

ORDERING_IMAGES = 256
SOURCE_TIME_SHARE = 0.35


class SourcePool:
    """`data` is what built-in sources learn from. `frame` is the input of the target's images."""

    def __init__(
        self,
        settings: SourceSettings,
        data: ImageDataModule | None,
        frame: Input,
        sizes: Sequence[int],
        seed: int,
        for_microcontroller: bool = False,
        as_it_is: bool = False,
    ) -> None:
        """A source that is to stay `as_it_is` keeps its own input and padding."""
        self.settings, self.data, self.seed = settings, data, seed

        def opened(name: str) -> SourceModel:
            if name == SCRATCH:
                return untrained(name, ["nothing"], frame, seed)
            if data and name in BUILT_IN:
                return untrained(name, data.classes, frame, seed)
            model = open_trained(name)
            return padded_as_tflite(model) if for_microcontroller and not as_it_is else model

        self.models = {name: opened(name) for name in settings.names}
        sizes = sorted(set(sizes)) or [frame.side]
        shapes = ([], None) if as_it_is else (sizes, frame)
        self.anatomies = {
            name: Anatomy(name, model.network.architecture, *shapes)
            for name, model in self.models.items()
        }
        trained = [model for name, model in self.models.items() if name not in BUILT_IN]
        self.fingerprint = digest(
            data and data.fingerprint, [fingerprint(model.network) for model in trained]
        )

    def cached_at(self, name: str, cache_dir: str, minutes: float | None) -> Path:
        """Where a built-in source's weights are kept. A time limit may have cut its training."""
        graph = self.models[name].network.architecture
        recipe = asdict(replace(self.settings, model=name, data=None))
        key = digest(recipe, graph, self.data and self.data.fingerprint, self.seed, minutes)
        return Path(cache_dir).expanduser() / "sources" / f"{name}-{key}.safetensors"

    def train(self, run: Run) -> None:
        """Train the built-in sources, or load them from the cache, which other runs share."""
        names, recipe = [name for name in self.models if name in BUILT_IN], self.settings
        for name in names:
            assert self.data
            path = self.cached_at(name, run.config.cache_dir, run.config.minutes)
            images = Augmented.at(self.data.train.input, self.data.train, recipe)
            job = Job(self.models[name].network, images, recipe, self.seed, checkpoint=path)
            title = "source" if len(names) == 1 else f"source-{name}"
            with FileLock(path.with_suffix(".lock")):
                run.fit({title: job}, SOURCE_TIME_SHARE / len(names))

    def adapted(
        self, name: str, probe: Images, classes: int, sort: bool, trainer: TrainerOptions
    ) -> Source:
        """Map the target's classes onto the source's, and if asked sort its filters for them."""
        network, anatomy = self.models[name].network, self.anatomies[name]
        if name == SCRATCH:
            return Source(network.eval(), anatomy, torch.ones(classes, 1), trained=False)
        inputs = [*map(anatomy.input, anatomy.skeleton.sizes)]
        features, labels = infer(network, probe.resized(inputs[-1]), trainer, network.embed)
        with torch.no_grad():
            mapping = class_mapping(network.head(features), labels, classes)
        losses: list[Tensor] = []
        if sort:
            device = device_of(trainer)
            means = torch.stack([features[labels == label].mean(0) for label in labels.unique()])
            few = probe.subset(range(min(len(probe), ORDERING_IMAGES)))
            images, _ = few.resized(inputs[len(inputs) // 2]).take(torch.arange(len(few)))
            losses = sort_filters(network.to(device), anatomy, images.to(device), means.to(device))
        return Source(network.cpu(), anatomy, mapping, losses)


def checkpointed(source: Source, path: Path) -> Source:
    """Save the adapted source, or restore it on resuming: other devices sort filters otherwise."""
    if not path.exists():
        tensors = {f"losses/{group}": losses for group, losses in enumerate(source.losses)}
        tensors |= source.network.state_dict() | {"/mapping": source.mapping}
        write_atomically(path, to_bytes(tensors))
        return source
    with reading(path, MAX_MODEL_BYTES, "delete it") as content:
        saved = safetensors.torch.load(content)

        def like(ours: Tensor, name: str) -> Tensor:
            return torch.empty_like(ours).copy_(saved.pop(name))

        losses = [like(ours, f"losses/{group}") for group, ours in enumerate(source.losses)]
        mapping = like(source.mapping, "/mapping")
        source.network.load_state_dict(saved)
    return replace(source, mapping=mapping, losses=losses)
