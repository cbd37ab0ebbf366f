"""Adaptive SLIC superpixels (Achanta et al., 2012), and which of them touch."""

import numpy as np
from numba import float32, int64

from stripscan.stages.features.simd import if_less, load, store
from stripscan.stages.jit import array, kernel

# Steps on the grid of seeds to the neighbours that come later in reading order.
LINKS = ((0, 1), (1, -1), (1, 0), (1, 1))
_RUN = 8  # pixels compared at once


@kernel()
def _assign(image: np.ndarray, centres: np.ndarray, spreads: np.ndarray, step: float, owners: np.ndarray) -> None:
    """Give each pixel to the nearest centre within one step, by (Δgrey / spread)² + (distance / step)²."""
    size = len(image)
    nearest = np.full(image.shape, np.inf, np.float32)
    columns = np.arange(image.shape[1]).astype(np.float32)
    per_step = np.float32(1 / step**2)
    for k in range(len(centres)):
        row, col, grey = centres[k, 0], centres[k, 1], centres[k, 2]
        per_spread = np.float32(1) / spreads[k]
        top, bottom = max(int(row - step + 1), 0), min(int(row + step + 1), size)
        left, right = max(int(col - step + 1), 0), min(int(col + step + 1), size)
        for x in range(left, right, _RUN):
            xs = load(columns, (x,), _RUN)
            across = if_less(xs, right, (xs - col) * (xs - col) * per_step, np.inf)
            for y in range(top, bottom):
                down = np.float32(y) - row
                difference = load(image, (y, x), _RUN) - grey
                distance = difference * difference * per_spread + (across + down * down * per_step)
                best = load(nearest, (y, x), _RUN)
                store(owners, (y, x), if_less(distance, best, k, load(owners, (y, x), _RUN)))
                store(nearest, (y, x), if_less(distance, best, distance, best))


@kernel((array("float32", 2), int64, int64, float32))
def superpixels(image: np.ndarray, side: int, rounds: int, least_spread: float) -> tuple[np.ndarray, np.ndarray]:
    """Cluster a square image around side × side seeds. Returns the labels and each one's (row, col, grey, area).

    As in ASLIC, each cluster measures grey differences against the largest it held in the round before, but never
    against less than ``least_spread``. A cluster may end up empty or in several parts.
    """
    size = len(image)
    step = size / side
    padded = np.zeros((size, size + _RUN), np.float32)
    owners = np.zeros((size, size + _RUN), np.float32)
    labels = np.empty((size, size), np.uint16)
    centres = np.zeros((side * side, 4), np.float32)
    spreads = np.full(side * side, least_spread * least_spread, np.float32)  # squared
    pixels = np.empty((size, size, 4), np.float32)
    for y in range(size):
        for x in range(size):
            padded[y, x] = image[y, x]
            pixels[y, x, 0], pixels[y, x, 1], pixels[y, x, 2], pixels[y, x, 3] = y, x, image[y, x], 1
    for k in range(side * side):
        row, col = (k // side + 0.5) * step, (k % side + 0.5) * step
        centres[k, 0], centres[k, 1], centres[k, 2] = row - 0.5, col - 0.5, image[int(row), int(col)]

    for _ in range(rounds):
        _assign(padded, centres, spreads, step, owners)
        sums = np.zeros((side * side, 4), np.float32)
        spreads = np.full(side * side, least_spread * least_spread, np.float32)
        for x in range(size):
            for y in range(size):
                label = labels[y, x] = np.uint16(np.int32(owners[y, x]))
                store(sums, (label, 0), load(sums, (label, 0), 4) + load(pixels, (y, x, 0), 4))
                difference = padded[y, x] - centres[label, 2]
                spreads[label] = max(spreads[label], difference * difference)
        for k in range(side * side):
            area = sums[k, 3]
            if area > 0:
                store(centres, (k, 0), load(sums, (k, 0), 4) * (np.float32(1) / area))
            centres[k, 3] = area
    return labels, centres


@kernel((array("uint16", 2), int64))
def touching(labels: np.ndarray, side: int) -> np.ndarray:
    """(superpixels, 4) bool: whether each shares a border with the one whose seed is LINKS[n] from its own."""
    # met[k, d]: k borders k + d. The last column takes the rare pairs whose seeds are further apart.
    met = np.zeros((side * side, side + 3), np.bool_)
    for y in range(len(labels)):
        for x in range(len(labels)):
            here = labels[y, x]
            for other in (labels[y, max(x - 1, 0)], labels[max(y - 1, 0), x]):
                first, last = min(here, other), max(here, other)
                met[first, min(np.uint64(last - first), np.uint64(side + 2))] = True
    links = np.zeros((side * side, len(LINKS)), np.bool_)
    for k in range(side * side):
        for n, (down, across) in enumerate(LINKS):
            links[k, n] = 0 <= k % side + across < side and met[k, down * side + across]
    return links
