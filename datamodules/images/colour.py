"""From an image's own colour space to sRGB. It imports no torch."""

import io
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageCms

# HEIC files may name their colour space by the numbers of ITU-T H.273, and have no ICC profile.
_BT_2020, _DISPLAY_P3 = 9, 12
_PQ, _HLG = 16, 18
_TO_LINEAR_SRGB = {
    _BT_2020: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    _DISPLAY_P3: [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]],
}


def in_srgb(image: Image.Image, info: Mapping[str, Any]) -> Image.Image:
    """In the mode RGB, or L if it is grey. `info` is that of the file."""
    profile, named = info.get("icc_profile"), info.get("nclx_profile", {})
    if isinstance(profile, bytes) and (transform := _to_srgb(profile, image.mode)):
        return transform.apply(image)
    if image.mode == "L":
        return image
    image = image.convert("RGB")
    if not profile and (matrix := _TO_LINEAR_SRGB.get(named.get("color_primaries"))):
        light = _light(named["transfer_characteristics"])[np.asarray(image)]
        light = (light @ np.array(matrix, np.float32).T).clip(0, 1)
        signal = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
        return Image.fromarray(np.rint(255 * signal).astype(np.uint8))
    return image


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where the profile is sRGB already, damaged or made for another mode."""
    with suppress(OSError, ValueError, ImageCms.PyCMSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if mode != "L" and not ImageCms.getProfileDescription(source).startswith("sRGB IEC"):
            return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    return None


def _light(transfer: int) -> np.ndarray:
    """For each 8-bit value, the linear light. Paper white is 1, in HDR as BT.2408 places it."""
    signal = np.linspace(0, 1, 256, dtype=np.float32)
    if transfer == _PQ:
        root = signal ** (32 / 2523)
        ratio = (root - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * root)
        return ratio ** (8192 / 1305) * 10_000 / 203
    if transfer == _HLG:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, upper) / 0.265
    return np.where(signal < 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
