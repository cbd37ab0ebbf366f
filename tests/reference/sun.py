"""SUN's features as their definitions read, one pixel at a time."""

from collections import Counter
from itertools import product
from math import atan2, cos, exp, hypot, log

import numpy as np
from scipy import ndimage


def isotropic_symmetry(picture, radius, sigma, gain):
    padded = np.pad(picture.astype(float), radius, mode="edge")
    dy, dx = (ndimage.sobel(padded, axis, mode="mirror") * gain / 4 for axis in (0, 1))
    offsets = [offset for offset in product(range(-radius, radius + 1), repeat=2) if offset > (0, 0)]
    result = np.zeros(picture.shape)
    for (row, col), (down, right) in product(np.ndindex(picture.shape), offsets):
        i, j = (row + radius + down, col + radius + right), (row + radius - down, col + radius - right)
        gamma_i, gamma_j = (atan2(dy[at], dx[at]) - atan2(down, right) for at in (i, j))
        distance = exp(-(hypot(2 * down, 2 * right) ** 2) / (2 * sigma**2))
        phase = (1 - cos(gamma_i + gamma_j)) * (1 - cos(gamma_i - gamma_j))
        result[row, col] += distance * phase * log(1 + hypot(dx[i], dy[i])) * log(1 + hypot(dx[j], dy[j]))
    return result


def cooccurrence_energy(greys):
    """Of a window, given with one more row and column."""
    pairs = Counter()
    for row, col in np.ndindex(len(greys) - 1, len(greys) - 1):
        pairs[greys[row, col], greys[row, col + 1]] += 1
        pairs[greys[row, col], greys[row + 1, col]] += 1
    return sum((count / pairs.total()) ** 2 for count in pairs.values())


def parzen(samples, sigma, bins):
    """A Gaussian on each sample, folded back at both ends of the range."""
    places = np.concatenate([samples, -1 - samples, 2 * bins - 1 - samples])
    density = np.exp(-((np.arange(bins)[:, None] - places) ** 2) / (2 * sigma**2)).sum(1)
    return density / density.sum()
