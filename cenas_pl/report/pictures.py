"""Thumbnails and decision boundaries, as images inside the page."""

import base64
import io
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from .plots import MAX_DOTS, Plot, linear_axis

THUMBNAIL, MAX_GRID = 144, 256
COLOURS = np.array(
    [
        (59, 130, 246),
        (245, 140, 20),
        (16, 170, 120),
        (220, 70, 150),
        (140, 100, 240),
        (200, 180, 20),
        (20, 180, 210),
        (230, 60, 60),
        (150, 110, 80),
        (130, 140, 150),
    ],
    np.uint8,
)


def data_uri(pixels: np.ndarray, side: int = THUMBNAIL) -> str:
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((side, side))
    image.save(file, "webp", quality=85, method=2)
    return "data:image/webp;base64," + base64.b64encode(file.getvalue()).decode()


def boundary(facts: Mapping[str, Any]) -> dict[str, Any]:
    """The classes' regions under their points. The grid's first row is at the lowest y."""
    grid = np.asarray(facts["grid"])[::-1]
    if grid.dtype.kind == "f":
        chance = np.nan_to_num(grid, nan=0.5)
        labels, strength = (chance > 0.5).astype(int), np.sqrt(2 * abs(chance - 0.5))
    else:
        labels, strength = grid, np.ones(grid.shape)
    pixels = np.dstack([COLOURS[labels % len(COLOURS)], (90 * strength).astype(np.uint8)])

    axes = []
    for name, (low, high) in facts["axes"]:
        axis = linear_axis(name, [low, high])
        ticks = {tick: text for tick, text in axis.ticks.items() if low <= tick <= high}
        axes.append(replace(axis, low=low, high=high, ticks=ticks))
    plot = Plot(axes[0], axes[1])
    points = facts["points"][:: 1 + len(facts["points"]) // MAX_DOTS]
    colours = {}
    for label in sorted({int(label) for _, _, label in points}):
        plot.dots(str(label), [(x, y) for x, y, its in points if its == label])
        colours[label] = "#" + COLOURS[label % len(COLOURS)].tobytes().hex()
    return {"plot": plot, "image": data_uri(pixels, MAX_GRID), "colours": colours}
