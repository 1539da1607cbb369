"""features.safetensors: feature vectors that stand in for images that the model has never seen.

A model knows its training images by heart, so their own features would flatter it. They are warped
and then blended until it gets as many wrong as it would of new images. Beside them stand the
features of held-out images from before it trained on those, which are truer but few.
"""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.images.images import Images

from ..files import MAX_MODEL_BYTES, reading, write_atomically
from ..models.base import ImageNetwork
from ..models.grown import output_rows, tapped, taps_of
from .held_out import HeldOut, class_weights
from .outputs import outputs

FILE = "features.safetensors"
IMAGES, ROWS = 600, 1500
"""The most training images that are used, and the fewest stand-ins that are made of them."""
FOLDS = 3
STRENGTHS = (0.0, 0.25, 0.5)
"""Of the warps: the largest shift in half widths, turn in radians and change of brightness."""
HELD_OUT_STRENGTHS = STRENGTHS[:2]
MOST_DRIFT = 0.1
"""Held-out features that lose more accuracy than this in the final network no longer fit it."""
FORMAT_1_SPREAD, FORMAT_1_ACCURACY = 2.5, 0.8
"""New images scatter much more widely than the memorised ones that format 1 describes."""
_COLUMNS = ("features", "labels", "folds", "held_out")


