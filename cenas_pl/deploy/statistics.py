"""features.safetensors: each class as a Gaussian over the features, which stands in for images."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor

from datamodules.images.images import Images

from ..files import MAX_MODEL_BYTES, reading, write_atomically
from ..models.base import ImageNetwork
from ..models.grown import tapped, taps_of

FILE = "features.safetensors"
IMAGES = 4000


@dataclass(frozen=True)
class Statistics:
    means: Tensor
    """[classes, features]"""
    covariance: Tensor
    """[features, features], about the class means and shared by all classes."""
    taps: tuple[int, ...] = ()
    """The earlier layers that are among the features."""
    flip: bool = False
    """Whether a mirrored image keeps its class."""

    @classmethod
    def of(cls, features: Tensor, labels: Tensor, classes: int) -> Self:
        sums = features.new_zeros(classes, features.shape[1]).index_add_(0, labels, features)
        means = sums / labels.bincount(minlength=classes).clamp(min=1)[:, None]
        centred = features - means[labels]
        return cls(means, centred.T @ centred / max(1, len(features) - classes))

    @classmethod
    def measure(
        cls, network: ImageNetwork, train: Images, flip: bool, trainer: Mapping[str, Any]
    ) -> Self:
        from ..training import infer  # Lightning takes seconds to import, and add-class needs none.

        classes, taps = network.head.out_features, taps_of(network)
        images = train.sample(max(IMAGES, 2 * classes)).resized(network.input)
        features, labels = infer(network, images, trainer, partial(tapped, network, taps))
        return replace(cls.of(features, labels, classes), taps=taps, flip=flip)

    @classmethod
    @torch.no_grad()
    def read(cls, folder: Path, network: ImageNetwork) -> Self:
        with reading(folder / FILE, MAX_MODEL_BYTES) as content:
            tensors = safetensors.torch.load(content)
            means, covariance = tensors["means"].float(), tensors["covariance"].float()
            taps, flip = tuple(tensors["taps"].long().tolist()), bool(tensors["flip"])
            width = tapped(network, taps, network.example().to(network.device)).shape[1]
            shapes = (network.head.out_features, width), (width, width)
            if (means.shape, covariance.shape) != shapes:
                raise ValueError("it belongs to another model")
            if not (means.isfinite().all() and covariance.isfinite().all()):
                raise ValueError("its values are not finite")
        return cls(means, covariance, taps, flip)

    def write(self, folder: Path) -> None:
        tensors = {name: torch.as_tensor(value).contiguous() for name, value in vars(self).items()}
        write_atomically(folder / FILE, safetensors.torch.save(tensors))

    def with_class(self, features: Tensor) -> Self:
        return replace(self, means=torch.cat([self.means, features.mean(0, keepdim=True)]))
