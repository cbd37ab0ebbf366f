"""Blur and resampling of small float32 images. At a tile's size, OpenCV's take two to three times as long."""

import numpy as np
from numba import float32, int64

from stripscan.stages.features.simd import load, store
from stripscan.stages.jit import array, kernel

_IMAGE = array("float32", 2)
_RUN = 32  # pixels filtered at once, and so the least width that blur accepts


@kernel()
def _gaussian(sigma_px: float) -> np.ndarray:
    """The centre and one side of a Gaussian, cut off at 2.5 σ."""
    taps = np.empty(int(2.5 * sigma_px + 0.5) + 1, np.float32)
    whole = -1.0
    for i in range(len(taps)):
        taps[i] = np.exp(-0.5 * (i / sigma_px) ** 2)
        whole += 2 * taps[i]
    for i in range(len(taps)):
        taps[i] /= whole
    return taps


@kernel((_IMAGE, float32, float32))
def blur(image: np.ndarray, across_px: float, along_px: float) -> np.ndarray:
    """A Gaussian blur with mirrored borders. Each σ is positive and less than a third of the image's size."""
    height, width = image.shape
    across, along = _gaussian(across_px), _gaussian(along_px)
    reach = len(across) - 1
    # Columns first, for the whole image: reading a row at an offset just after writing it would stall the processor.
    padded = np.empty((height, width + 2 * reach), np.float32)
    for y in range(height):
        for start in range(0, width, _RUN):
            x = min(start, width - _RUN)
            sums = load(image, (y, x), _RUN) * along[0]
            for i in range(1, len(along)):
                above, below = max(y - i, i - y - 1), min(y + i, 2 * height - 1 - y - i)
                sums += (load(image, (above, x), _RUN) + load(image, (below, x), _RUN)) * along[i]
            store(padded, (y, reach + x), sums)
        for i in range(reach):
            padded[y, reach - 1 - i] = padded[y, reach + i]
            padded[y, reach + width + i] = padded[y, reach + width - 1 - i]
    out = np.empty((height, width), np.float32)
    for y in range(height):
        for start in range(0, width, _RUN):
            x = min(start, width - _RUN) + reach
            sums = load(padded, (y, x), _RUN) * across[0]
            for i in range(1, len(across)):
                sums += (load(padded, (y, x - i), _RUN) + load(padded, (y, x + i), _RUN)) * across[i]
            store(out, (y, x - reach), sums)
    return out


@kernel((_IMAGE,))
def halve(image: np.ndarray) -> np.ndarray:
    """The means of 2 × 2 blocks."""
    out = np.empty((len(image) // 2, image.shape[1] // 2), np.float32)
    for y in range(len(out)):
        upper, lower = image[2 * y], image[2 * y + 1]
        for x in range(out.shape[1]):
            left, right = np.uint64(2 * x), np.uint64(2 * x + 1)
            out[y, x] = (upper[left] + upper[right] + lower[left] + lower[right]) * np.float32(0.25)
    return out


@kernel((_IMAGE, int64))
def enlarge(image: np.ndarray, factor: int) -> np.ndarray:
    """Bilinear enlargement of a square image."""
    size = len(image)
    first, share = np.empty(size * factor, np.uint32), np.empty(size * factor, np.float32)
    for i in range(size * factor):
        place = min(max((i + 0.5) / factor - 0.5, 0.0), size - 1.0)
        first[i] = min(int(place), size - 2)
        share[i] = place - first[i]
    wide = np.empty((size, size * factor), np.float32)
    for x in range(size * factor):
        left, right, part = first[x], np.uint64(first[x] + 1), share[x]
        for y in range(size):
            wide[y, x] = image[y, left] + (image[y, right] - image[y, left]) * part
    out = np.empty((size * factor, size * factor), np.float32)
    for y in range(len(out)):
        upper, lower, part = wide[first[y]], wide[first[y] + 1], share[y]
        for x in range(len(out)):
            out[y, x] = upper[x] + (lower[x] - upper[x]) * part
    return out