@dataclass(frozen=True)
class StandIns:
    features: Tensor
    """[count, width]: what the head reads, and then the channel means of the `taps`."""
    labels: Tensor
    folds: Tensor
    """Those made from one image, or one burst, share a fold."""
    held_out: Tensor
    """The mask of those that come from held-out images. They test a fit, and never shape it."""
    taps: tuple[int, ...] = ()

    @classmethod
    def of(cls, network: ImageNetwork, train: Images, held: HeldOut | None) -> Self:
        """Without held-out images to say how hard new ones are, they are only warped."""
        images = train.sample(max(IMAGES, 2 * network.head.out_features))
        if held:
            keys = np.concatenate([images.keys, held.images.sample(IMAGES // 2).keys])
            images = train.subset(np.isin(train.keys, keys))
        views = cls.views(network, taps_of(network), images)
        if held is None:
            return views
        for count in range(len(STRENGTHS), 0, -1):  # The strongest warps can be too hard.
            some = views.where(slice(count * len(images)))
            if some.accuracy(network) >= held.accuracy:
                break
        rows = torch.arange(len(some.labels)).repeat(math.ceil(ROWS / len(some.labels)))
        stand_ins = some.where(rows).blended(network, held.accuracy)
        unseen = views._translated(held, images)
        faithful = len(unseen.labels) and unseen.accuracy(network) >= held.accuracy - MOST_DRIFT
        return stand_ins.joined(unseen) if faithful else stand_ins

    def _translated(self, held: HeldOut, images: Images) -> Self:
        """Of these views of `images`, the held-out ones as the earlier network saw them.

        Each feature is shifted and scaled as the last training changed it for the other images.
        """
        earlier = self.views(held.network, self.taps, images, HELD_OUT_STRENGTHS)
        unseen = torch.from_numpy(np.isin(images.keys, held.images.keys))
        unseen = unseen.repeat(len(HELD_OUT_STRENGTHS))
        (old_spread, old_mean), (spread, mean) = (
            torch.std_mean(each.features[: len(unseen)][~unseen], 0) for each in (earlier, self)
        )
        gain = (spread + 1e-4) / (old_spread + 1e-4)
        features = mean + gain * (earlier.features - old_mean)
        return replace(earlier, features=features, held_out=unseen).where(unseen)

    @classmethod
    def views(
        cls,
        network: ImageNetwork,
        taps: tuple[int, ...],
        images: Images,
        strengths: tuple[float, ...] = STRENGTHS,
    ) -> Self:
        """All the images at each of the strengths in turn."""
        images, generator = images.resized(network.input), torch.Generator().manual_seed(0)

        def features(strength: float) -> Tensor:
            return outputs(
                lambda x: tapped(network, taps, _warped(x, strength, generator).to(network.device)),
                images.to("cpu"),
            )

        folds, count = torch.from_numpy(folds_of(images, FOLDS)), len(strengths)
        each = torch.cat([features(strength) for strength in strengths])
        none = torch.zeros(len(each), dtype=torch.bool)
        return cls(each, images.labels.repeat(count), folds.repeat(count), none, taps)

    def where(self, rows: Tensor | slice) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in _COLUMNS})

    def joined(self, others: Self) -> Self:
        pairs = {name: [getattr(self, name), getattr(others, name)] for name in _COLUMNS}
        columns: dict[str, Any] = {name: torch.cat(pair) for name, pair in pairs.items()}
        return replace(self, **columns)

    @property
    def weights(self) -> Tensor:
        return class_weights(self.labels)

    def logits(self, network: ImageNetwork) -> Tensor:
        return logits_of(network, self.features)

    def accuracy(self, network: ImageNetwork) -> float:
        return float(self.weights[self.logits(network).argmax(1) == self.labels].sum())

    def blended(self, network: ImageNetwork, accuracy: float) -> Self:
        """Each is turned towards another of its fold until the network has this accuracy. Turning
        about their centre draws the classes together and keeps the spread of the whole."""
        generator, partners = torch.Generator().manual_seed(0), torch.arange(len(self.labels))
        for fold in self.folds.unique():
            members = partners[self.folds == fold]
            partners[members] = members[torch.randperm(len(members), generator=generator)]
        centre = self.weights @ self.features
        own, other = self.features - centre, self.features[partners] - centre
        for angle in torch.linspace(0, math.pi / 4, 41):
            blended = replace(self, features=centre + angle.cos() * own + angle.sin() * other)
            if blended.accuracy(network) <= accuracy:
                break
        return blended

    @classmethod
    @torch.no_grad()
    def read(cls, folder: Path, network: ImageNetwork) -> Self:
        with reading(folder / FILE, MAX_MODEL_BYTES) as content:
            tensors = safetensors.torch.load(content)
            taps, format_1 = tuple(tensors["taps"].long().tolist()), "means" in tensors
            if format_1:
                tensors = _drawn(tensors["means"].float(), tensors["covariance"].float())
            features, labels, folds, held_out = (tensors[name] for name in _COLUMNS)
            width = tapped(network, taps, network.example().to(network.device)).shape[1]
            shapes = {(*column.shape, width) for column in (labels, folds, held_out)}
            classes = network.head.out_features
            if shapes != {features.shape} or not 0 <= labels.min() <= labels.max() < classes:
                raise ValueError("it belongs to another model")
            if not features.isfinite().all() or not 0 <= folds.min() <= folds.max() < FOLDS:
                raise ValueError("its values are impossible")
        stand_ins = cls(features.float(), labels.long(), folds.long(), held_out.bool(), taps)
        return stand_ins.blended(network, FORMAT_1_ACCURACY) if format_1 else stand_ins

    def write(self, folder: Path) -> None:
        tensors = {name: torch.as_tensor(value).contiguous() for name, value in vars(self).items()}
        tensors["features"] = self.features.clamp(-65504, 65504).half().contiguous()
        write_atomically(folder / FILE, safetensors.torch.save(tensors))


def logits_of(network: ImageNetwork, features: Tensor) -> Tensor:
    rows = output_rows(network, features.shape[1]).cpu()
    return F.linear(features, rows, network.head.bias.detach().cpu())


def folds_of(images: Images, count: int) -> np.ndarray:
    """Each image's fold. A group stays together, and a class is spread over the folds."""
    _, first, group = np.unique(images.groups, return_index=True, return_inverse=True)
    by_class = np.argsort(images.labels.numpy()[first], kind="stable")
    return (np.argsort(by_class) % count)[group]


def _warped(images: Tensor, strength: float, generator: torch.Generator) -> Tensor:
    """Shifted, turned, zoomed and relit at random. Never mirrored, which can change the class."""
    if not strength:
        return images
    draws = strength * (2 * torch.rand(6, len(images), generator=generator) - 1)
    right, down, turn, zoom, contrast, brightness = draws
    scale, aspect = torch.exp(-0.85 * zoom - 0.35 * strength), images.shape[3] / images.shape[2]
    cos, sin = scale * turn.cos(), scale * turn.sin()
    matrices = torch.stack([cos, -sin / aspect, right, sin * aspect, cos, down], 1).view(-1, 2, 3)
    grid = F.affine_grid(matrices, list(images.shape), align_corners=False)
    x = F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
    x = x + contrast.view(-1, 1, 1, 1) * (x - x.mean((1, 2, 3), keepdim=True))
    x = (x * (1 + brightness.view(-1, 1, 1, 1))).clamp(0, 1)
    return x.contiguous(memory_format=torch.channels_last)


def _drawn(means: Tensor, covariance: Tensor) -> dict[str, Tensor]:
    """Format 1 kept a Gaussian for each class, whose covariance can come from few images."""
    count = max(ROWS, FOLDS * len(means))
    labels, variances = torch.arange(count) * len(means) // count, covariance.diag().double()
    ridge = variances + 0.01 * variances.mean() + 1e-8
    root = torch.linalg.cholesky(covariance.double() + ridge.diag()).float()
    noise = torch.randn(count, means.shape[1], generator=torch.Generator().manual_seed(0))
    features, folds = means[labels] + FORMAT_1_SPREAD * noise @ root.T, torch.arange(count) % FOLDS
    return dict(zip(_COLUMNS, (features, labels, folds, torch.zeros(count)), strict=True))
