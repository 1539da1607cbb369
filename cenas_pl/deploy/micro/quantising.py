"""From a float network and its training images to a model in int8."""

import copy
from dataclasses import replace
from math import prod

import torch

from datamodules.images.images import Images

from ...models.base import ImageNetwork
from ...models.graph import GraphNetwork
from ...training import fit
from ...training.devices import TrainerOptions
from ..outputs import outputs
from .flatbuffer import to_tflite
from .folded import Folded
from .levelling import level, widen
from .litert import damage, tflite_logits
from .matching import divergence, matching_job
from .ops import lower, require_graph
from .quantised import Quantised
from .ranges import choose_ranges, extremes, samples
from .rounded import Rounded
from .storing import weights_sha256

CALIBRATION_IMAGES = 128
CHECK_IMAGES = 256
BATCH_VALUES = 1 << 22
"""Of all the tensors of the images that are calibrated on at once."""
CLOSE_ENOUGH = 0.002
"""A divergence from the float network below which training has nothing to gain."""
STEPS = 150


def quantise(
    network: ImageNetwork,
    images: Images,
    trainer: TrainerOptions | None = None,
    seed: int = 0,
    steps: int = STEPS,
) -> Quantised:
    """Calibrate, and then if need be train with the rounding in place to match `network`.

    The labels only spread the calibration images over the classes. `network` is not changed.
    """
    teacher = copy.deepcopy(require_graph(network)).cpu().eval()
    plain = images.sample(CHECK_IMAGES).resized(network.input).to("cpu")
    wanted, made_from = outputs(teacher, plain), weights_sha256(teacher)

    def measured(model: Quantised) -> tuple[float, Quantised]:
        logits = tflite_logits(to_tflite(model), plain)
        model = replace(model, damage=damage(logits, wanted), made_from=made_from)
        return float(divergence(logits, wanted)), model

    with torch.random.fork_rng(devices=[]):
        rounded = calibrate(teacher, plain.sample(CALIBRATION_IMAGES))
        before, calibrated = measured(rounded.quantised())
        if before <= CLOSE_ENOUGH or not steps:
            return calibrated
        job = matching_job(rounded, teacher, images, steps, seed)
        fit(job, {key: value for key, value in (trainer or {}).items() if key != "precision"})
    after, trained = measured(rounded.quantised())
    return trained if after < before else calibrated


@torch.no_grad()
def calibrate(network: GraphNetwork, images: Images) -> Rounded:
    """The network with rounding, as near to its float self as it gets without training."""
    size = max(1, BATCH_VALUES // sum(prod(op.shape) for op in lower(network.architecture)))
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))
    batches = [images.take(some)[0] for some in order.split(size)]
    pixels = torch.cat(batches[:8])
    folded = Folded(network, pixels)
    if any(op.kind == "HARD_SWISH" for op in folded.ops):
        widen(folded, samples(folded, batches), choose_ranges(folded, batches))
    level(
        folded, {tensor: ends.abs().amax(0) for tensor, ends in extremes(folded, batches).items()}
    )
    rounded = Rounded(folded, choose_ranges(folded, batches))
    rounded.tensors(pixels, folded.means)
    return rounded
