"""features.safetensors: each class as a Gaussian over the features, which stands in for images."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import safetensors.torch
import torch
from torch import Tensor

from ..card import MAX_MODEL_BYTES, reading
from ..files import write_atomically

FILE = "features.safetensors"


@dataclass(frozen=True)
class Statistics:
    means: Tensor
    """[classes, features]"""
    covariance: Tensor
    """[features, features], about the class means and shared by all classes."""

    @classmethod
    def of(cls, features: Tensor, labels: Tensor, classes: int) -> Self:
        sums = features.new_zeros(classes, features.shape[1]).index_add_(0, labels, features)
        means = sums / labels.bincount(minlength=classes).clamp(min=1)[:, None]
        centred = features - means[labels]
        return cls(means, centred.T @ centred / max(1, len(features) - classes))

    @classmethod
    def read(cls, folder: Path, classes: int, features: int) -> Self:
        with reading(folder / FILE, MAX_MODEL_BYTES) as content:
            tensors = safetensors.torch.load(content)
            means, covariance = tensors["means"].float(), tensors["covariance"].float()
            if (means.shape, covariance.shape) != ((classes, features), (features, features)):
                raise ValueError("it belongs to another model")
            if not (means.isfinite().all() and covariance.isfinite().all()):
                raise ValueError("its values are not finite")
        return cls(means, covariance)

    def write(self, folder: Path) -> None:
        tensors = {name: tensor.contiguous() for name, tensor in vars(self).items()}
        write_atomically(folder / FILE, safetensors.torch.save(tensors))

    def with_class(self, features: Tensor) -> Self:
        return type(self)(torch.cat([self.means, features.mean(0, keepdim=True)]), self.covariance)
