"""The sources of one run: opened at once, trained if need be, then introduced to the target."""

from dataclasses import asdict, replace
from pathlib import Path

import safetensors.torch
import torch
from filelock import FileLock
from torch import Tensor

from datamodules.classification import ImageDataModule
from datamodules.images.images import Images
from datamodules.images.input import Input

from ....config import Config
from ....files import MAX_MODEL_BYTES, digest, reading, write_atomically
from ....running.run import Run
from ....training import Job, infer
from ....training.augment import Augmented
from ....training.checkpoints import to_bytes
from ....training.devices import device_of
from ..surgery.anatomy import Anatomy
from ..surgery.express import Source
from ..surgery.head import class_mapping
from ..surgery.ordering import sort_filters
from .builtin import BUILT_IN
from .loading import fingerprint, open_trained, untrained

ORDERING_IMAGES = 256
SOURCE_TIME_SHARE = 0.35


def source_names(config: Config) -> list[str]:
    model = config.source.model
    return [model] if isinstance(model, str) else model


class Stock:
    """`data` is what the built-in sources learn from, at the size that they will have."""

    def __init__(self, config: Config, data: ImageDataModule | None, frame: Input) -> None:
        self.config, self.data = config, data
        self.origins = {
            name: untrained(name, data.classes, frame, config.seed)
            if data and name in BUILT_IN
            else open_trained(name)
            for name in source_names(config)
        }
        sizes = sorted(set(config.expansion.sizes)) or [frame.side]
        self.anatomies = {
            name: Anatomy(name, origin.network.architecture, sizes, frame)
            for name, origin in self.origins.items()
        }
        trained = [origin for name, origin in self.origins.items() if name not in BUILT_IN]
        self.fingerprint = digest(
            data and data.fingerprint, [fingerprint(origin.network) for origin in trained]
        )

    def cached_at(self, name: str) -> Path:
        config, graph = self.config, self.origins[name].network.architecture
        recipe = asdict(replace(config.source, model=name, data=None))
        key = digest(
            recipe, graph, self.data and self.data.fingerprint, config.seed, config.minutes
        )
        return Path(config.cache_dir).expanduser() / "sources" / f"{name}-{key}.safetensors"

    def train(self, run: Run) -> None:
        """Or take them from the cache, which another run may be filling at this moment."""
        names, recipe = [name for name in self.origins if name in BUILT_IN], self.config.source
        for name in names:
            assert self.data
            path, images = self.cached_at(name), Augmented(self.data.train, recipe)
            job = Job(self.origins[name].network, images, recipe, self.config.seed, checkpoint=path)
            title = "source" if len(names) == 1 else f"source-{name}"
            with FileLock(path.with_suffix(".lock")):
                run.fit({title: job}, SOURCE_TIME_SHARE / len(names))

    def introduce(self, name: str, probe: Images, classes: int, sort: bool) -> Source:
        """Map the target's classes onto the source's, and if asked sort its filters for them."""
        network, anatomy = self.origins[name].network, self.anatomies[name]
        inputs, trainer = [*map(anatomy.input, anatomy.skeleton.sizes)], self.config.trainer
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


def as_first_seen(source: Source, path: Path) -> Source:
    """A resumed run keeps its order of filters, which a GPU or another machine would change."""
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
