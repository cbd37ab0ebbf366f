"""The tracker's loops. They read one row in four."""

import numpy as np
from numba import boolean, float32, float64, int64

from stripscan.stages.jit import array, kernel

CELL_ROWS, CELL_COLS = 8, 16
SAMPLE_ROWS = 4  # between sampled rows, so a cell has two

_PIXELS = (array("uint8", 2), array("uint16", 2))
_ROWS, _VALUES = array("int64", 1), array("float32", 1)

GAIN_TOLERANCE = 0.06
_GAIN_LEAST_SHARE = 0.12
_GAIN_CREEP = 0.0004  # a row of cells

# The edge filter: critically damped, with a time constant of about 25 rows. Wander passes and a notch does not.
_ALPHA, _BETA = 0.3, 0.025
_MAX_WANDER = 0.3 * SAMPLE_ROWS  # columns a sample
_CALM_SAMPLES = 8
_MAX_WIDTH_CHANGE_PX = 128


@kernel(*((pixels, _ROWS, float32) for pixels in _PIXELS))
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


@kernel(*((pixels, _ROWS, int64, int64) for pixels in _PIXELS))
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
        row, low, high = ratios[i], 0, 0
        for j in range(count):
            low += row[j] < gain - GAIN_TOLERANCE
            high += row[j] <= gain + GAIN_TOLERANCE
        if high - low < _GAIN_LEAST_SHARE * count:
            gain = row[count // 2]
        else:
            middle, tenth = row[(low + high) // 2], (high - low) // 10
            least, most = row[low + tenth] + 1.28 * noise, row[high - 1 - tenth] - 1.28 * noise
            gain += min(max(middle - gain, -_GAIN_CREEP), _GAIN_CREEP)
            gain = min(max(gain, min(least, middle)), max(most, middle))
        gains[i] = gain
    return gains


@kernel((_VALUES, int64))
def running_median(values: np.ndarray, reach: int) -> np.ndarray:
    """The median of each value with ``reach`` neighbours a side, mirrored at the ends."""
    count = len(values)
    medians = np.empty(count, np.float32)
    window = np.empty(2 * reach + 1, np.float32)
    for i in range(count):
        for k in range(len(window)):
            j = abs(i + k - reach)
            window[k] = values[max(min(j, 2 * count - 2 - j), 0)]
        for k in range(len(window)):
            below = 0
            for j in range(len(window)):
                below += (window[j] < window[k]) | ((window[j] == window[k]) & (j < k))
            if below == reach:
                medians[i] = window[k]
    return medians


@kernel((_VALUES,))
def without_lines(levels: np.ndarray) -> np.ndarray:
    """A running median of seven that keeps a slope to the very ends, as vignetting has there."""
    smooth = running_median(levels, 3)
    count = len(levels)
    if count >= 10:
        for end, way in ((0, 1), (count - 1, -1)):
            slope = (smooth[end + 3 * way] - smooth[end + 6 * way]) / 3
            for k in range(3):
                line, slack = smooth[end + 3 * way] + (3 - k) * slope, (3 - k) * abs(slope) + 0.005
                smooth[end + k * way] = min(max(levels[end + k * way], line - slack), line + slack)
    return smooth


@kernel(*((pixels, _ROWS, _VALUES, float64, float64, boolean, boolean, int64) for pixels in _PIXELS))
def trace_edge(
    pixels: np.ndarray,
    rows: np.ndarray,
    levels: np.ndarray,
    backdrop: float,
    white: float,
    bright: bool,
    right: bool,
    start: int,
) -> np.ndarray:
    """How far from the picture's side the strip begins in each row, searching from ``start`` columns in.

    Strip is three pixels in a row that are nearer to its ``levels`` than to the ``backdrop``.
    """
    width = pixels.shape[1]
    depths = np.empty(len(rows), np.float32)
    for i in range(len(rows)):
        halfway = (levels[i] + backdrop) / 2
        # The limits keep the threshold clear of the strip's own texture when the light dims or flares.
        threshold = white * (min(max(halfway, 1.12 * levels[i]), 0.99) if bright else min(halfway, 0.8 * levels[i]))
        row, x, run = pixels[rows[i]], start, 0
        while x > 0 and (row[width - 1 - x if right else x] > threshold) != bright:
            x -= 1
        while x < width and run < 3:
            run = run + 1 if (row[width - 1 - x if right else x] > threshold) != bright else 0
            x += 1
        depths[i] = x - run
    return depths


@kernel((_VALUES, int64, int64, boolean, array("float64", 1, writable=True)))
def follow_edge(traced: np.ndarray, first: int, last: int, lost: bool, state: np.ndarray) -> np.ndarray:
    """Where the edge would be without its notches: an α-β filter that coasts while the edge is too far in.

    Returns three rows: that line, the same but on the real edge wherever it is intact, and the real edge.
    ``state`` is the position, its speed, the samples coasted and the deepest excursion in them. It is advanced over
    the samples [first, last); the others are margin.
    """
    count = len(traced)
    lines = np.empty((3, count), np.float32)
    line, start, depths = lines[0], lines[1], lines[2]
    steady, straight = running_median(traced, 2), running_median(traced, 6)
    notched = np.zeros(count, np.bool_)
    ragged = 0.0
    for i in range(count):
        depths[i] = max(traced[i], steady[i])  # a speck on the background is not the edge
        ragged += min(abs(depths[i] - straight[i]), 2) / count
    tolerance = 3 + 4 * ragged

    position, speed, coasted, deepest = state[0], state[1], state[2], state[3]
    if lost and depths[first] - position <= _MAX_WIDTH_CHANGE_PX:
        position, speed, coasted, deepest = depths[first], 0.0, 0.0, 0.0
    for i in range(first, count):
        position = max(position + speed, 0.0)
        error = depths[i] - position
        abrupt = depths[i] - depths[max(i - 3, 0)] > 3 * _MAX_WANDER
        if error > tolerance and (coasted > 0 or abrupt or error > 2 * tolerance):
            coasted, deepest, speed = coasted + 1, max(deepest, error), 0.97 * speed
            calm = i >= _CALM_SAMPLES and abs(depths[i] - depths[i - _CALM_SAMPLES]) < _MAX_WANDER * _CALM_SAMPLES / 2
            wandered = deepest < 2 * tolerance or error < min(deepest / 2, _MAX_WANDER * coasted)
            narrowed = coasted * SAMPLE_ROWS > 400 + 5 * error
            if calm and error <= _MAX_WIDTH_CHANGE_PX and (wandered or narrowed):
                position, coasted, deepest = depths[i], 0.0, 0.0
        elif coasted > 0:
            position, coasted, deepest = min(position, depths[i]), 0.0, 0.0
        elif error < -tolerance:
            position, speed = depths[i], 0.0
        else:
            position += _ALPHA * error
            speed = min(max(speed + _BETA * error, -_MAX_WANDER), _MAX_WANDER)
        line[i], notched[i] = max(position, 0.0), coasted > 0
        if i == last - 1:
            state[0], state[1], state[2], state[3] = position, speed, coasted, deepest

    # An edge that comes out faster than any wander was in a notch until then.
    for i in range(count - 2, first - 1, -1):
        line[i] = min(line[i], line[i + 1] + _MAX_WANDER)
    for i in range(first):
        line[i] = max(depths[i], line[first])
    for i in range(count):
        start[i] = line[i]
        for j in range(max(i - 1, 0), min(i + 2, count)):
            if depths[j] - line[j] <= 2 * tolerance and not notched[j]:
                start[i] = max(start[i], depths[j])
    return lines


@kernel((array("float32", 2), _ROWS, int64))
def interpolate_rows(values: np.ndarray, rows: np.ndarray, height: int) -> np.ndarray:
    """Each series of ``values``, known at these rising rows, at every row of the band."""
    spread = np.empty((len(values), height), np.float32)
    below = 0
    for y in range(height):
        while below < len(rows) - 1 and rows[below] < y:
            below += 1
        above = max(below - 1, 0)
        share = min(max((rows[below] - y) / max(rows[below] - rows[above], 1), 0.0), 1.0)
        for k in range(len(values)):
            spread[k, y] = values[k, below] + share * (values[k, above] - values[k, below])
    return spread


@kernel((_VALUES, int64))
def interpolate_columns(cells: np.ndarray, width: int) -> np.ndarray:
    """Each column's value, on the line through the two nearest cells' centres."""
    count = len(cells)
    columns = np.empty((count + 1) * CELL_COLS, np.float32)  # from half a cell before the first column
    for j in range(count + 1):
        left = max(min(j - 1, count - 2), 0)
        slope = (cells[min(left + 1, count - 1)] - cells[left]) / np.float32(CELL_COLS)
        start = cells[left] + slope * np.float32((j - 1 - left) * CELL_COLS + 0.5)
        for k in range(CELL_COLS):
            columns[np.uint64(j * CELL_COLS + k)] = max(start + slope * np.float32(k), cells[left] / np.float32(4))
    return columns[CELL_COLS // 2 : CELL_COLS // 2 + width]
