"""Small grey versions of images, and the measures of likeness that are taken on them."""

from collections.abc import Iterable

import numpy as np
from PIL import Image

SIDE = 32
_BATCH = 128
_LAYOUT_FREQUENCIES = 8
_INNER = 0.87
"""The part of a side that is compared, since a turned copy has filled corners."""


def thumbnails_of(chunks: Iterable[np.ndarray]) -> np.ndarray:
    """uint8 [n, 32, 32], from chunks of uint8 [n, height, width, 1 or 3] or [n, height, width]."""
    small = [np.empty((0, SIDE, SIDE), np.uint8)]
    for chunk in chunks:
        images = map(Image.fromarray, chunk[..., 0] if chunk.shape[3:] == (1,) else chunk)
        content = b"".join(
            image.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR, None, 2).tobytes()
            for image in images
        )
        small.append(np.frombuffer(content, np.uint8).reshape(-1, SIDE, SIDE))
    return np.concatenate(small)


def spectra(thumbnails: np.ndarray, count: int) -> np.ndarray:
    """The lowest cosine frequencies [n, count, count], taken with the borders faded out.

    Mirroring an image negates the odd columns.
    """
    basis = np.cos(np.pi * np.arange(count)[:, None] * _places(SIDE)).astype(np.float32)
    window = _window(SIDE)
    result = np.empty((len(thumbnails), count, count), np.float32)
    for start in range(0, len(result), _BATCH):
        images = _centred(thumbnails[start : start + _BATCH].astype(np.float32), window)
        result[start : start + _BATCH] = basis @ images @ basis.T
    return result


def layouts(thumbnails: np.ndarray) -> np.ndarray:
    """Unit vectors [n, 2, 32] of where images are light and dark. Mirroring negates `[:, 1]`."""
    steps = np.arange(_LAYOUT_FREQUENCIES, dtype=np.float32)
    values = spectra(thumbnails, len(steps)) * np.hypot(steps, steps[:, None]) ** 0.75
    values = _unit(values).reshape(len(values), len(steps) ** 2 // 2, 2)
    return np.ascontiguousarray(values.transpose(0, 2, 1))


def _details(images: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The fine structure of images, at unit length. Faint texture counts nearly as edges do."""
    fine = _blurred(images, 0.6) - _blurred(images, 1.5)
    contrast = np.sqrt(_blurred(fine**2, 2) + 1)
    return _unit(fine / contrast * mask)


def aligned_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For pairs of thumbnails, 1 minus the correlation of their details once they are aligned."""
    distances = np.empty(len(first), np.float32)
    for start in range(0, len(first), _BATCH):
        fixed, moving = (x[start : start + _BATCH].astype(np.float32) for x in (first, second))
        warps = np.tile(np.eye(3, dtype=np.float32), (len(fixed), 1, 1))
        for side, steps in ((SIDE // 2, 5), (SIDE, 1)):
            # Without the lowest frequencies, which a change of light would drag along.
            edges, others = (_blurred(x, 1, side) - _blurred(x, 1.6, side) for x in (fixed, moving))
            warps = _refined(warps, edges, others, steps)
        moved = _warped(moving, warps)
        reach = np.maximum(abs(warps[:, :2] @ _grid(SIDE)), abs(_grid(SIDE)[:2])).max(1)
        inside = (reach < _INNER).reshape(moved.shape)
        likeness = (_details(fixed, inside) * _details(moved, inside)).sum((1, 2))
        distances[start : start + _BATCH] = 1 - likeness * (inside.mean((1, 2)) > 0.4)
    return distances


def _refined(warps: np.ndarray, fixed: np.ndarray, moving: np.ndarray, steps: int) -> np.ndarray:
    """Affine warps after some steps of inverse compositional Lucas-Kanade."""
    count, side, _ = fixed.shape
    window = _window(side)
    target = _centred(fixed, window)
    length = np.sqrt((target**2).sum((1, 2), keepdims=True)) + 1e-3
    down, across = np.gradient(fixed, 2 / side, axis=(1, 2))
    slopes = (np.stack([across, down], 1) * (window / length)[:, None]).reshape(count, 2, 1, -1)
    jacobian = (slopes * _grid(side)).reshape(count, 6, -1)
    damping = 0.02 * np.eye(6, dtype=np.float32)
    solver = np.linalg.inv(jacobian @ jacobian.mT + damping) @ jacobian
    for _ in range(steps):
        error = _unit(_centred(_warped(moving, warps), window)) - target / length
        change = (solver @ error.reshape(count, -1, 1)).reshape(count, 2, 3)
        warps = warps - warps[:, :, :2] @ change.clip(-0.2, 0.2)
    return warps


def _warped(images: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """Bilinear samples, with the border repeated outwards."""
    count, side, _ = images.shape
    places = ((warps[:, :2] @ _grid(side) + 1) * (side / 2) - 0.5).clip(0, side - 1.001)
    corner = np.floor(places)
    right, low = (places - corner).transpose(1, 0, 2)
    at = (corner[:, 1] * side + corner[:, 0]).astype(np.intp) + np.arange(count)[:, None] * side**2
    a, b, c, d = (images.ravel()[offset:].take(at) for offset in (0, 1, side, side + 1))
    top, bottom = a + (b - a) * right, c + (d - c) * right
    return (top + (bottom - top) * low).reshape(images.shape)


def _blurred(images: np.ndarray, sigma: float, side: int = SIDE) -> np.ndarray:
    """Resampled to `side` under a Gaussian of `sigma` of the new pixels."""
    gaps = (_places(side)[:, None] - _places(SIDE)) * side / sigma
    kernel = np.exp(-(gaps.clip(-6, 6) ** 2) / 2)
    kernel /= kernel.sum(1, keepdims=True)
    return kernel @ images @ kernel.T


def _places(side: int) -> np.ndarray:
    return (np.arange(side, dtype=np.float32) + 0.5) / side


def _grid(side: int) -> np.ndarray:
    """The x, y and 1 of each pixel, with the image spanning -1 to 1."""
    x, y = np.meshgrid(*[2 * _places(side) - 1] * 2)
    return np.stack([x, y, np.ones_like(x)]).reshape(3, -1)


def _window(side: int) -> np.ndarray:
    """Weights that fade towards the borders, which cropping and turning change most."""
    fade = np.sin(np.pi * _places(side))
    return fade[:, None] * fade


def _centred(images: np.ndarray, window: np.ndarray) -> np.ndarray:
    means = images.reshape(len(images), -1) @ (window / window.sum()).ravel()
    return (images - means[:, None, None]) * window


def _unit(images: np.ndarray) -> np.ndarray:
    """Flat images stay near zero, and so resemble nothing."""
    return images / np.sqrt(np.einsum("nij,nij->n", images, images) + 1e-2)[:, None, None]
