"""The paper's 25 features (section 4.1), averaged over superpixels."""

from typing import Any

import cv2
import numpy as np

from stripscan.stages.features.simd import full, if_less, load, root, store
from stripscan.stages.jit import array, kernel

FEATURES = 25  # grey; then 8 Gabor and 4 steerable magnitudes at the fine scale, and the same at the coarse one
_REACH = 3  # the filters are 7 × 7
_TAPS = 2 * _REACH + 1
_WAVELENGTH_PX = 4.0
_SIGMA_PX = 1.6


def _filter_bank() -> np.ndarray:
    """(7, 7, 24): 8 even and 8 odd Gabor filters, 4 steerable ones and 4 unused lanes, each of absolute sum 1."""
    y, x = np.mgrid[-_REACH : _REACH + 1, -_REACH : _REACH + 1][..., None]
    window = np.exp(-(x * x + y * y) / (2 * _SIGMA_PX**2))
    angles = np.arange(8) * np.pi / 8
    along = x * np.cos(angles) + y * np.sin(angles)
    wave = window * np.exp(2j * np.pi * along / _WAVELENGTH_PX)
    wave -= window * wave.sum(axis=(0, 1)) / window.sum()  # blind to the mean grey
    bank = np.dstack([wave.real, wave.imag, window * along[..., ::2]])
    return np.pad(bank / np.abs(bank).sum(axis=(0, 1)), ((0, 0), (0, 0), (0, 4))).astype(np.float32)


_BANK = _filter_bank()


@kernel()
def _pixel(image: np.ndarray, y: int, x: int) -> Any:
    """One pixel in 8 lanes. Unsigned indices spare the test for negative ones."""
    return full(image[np.uint64(y), np.uint64(x)], 8)


@kernel((array("float32", 2), array("float32", 3)))
def _magnitudes(padded: np.ndarray, bank: np.ndarray) -> np.ndarray:
    """The 12 magnitudes, in 16 lanes, at every second pixel of an image padded by _REACH."""
    size = (len(padded) - 2 * _REACH) // 2
    out = np.empty((size, size, 16), np.float32)
    for y in range(size):
        for x in range(size):
            even = load(bank, (_REACH, _REACH, 0), 8) * _pixel(padded, 2 * y + _REACH, 2 * x + _REACH)
            odd = steered = full(0, 8)
            # Each filter is symmetric or antisymmetric about its centre, so opposite taps share a multiplication.
            for i in range(_REACH + 1):
                for j in range(_TAPS if i < _REACH else _REACH):
                    near = _pixel(padded, 2 * y + i, 2 * x + j)
                    far = _pixel(padded, 2 * y + _TAPS - 1 - i, 2 * x + _TAPS - 1 - j)
                    even += load(bank, (i, j, 0), 8) * (near + far)
                    odd += load(bank, (i, j, 8), 8) * (near - far)
                    steered += load(bank, (i, j, 16), 8) * (near - far)
            store(out, (y, x, 0), root(even * even + odd * odd))
            store(out, (y, x, 8), if_less(steered, 0, 0 - steered, steered))
    return out


@kernel((array("float32", 3), array("float32", 3), array("uint16", 2), array("float32", 2)))
def _pool(fine: np.ndarray, coarse: np.ndarray, labels: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Each superpixel's grey and mean magnitudes. A pixel takes the magnitudes of the cell that it lies in."""
    sums = np.zeros((len(centres), 32), np.float32)
    for y in range(len(labels)):
        for x in range(len(labels)):
            k = labels[y, x]
            store(sums, (k, 0), load(sums, (k, 0), 16) + load(fine, (y >> 1, x >> 1, 0), 16))
            store(sums, (k, 16), load(sums, (k, 16), 16) + load(coarse, (y >> 2, x >> 2, 0), 16))
    means = np.empty((len(centres), FEATURES), np.float32)
    for k in range(len(centres)):
        share = np.float32(1) / max(centres[k, 3], np.float32(1))
        means[k, 0] = centres[k, 2]
        store(means, (k, 1), load(sums, (k, 0), 12) * share)
        store(means, (k, 13), load(sums, (k, 16), 12) * share)
    return means


def mean_features(image: np.ndarray, labels: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """(superpixels, 25) for a square image whose side is a multiple of 4, given its superpixels."""
    fine, coarse = (
        _magnitudes(cv2.copyMakeBorder(level, _REACH, _REACH, _REACH, _REACH, cv2.BORDER_REFLECT), _BANK)
        for level in (image, cv2.pyrDown(image))
    )
    return _pool(fine, coarse, labels, centres)
