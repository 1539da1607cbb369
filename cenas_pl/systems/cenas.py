"""CENAS: train a source, express the target in its weights, and evolve the architecture."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from filelock import FileLock

from datamodules.images import Images
from evolution.engine import Outcome
from evolution.genomes.expansion import Genome
from evolution.space import Record

from ..config import Config
from ..errors import UserError
from ..expansion.anatomy import Anatomy
from ..expansion.budget import Fitter
from ..expansion.builtin import BUILT_IN
from ..expansion.evolved import EvolvedSpace
from ..expansion.express import Source, express
from ..expansion.head import class_mapping, solve_head
from ..expansion.ordering import sort_filters
from ..expansion.solved import SolvedSpace
from ..expansion.sources import TIMM, Origin, fingerprint, open_trained, untrained
from ..expansion.space import ExpansionSpace
from ..expansion.teacher import FrozenTeacher
from ..files import digest, write_json
from ..networks.base import Network
from ..run import Run
from ..training import Job, infer
from ..training.augment import Augmented
from ..training.devices import device_of
from ..training.distill import UNLABELLED, Views, draw_views, teach
from .base import Finalist
from .images import ImageSystem, open_images

ORDERING_IMAGES = 256


class Cenas(ImageSystem[Genome]):
    space_type = ExpansionSpace

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        model = config.source.model
        names = [model] if isinstance(model, str) else model
        self.sizes = sorted(set(config.expansion.sizes)) or [self.data.train.size]
        self.source_data = None
        if any(name in BUILT_IN for name in names):
            if config.source.data is None:
                raise UserError("a built-in source.model needs source.data to be trained on")
            self.source_data = open_images(
                config, config.source.data, size=self.data.train.size, classes=config.source.classes
            )
        self.origins = {name: self._open(name) for name in names}
        self.anatomies = {
            name: Anatomy(name, origin.network.architecture, self.sizes)
            for name, origin in self.origins.items()
        }
        self.fitter = Fitter(self.anatomies, len(self.classes), config.budget)
        teacher = config.distill.teacher
        if teacher not in (None, "baseline") and not str(teacher).startswith(TIMM):
            raise UserError(f"distill.teacher must be baseline, timm/NAME or null, not {teacher!r}")
        self.teacher: Any = FrozenTeacher(teacher) if teacher and teacher != "baseline" else None
        self.fingerprint = digest(
            self.fingerprint,
            self.source_data and self.source_data.fingerprint,
            [fingerprint(o.network) for name, o in self.origins.items() if name not in BUILT_IN],
        )

    def _open(self, name: str) -> Origin:
        if self.source_data is None or name not in BUILT_IN:
            return open_trained(name)
        return untrained(name, self.source_data.classes, self.data.train.size, self.config.seed)

    @cached_property
    def probe(self) -> Images:
        """Training images in random order, the classes taking turns."""
        train, limit = self.data.train, self.config.expansion.images
        if limit is None:
            return train
        order = torch.randperm(
            len(train), generator=torch.Generator().manual_seed(self.config.seed)
        )
        labels, by_class = train.labels[order].sort(stable=True)
        turn = torch.arange(len(train)) - torch.searchsorted(labels, labels)
        chosen = order[by_class][turn.argsort(stable=True)]
        return train.subset(chosen[: max(limit, 4 * len(self.classes))])

    def space(self, run: Run) -> ExpansionSpace:
        self.run, config = run, self.config
        for name in self.origins.keys() & BUILT_IN.keys():
            self._train_source(name)
        timings = run.folder / "checkpoints" / "latency.json"
        if timings.exists():
            self.fitter.timed_macs = msgspec.json.decode(timings.read_bytes())
        else:
            self.fitter.time_sources()
            write_json(timings, self.fitter.timed_macs)
        self.sources, losses = {}, {}
        solved = config.expansion.alphas == "solved"
        for name, origin in self.origins.items():
            network, anatomy = origin.network, self.anatomies[name]
            images = self.probe.resized(anatomy.skeleton.sizes[-1])
            features, labels = infer(network, images, config.trainer, network.embed)
            with torch.no_grad():
                mapping = class_mapping(network.head(features), labels, len(self.classes))
            self.sources[name] = Source(network, anatomy, mapping)
            if solved:
                means = torch.stack([features[labels == k].mean(0) for k in labels.unique()])
                sizes = anatomy.skeleton.sizes
                device = device_of(config.trainer)
                x, _ = self.probe.resized(sizes[len(sizes) // 2]).take(
                    torch.arange(min(len(images), ORDERING_IMAGES))
                )
                losses[name] = sort_filters(
                    network.to(device), anatomy, x.to(device), means.to(device)
                )
                network.cpu()
        shared = (self.sources, self.fitter, config.trainer, self.probe)
        self.expansion = (
            SolvedSpace(*shared, losses, config.finetune) if solved else EvolvedSpace(*shared)
        )
        return self.expansion

    def _train_source(self, name: str) -> None:
        """Or take it from the cache, which other runs may be filling at this moment."""
        assert self.source_data
        config, network = self.config, self.origins[name].network
        recipe = asdict(replace(config.source, model=name, data=None))
        key = digest(
            recipe, network.architecture, self.source_data.fingerprint, config.seed, config.minutes
        )
        path = Path(config.cache_dir).expanduser() / "sources" / f"{name}-{key}.safetensors"
        images = Augmented(self.source_data.train, config.source)
        with FileLock(path.with_suffix(".lock")):
            self.run.fit(
                {"source": Job(network, images, config.source, config.seed, checkpoint=path)}, 0.35
            )

    def baseline(self, run: Run) -> Network | None:
        teaches = self.config.distill.teacher == "baseline"
        if not (self.config.finetune.baseline or teaches):
            return None
        name, source = next(iter(self.sources.items()))
        wholes = [source.anatomy.skeleton.whole(size) for size in source.anatomy.skeleton.sizes]
        fitting = [genome for genome in wholes if self.fitter.allows(self.fitter.measure(genome))]
        genome = wholes[-1] if teaches else (fitting or wholes[:1])[-1]
        network, _ = express(source, genome)
        if self.config.expansion.alphas == "solved":
            network.clear_head()
        run.fit({"baseline": super().job(network, final=True)}, 0.3)
        if teaches:
            self.teacher = network
        return network

    def network(self, genome: Genome, weights: bytes | None) -> Network:
        return self.expansion.network(genome).cpu()

    def job(self, network: Network, final: bool) -> Job:
        job = super().job(network, final)
        if self.teacher is None or not job.steps:
            return job
        views = self.views
        if not final and self.fitting is not self.data.train:
            views = views.without(
                torch.from_numpy(np.isin(views.images.keys, self.validation.keys))
            )
        return replace(job, examples=views.resized(network.size), epoch=len(job.examples))

    @cached_property
    def views(self) -> Views:
        config, images = self.config, self.data.train
        if isinstance(self.teacher, FrozenTeacher):
            self.teacher.learn(self.probe, len(self.classes), config.trainer)
        if config.distill.replay and self.source_data and not images.streamed:
            replayed = self.source_data.train
            pixels = torch.cat([images.store, replayed.store])
            labels = torch.cat([images.labels, torch.full((len(replayed),), UNLABELLED)])
            images = Images(
                pixels, None, labels, np.concatenate([images.keys, replayed.keys]), images.size
            )
        torch.manual_seed(config.seed)
        views = draw_views(
            images, config.distill.views, len(self.classes), config.distill, config.finetune
        )
        return teach(views, self.teacher, config.distill, config.trainer, self.run.seconds(0.15))
