"""The loops that measure a band's noise, from quantiles that defects hardly move."""

import numpy as np
from numba import float64, int64

from stripscan.stages.jit import array, kernel
from stripscan.stages.series import count_below, median, ranked_integer, running_median
from stripscan.stages.tile.kernels import ONE, square_mean, surround_at
from stripscan.stages.tile.messages import WEAK

_SAMPLES = 1024
_NORMAL_70, _NORMAL_97 = 1.036, 2.17  # |x| of a standard normal x stays below each with the probability that names it
_LEAST_SIGMA = 0.004  # below this, the tail is quantisation
_MAX_LANE_FACTOR = 2.5
_SMOOTH = 0.012 * ONE  # among lanes smoother than this, the differences are quantisation

_GRID, _INTS = array("int16", 2), array("int32", 1)


@kernel((_GRID, int64, int64, _GRID, int64))
def sample_windows(grid: np.ndarray, rows: int, cols: int, surround: np.ndarray, lag: int) -> np.ndarray:
    """|window - surround| at scattered places on the strip. A window is 2×2 blocks of rows × cols.

    With a ``lag``, each window is compared instead with the one that many blocks below it.
    """
    height, width = max(len(grid) - 1 - lag, 0), grid.shape[1] - 1
    samples = np.empty(min(_SAMPLES, height * width), np.int32)
    taken = 0
    for k in range(len(samples)):
        i, j = k * 49472 % 65536 * height >> 16, k * 37345 % 65536 * width >> 16  # the R2 sequence
        if lag:
            other = square_mean(grid, i + lag, i + lag + 1, j, j + 1)
        else:
            other = surround_at(surround, (i + 1) * rows, (j + 1) * cols)
        samples[np.uint64(taken)] = abs(square_mean(grid, i, i + 1, j, j + 1) - other)
        taken += (grid[np.uint64(i), np.uint64(j)] != 0) & (grid[np.uint64(i + lag + 1), np.uint64(j + 1)] != 0)
    return samples[:taken]


@kernel((_INTS, float64))
def quantile(samples: np.ndarray, share: float) -> float:
    return ranked_integer(samples, int(share * len(samples))) / ONE if len(samples) else 0.0


@kernel((_INTS, float64, float64))
def sigma_and_tail(samples: np.ndarray, floor: float, sigmas: float) -> tuple[float, float]:
    """The standard deviation, and how heavy the tail is below weak evidence: 1 if it is Gaussian.

    Evidence is measured against the greater of ``floor`` and so many ``sigmas``.
    """
    sigma = quantile(samples, 0.7) / _NORMAL_70
    harmless = count_below(samples, np.int32(WEAK * ONE * max(floor, sigmas * sigma)))
    top = ranked_integer(samples, int(0.97 * harmless)) / ONE if harmless else 0.0
    return sigma, top / _NORMAL_97 / max(sigma, _LEAST_SIGMA)


@kernel((_GRID, int64))
def lane_roughness(grid: np.ndarray, lane_blocks: int) -> np.ndarray:
    """The mean step between blocks two rows apart, in each lane; 0 where there is no strip."""
    steps = np.zeros((2, grid.shape[1]), np.int32)
    sums, counts = steps[0], steps[1]
    for i in range(len(grid) - 2):
        upper, lower = grid[i], grid[i + 2]
        for j in range(len(sums)):
            on_strip = np.int32((upper[j] != 0) & (lower[j] != 0))
            sums[j] += on_strip * abs(np.int32(upper[j] - lower[j]))
            counts[j] += on_strip
    lanes = np.empty((len(sums) + lane_blocks - 1) // lane_blocks, np.float32)
    for k in range(len(lanes)):
        total = count = 0
        for j in range(k * lane_blocks, min((k + 1) * lane_blocks, len(sums))):
            total, count = total + sums[j], count + counts[j]
        lanes[k] = max(total / count, 1) if count else 0
    return lanes


@kernel((array("float32", 1),))
def lane_factors(roughness: np.ndarray) -> np.ndarray:
    """How much rougher each lane is than most."""
    factors, on_strip = np.ones(len(roughness), np.float32), np.nonzero(roughness)[0]
    rough = np.empty(len(on_strip), np.float32)
    for k in range(len(rough)):
        rough[k] = roughness[on_strip[k]]
    rough = running_median(rough, 2)  # so that a defect does not raise its own threshold
    usual = max(median(rough), _SMOOTH)
    for k in range(len(rough)):
        factors[on_strip[k]] = min(max(rough[k] / usual, 1), _MAX_LANE_FACTOR)
    return factors
