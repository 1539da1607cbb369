"""A perceptual hash of 32 bytes, by which a model recognises the images that it trained on."""

import numpy as np

from .thumbnails import spectra

_FREQUENCIES = 16
_BLOCK = 2048
_DIFFERENT_BITS = 20


def signatures_of(thumbnails: np.ndarray) -> np.ndarray:
    """uint8 [n, 32]: the signs of the lowest frequencies. Models store them, so keep the rule."""
    signs = spectra(thumbnails, _FREQUENCIES) > 0
    return np.packbits(signs.reshape(len(signs), _FREQUENCIES**2), axis=1)


def recognised(signatures: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The mask of signatures that match a known one, mirrored or not."""
    mask = np.zeros(len(signatures), bool)
    for start in range(0, len(signatures), _BLOCK):
        even, odd = _signs(signatures[start : start + _BLOCK])
        for at in range(0, len(known), _BLOCK):
            known_even, known_odd = _signs(known[at : at + _BLOCK])
            agreement = (even @ known_even.T + np.abs(odd @ known_odd.T)).max(1)
            mask[start : start + _BLOCK] |= agreement >= _FREQUENCIES**2 - 2 * _DIFFERENT_BITS
    return mask


def _signs(signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As 1 and -1: the bits that mirroring keeps, and those that it flips."""
    signs = np.unpackbits(signatures, axis=1).astype(np.float32) * 2 - 1
    return signs[:, ::2].copy(), signs[:, 1::2].copy()
