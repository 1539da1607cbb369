"""Teachers: frozen timm models under solved heads, or a fine-tuned source."""

import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.images.images import Images
from datamodules.images.input import Input

from ...config import Recipe
from ...files import MAX_MODEL_BYTES, digest, reading, write_atomically
from ...models.base import ImageNetwork, as_floats
from ...training import infer
from ...training.checkpoints import to_bytes
from ...training.devices import TrainerOptions, autocast
from ...training.distill import Views, draw_views, soft_labels
from ...training.scoring import Inference, batch_size, calibrated_losses
from .sources.loading import timm_model
from .surgery.head import Ridge, solve_head

EMBEDDING_SIZE = 64
PATCHES = 8
"""A transformer sees about this many patches along each side."""
HEAD_IMAGES, HEAD_IMAGES_PER_CLASS = 400, 5
"""A frozen teacher's head is solved on the larger of these."""
LEAST_VIEWS = 1000
"""Under a time limit, a model that could not label this many is passed over for a faster one."""
PLAIN = Recipe(shift=0, flip=False)


class Teacher(ABC):
    licences: dict[str, str | None]

    @abstractmethod
    def learn_more(self, images: Images) -> None:
        """Also learn from the images that were held out during the search."""

    @abstractmethod
    def logits(self, images: Images) -> Tensor: ...

    @abstractmethod
    def label(self, views: Views, weight: float, seconds: float | None) -> Views:
        """The views with its soft labels mixed in at this weight; fewer if time runs out."""


