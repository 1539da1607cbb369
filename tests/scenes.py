"""Drawn images that differ as photos do."""

import numpy as np
from PIL import Image


def scene(seed):
    """Blobs at three scales, as a photo has."""
    random = np.random.default_rng(seed)
    layers = [random.integers(85, size=(side, side, 3), dtype="u1") for side in (3, 7, 16)]
    return Image.fromarray(
        sum(np.asarray(Image.fromarray(x).resize((64, 64))) // 2 for x in layers)
    )
