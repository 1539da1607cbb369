"""What a run knows of images that its model has not learned by heart."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from datamodules.images.images import Images

from ..models.base import ImageNetwork
from .outputs import outputs


@dataclass(frozen=True)
class HeldOut:
    """Training images, and the model as it was before it trained on them too."""

    network: ImageNetwork
    images: Images

    @cached_property
    def logits(self) -> Tensor:
        return outputs(self.network, self.images.resized(self.network.input))

    @property
    def accuracy(self) -> float:
        """The mean over classes."""
        labels = self.images.labels
        return float(class_weights(labels)[self.logits.argmax(1) == labels].sum())


def class_weights(labels: Tensor) -> Tensor:
    """They add up to 1, and every class has the same share."""
    weights = 1 / labels.bincount()[labels]
    return weights / weights.sum()