@dataclass
class FineTunedTeacher(Teacher):
    network: ImageNetwork
    trainer: TrainerOptions
    train_on: Callable[[], object]
    """Trains the network a little further, on all the training images."""
    licences: dict[str, str | None] = field(default_factory=dict)

    def learn_more(self, images: Images) -> None:
        self.train_on()

    def logits(self, images: Images) -> Tensor:
        return infer(self.network, images.resized(self.network.input), self.trainer)[0]

    def label(self, views: Views, weight: float, seconds: float | None) -> Views:
        def answer(x: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
            return soft_labels(truth, self.network(x), weight)

        shown = views.resized(self.network.input)
        return views.labelled(_answers(self.network, answer, shown, self.trainer, seconds))


class FrozenTeacher(Teacher):
    """It answers with the mean of its members' logits, and their principal features."""

    def __init__(
        self, names: Sequence[str], classes: int, trainer: TrainerOptions, cache_dir: Path
    ) -> None:
        self.members = [_Backbone(name, trainer, cache_dir) for name in names]
        self.classes = classes
        self._labels: list[Tensor] = []
        self._features: dict[_Backbone, list[Tensor]] = {each: [] for each in self.members}
        self._heads: dict[_Backbone, Ridge] = {}
        self._projection: tuple[Tensor, Tensor] | None = None

    @property
    def licences(self) -> dict[str, str | None]:  # type: ignore[override]
        return {member.name: member.licence for member in self.members}

    def choose(self, images: Images, seconds: float | None) -> None:
        """Learn, and keep only the member whose leave-one-out loss on the images is lowest."""
        if seconds is not None:
            few, count = plain_views(images.sample(4), self.classes), len(self._few(images))
            pace = {member: member.seconds_each(few) for member in self.members}
            most = max(seconds / (count + LEAST_VIEWS), min(pace.values()))
            self.members = [member for member in self.members if pace[member] <= most]
        self.learn_more(images)

        def loss(member: _Backbone) -> float:
            return float(calibrated_losses(self._heads[member].held_out, self._labels[0])[0].mean())

        self.members = [min(self.members, key=loss)]

    def learn_more(self, images: Images) -> None:
        few = self._few(images)
        self._labels.append(few.labels)
        for member in self.members:
            self._features[member].append(member.features(plain_views(few, self.classes)))
            features, labels = torch.cat(self._features[member]), torch.cat(self._labels)
            self._heads[member] = solve_head(features, labels, self.classes)

    def logits(self, images: Images) -> Tensor:
        views = plain_views(images, self.classes)
        return self._logits([member.features(views) for member in self.members])

    def label(self, views: Views, weight: float, seconds: float | None) -> Views:
        each = None if seconds is None else seconds / len(self.members)
        features = [member.features(views, each) for member in self.members]
        count = min(map(len, features))
        features, truth = [part[:count] for part in features], views.probabilities(slice(count))
        views = views.labelled([soft_labels(truth, self._logits(features), weight)])
        return replace(views, embeddings=self._embedded(torch.cat(features, 1)))

    def _few(self, images: Images) -> Images:
        count = max(HEAD_IMAGES, HEAD_IMAGES_PER_CLASS * self.classes)
        return images.sample(count) if len(images) > count else images

    def _logits(self, features: Sequence[Tensor]) -> Tensor:
        heads = [self._heads[member] for member in self.members]
        each = [
            F.linear(x, head.weight, head.bias) for x, head in zip(features, heads, strict=True)
        ]
        return torch.stack(each).mean(0)

    def _embedded(self, features: Tensor) -> Tensor:
        """Principal components, half whitened. The first views that it labels fix the axes."""
        if self._projection is None:
            mean = features.mean(0)
            variances, axes = torch.linalg.eigh((features - mean).T @ (features - mean))
            spreads = variances[-EMBEDDING_SIZE:].clamp_min(1e-4 * variances[-1] + 1e-12).sqrt()
            scale = (len(features) / spreads.sum()).sqrt()
            self._projection = mean, axes[:, -EMBEDDING_SIZE:] * scale / spreads.sqrt()
        mean, matrix = self._projection
        return (features - mean) @ matrix


class _Backbone(nn.Module):
    """A timm model's pooled features, which are kept in the cache for later runs."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, trainer: TrainerOptions, cache_dir: Path) -> None:
        super().__init__()
        self.name, self.trainer, self.cache_dir = name, trainer, cache_dir
        self.body: Any = timm_model(name)
        facts: Any = self.body.pretrained_cfg
        self.facts: dict[str, Any] = facts
        self.licence: str | None = self.facts.get("license")
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(self.facts[key]).view(3, 1, 1))

    @cached_property
    def is_vit(self) -> bool:
        from timm.models import VisionTransformer

        return isinstance(self.body, VisionTransformer) and hasattr(self.body, "set_input_size")

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.name, [float(p.detach().flatten()[0]) for p in self.body.parameters()])

    def features(self, views: Views, seconds: float | None = None) -> Tensor:
        content = to_bytes({"pairs": views.pairs, "moves": views.moves, "blend": views.blend})
        content += views.images.keys.tobytes()
        key = digest(self.fingerprint, repr(views.input), hashlib.sha256(content).hexdigest())
        path = self.cache_dir / "teachers" / f"{key}.safetensors"
        if path.exists():
            with reading(path, MAX_MODEL_BYTES, "delete it") as saved:
                return safetensors.torch.load(saved)["features"].float()
        features = self._computed(views, seconds).bfloat16()
        if len(features) == len(views):
            write_atomically(path, to_bytes({"features": features}))
        return features.float()

    def seconds_each(self, views: Views) -> float:
        self._computed(views, None)  # The first pass also prepares the kernels.
        began = time.monotonic()
        self._computed(views, None)
        return (time.monotonic() - began) / len(views)

    def forward(self, images: Tensor) -> Tensor:
        x = (as_floats(images) - self.mean) / self.std
        if x.is_cuda:
            x = x.contiguous()  # spares cuDNN's long planning for depthwise layers
        maps = self.body.forward_features(x)
        pooled = self.body.forward_head(maps, pre_logits=True)
        if self.is_vit:
            return torch.cat([pooled, maps[:, self.body.num_prefix_tokens :].mean(1)], 1)
        return pooled

    def _computed(self, views: Views, seconds: float | None) -> Tensor:
        assert self.fingerprint  # Taken before the position embeddings are resized.
        shown = views.resized(self._input(views.input))
        parts = _answers(self, lambda x, _: self(x).float().cpu(), shown, self.trainer, seconds)
        return torch.cat(parts)

    def _input(self, frame: Input) -> Input:
        """Convolutional models see the target's own size, and plain transformers a few patches."""
        facts, height, width = self.facts, frame.height, frame.width
        if self.is_vit:
            patch, grid = self.body.patch_embed.patch_size[0], frame.shaped(PATCHES, width / height)
            height, width = patch * grid.height, patch * grid.width
            self.body.set_input_size(img_size=(height, width))
        elif facts.get("fixed_input_size"):
            height, width = facts["input_size"][1:]
        return replace(frame, height=height, width=width, colours=3)


def plain_views(images: Images, classes: int) -> Views:
    """Each image once, as it is."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return draw_views(images, torch.arange(len(images)), classes, PLAIN, 0)


def _answers(
    network: nn.Module,
    answer: Callable[[Tensor, Tensor], Any],
    views: Views,
    trainer: TrainerOptions,
    seconds: float | None,
) -> list[Any]:
    """What `answer` makes of each batch of views and their targets, until time runs out."""
    deadline = None if seconds is None else time.monotonic() + seconds

    def batches(device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        for batch in views.to(device).batches(batch_size(views, device)):
            yield batch
            if deadline is not None and time.monotonic() > deadline:
                return

    def score(batch: tuple[Tensor, Tensor]) -> Any:
        with autocast(batch[0].device, small=None):
            return answer(*batch)

    return Inference(network, score, batches).run(trainer)
