"""From pixels to cells, and from cells to each row's gain. Only one row in four is read."""

import numpy as np
from numba import float32, float64, int64

from stripscan.stages.jit import PIXELS, array, kernel
from stripscan.stages.series import count_below, median

CELL_ROWS, CELL_COLS = 8, 16
SAMPLE_ROWS = 4  # between sampled rows, so a cell has two

_ROWS, _VALUES = array("int64", 1), array("float32", 1)

GAIN_TOLERANCE = 0.06
_GAIN_LEAST_SHARE = 0.12
_GAIN_CREEP = 0.0004  # a row of cells


@kernel(*((pixels, _ROWS, float32) for pixels in PIXELS))
def cell_means(pixels: np.ndarray, rows: np.ndarray, scale: float) -> np.ndarray:
    """The mean of each pair of sampled rows over CELL_COLS columns, times ``scale``."""
    width = pixels.shape[1]
    whole = width // CELL_COLS
    cells = np.empty((len(rows) // 2, (width + CELL_COLS - 1) // CELL_COLS), np.float32)
    sums = np.empty(width, np.int32)
    for i in range(len(cells)):
        upper, lower = pixels[rows[2 * i]], pixels[rows[2 * i + 1]]
        for x in range(width):
            sums[x] = np.int32(upper[x]) + np.int32(lower[x])
        for j in range(whole):
            total = 0
            for k in range(CELL_COLS):
                total += sums[np.uint64(j * CELL_COLS + k)]
            cells[i, j] = np.float32(np.int32(total)) * scale / np.float32(2 * CELL_COLS)
        if whole < cells.shape[1]:
            total = 0
            for x in range(whole * CELL_COLS, width):
                total += sums[x]
            cells[i, whole] = total * scale / (2 * (width - whole * CELL_COLS))
    return cells


@kernel(*((pixels, _ROWS, int64, int64) for pixels in PIXELS))
def grain(pixels: np.ndarray, rows: np.ndarray, first: int, last: int) -> np.ndarray:
    """The mean step between pixels two columns apart, as a share of their level, in each of these rows."""
    grains = np.empty(len(rows), np.float32)
    for i in range(len(rows)):
        steps = total = 0.0
        for x in range(first, last - 2, max((last - first) // 128, 1)):
            value = float(pixels[rows[i], x])
            steps += abs(value - float(pixels[rows[i], x + 2]))
            total += value
        grains[i] = steps / (total + 1)
    return grains


@kernel((array("float32", 2), _VALUES, int64, int64))
def ratios_to_profile(logs: np.ndarray, profile: np.ndarray, first: int, last: int) -> tuple[np.ndarray, float]:
    """The log ratios of the cells [first, last) of each row, and their noise, from the steps between rows."""
    ratios, known = np.empty((len(logs), last - first), np.float32), profile[first:last]
    for i in range(len(logs)):
        row = logs[i, first:last]
        for j in range(len(row)):
            ratios[i, j] = row[j] - known[j]
    steps = np.empty(((len(logs) + 1) // 4, last - first), np.float32)
    for i in range(len(steps)):
        for j in range(last - first):
            steps[i, j] = abs(ratios[4 * i + 2, j] - ratios[4 * i, j])
    return ratios, median(steps.reshape(-1)) / 0.954 if len(steps) else 1.0


@kernel((array("float32", 2), float64, float64))
def follow_gain(ratios: np.ndarray, gain: float, noise: float) -> np.ndarray:
    """Each row's gain, from its sorted log ratios to the profile, whose cells have this ``noise``.

    Light moves every cell, and a patch only some, though they may be most. So only the cells near the last row's gain
    count, and the gain goes no further than nearly all of those have gone. When too few are near, the light or the
    steel has changed at once.
    """
    gains = np.empty(len(ratios), np.float32)
    count = ratios.shape[1]
    for i in range(len(ratios)):
        row = ratios[i]
        low = count_below(row, np.float32(gain - GAIN_TOLERANCE))
        high = count_below(row, np.float32(gain + GAIN_TOLERANCE))
        if high - low < _GAIN_LEAST_SHARE * count:
            gain = row[count // 2]
        else:
            middle, tenth = row[(low + high) // 2], (high - low) // 10
            least, most = row[low + tenth] + 1.28 * noise, row[high - 1 - tenth] - 1.28 * noise
            gain += min(max(middle - gain, -_GAIN_CREEP), _GAIN_CREEP)
            gain = min(max(gain, min(least, middle)), max(most, middle))
        gains[i] = gain
    return gains
