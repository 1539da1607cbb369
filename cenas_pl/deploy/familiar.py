"""Fitting a model's `Familiarity` to its training images."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from datamodules.images.images import Images

from ..models.base import ImageNetwork
from ..models.familiarity import Familiarity, variances_of, with_maps
from ..models.graph import GraphNetwork
from ..models.grown import last_block, spread_within
from .outputs import outputs
from .stand_ins import folds_of

IMAGES, FOLDS = 1500, 5
CHANNELS, MOST_LAYERS, RANK, MOST_CENTRES = 600, 12, 24, 64
LEAST_AREA = 4
FLOOR = 0.003
"""As a share of each channel's mean variance."""
KEPT = 0.97
"""The share of new images of the same kind that should be familiar."""
FENCE = 2.2
"""So that a few odd training images cannot make all things familiar, the limit lies at most this
many times as far above the median log distance as the 85th percentile does."""


def fit_familiarity(network: ImageNetwork, train: Images) -> Familiarity | None:
    """None for a network without maps, or with too few distinct images to set a limit."""
    images, layers = train.sample(IMAGES).resized(network.input), _layers(network)
    folds = torch.from_numpy(folds_of(images, FOLDS))
    if not layers or len(folds.unique()) < 3:
        return None
    variances = _variances(network, layers, images)
    labels = images.labels * (len(images.labels.unique()) <= MOST_CENTRES)
    unseen = [
        _fit(layers, variances[folds != fold], labels[folds != fold]).strangeness(some)
        for fold in folds.unique()
        for some in variances[folds == fold].split(256)
    ]
    familiarity = _fit(layers, variances, labels)
    return replace(familiarity, limits=familiarity.limits * _limit(torch.cat(unseen)))


def with_centre(familiarity: Familiarity, network: ImageNetwork, images: Images) -> Familiarity:
    """One to which the images of an added class are familiar too."""
    points = familiarity.whitened(_variances(network, familiarity.layers, images))
    centre, limit, count = points.mean(0), familiarity.limits.amin(), len(points)
    if count > 1:
        from_the_others = (points - centre).square().sum(1) * (count / (count - 1)) ** 2
        limit = limit.maximum(_limit(from_the_others))
    centres = torch.cat([familiarity.centres, centre[None]])
    return replace(
        familiarity, centres=centres, limits=torch.cat([familiarity.limits, limit[None]])
    )


@torch.no_grad()
def _layers(network: ImageNetwork) -> tuple[str, ...]:
    """Convolutions from all depths. An added class may narrow the last one, so not that."""
    if isinstance(network, GraphNetwork):
        graph = network.architecture
        layers = graph.layers[: last_block(graph).start or None]
        weighted = [layer for layer in layers if layer.weighted]
        activated = [layer for layer in weighted if layer.activation]  # They tell noise best.
        names = [f"units.{layer.name}" for layer in activated or weighted]
    else:
        names = [name for name, each in network.named_modules() if isinstance(each, nn.Conv2d)]
    maps = with_maps(network, names, network.example().to(network.device))[1]
    widths = {name: x.shape[1] for name, x in maps.items() if x[0, 0].numel() >= LEAST_AREA}
    return tuple(spread_within(widths, CHANNELS, MOST_LAYERS) or [*widths][:1])


def _variances(network: ImageNetwork, layers: tuple[str, ...], images: Images) -> Tensor:
    def measure(x: Tensor) -> Tensor:
        return variances_of([*with_maps(network, layers, x.to(network.device))[1].values()])

    return outputs(measure, images)


def _fit(layers: tuple[str, ...], variances: Tensor, labels: Tensor) -> Familiarity:
    """With limits of 1."""
    floor = FLOOR * variances.mean(0) + 1e-6 * variances.mean() + 1e-12
    logs = (variances + floor).log()
    spreads = logs.std(0, correction=0)
    scale = 1 / (spreads + 0.05 * spreads.mean() + 1e-3)
    present, labels = labels.unique(return_inverse=True)
    centres = torch.stack([logs[labels == label].mean(0) for label in range(len(present))]) * scale
    within = (logs * scale - centres[labels]).double()
    lengths, axes = torch.linalg.eigh(within.T @ within / len(within))
    rank = max(1, min(RANK, min(within.shape) // 3))
    rest = lengths[:-rank].sum() / max(1, len(lengths) - rank) + 1e-6
    axes = (axes[:, -rank:] * (1 - (rest / lengths[-rank:].maximum(rest)).sqrt()).sqrt()).float()
    centres -= centres @ axes @ axes.T
    return Familiarity(layers, floor, scale, axes, centres, torch.ones(len(centres)))


def _limit(distances: Tensor) -> Tensor:
    """What a new distance of the same kind stays under with the probability `KEPT`."""
    place = min(len(distances), math.ceil(KEPT * (len(distances) + 1)))
    median, high = (distances + 1e-3).quantile(torch.tensor([0.5, 0.85]))
    return torch.minimum(distances.kthvalue(place).values + 1e-3, median * (high / median) ** FENCE)
