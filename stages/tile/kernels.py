"""The screen's loops. Contrast is held as int16, in which ONE is 100%, so that sixteen values share a register."""

import numpy as np
from numba import float64, int64

from stripscan.stages.jit import PIXELS, array, kernel
from stripscan.stages.messages import TILE
from stripscan.stages.tile.messages import SPOT, WEAK

ONE = 4096
STRONG = 256  # the strength of evidence that is just at its threshold
LANE = 64  # columns that share a threshold
SURROUND = 16  # pixels a side of one element of the surround
_MOST = 2 * ONE - 1  # so that the sum of four fits

_GRID, _GRID_OUT = array("int16", 2), array("int16", 2, writable=True)
_FLOATS, _PLANE, _INTS = array("float32", 1), array("float32", 2), array("int32", 1)
_PLANE_OUT, _BYTES_OUT = array("float32", 2, writable=True), array("uint8", 2, writable=True)


@kernel((_INTS, _INTS))
def extent(first: np.ndarray, last: np.ndarray) -> tuple[int, int]:
    """The columns that any row has to inspect; an empty range if there are none."""
    start, stop = 1 << 30, 0
    for i in range(len(first)):
        if first[i] < last[i]:
            start, stop = min(start, first[i]), max(stop, last[i])
    return start, stop


@kernel(*((pixels, int64, _PLANE, _INTS, _FLOATS, _INTS, _INTS, _GRID_OUT) for pixels in PIXELS))
def bin_contrast(
    pixels: np.ndarray,
    top: int,
    profiles: np.ndarray,
    profile_of: np.ndarray,
    gain: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
    grid: np.ndarray,
) -> None:
    """Flat-field the band: pixel / level - 1, averaged over 2×2, and 0 off the strip. On it, it is odd and so never 0.

    The grid starts at the pixels' row ``top``, which may be negative. An odd last row or column stands in twice.
    """
    height, width = pixels.shape
    pairs = width // 2
    inverse = np.empty((len(profiles), (width + 1) // 2), np.float32)
    for k in range(len(profiles)):
        for j in range(inverse.shape[1]):
            inverse[k, j] = ONE / 2 / (profiles[k, 2 * j] + profiles[k, min(2 * j + 1, width - 1)])
    # The loop stays within the pixels, or the compiler's test for overlapping arrays may rule its vector form out.
    begin, end = max(-(top // 2), 0), min((height - top + 1) // 2, len(grid))
    grid[:begin] = 0
    grid[end:] = 0
    for i in range(begin, end):
        out, row = grid[i], top + 2 * i
        below = min(row + 1, height - 1)
        upper, lower, weights = pixels[row], pixels[below], inverse[profile_of[row]]
        scale = np.float32(2) / (gain[row] + gain[below])
        for j in range(pairs):
            total = np.int32(upper[2 * j]) + np.int32(upper[2 * j + 1]) + np.int32(lower[2 * j] + lower[2 * j + 1])
            ratio = np.int32(np.float32(np.int32(total)) * weights[j] * scale)
            out[j] = min(np.int32(ratio - ONE), np.int32(_MOST)) | 1
        if width % 2:
            out[pairs] = int(min(2.0 * (upper[-1] + lower[-1]) * weights[pairs] * scale - ONE, _MOST)) | 1
        stop = min(last[row], last[below])
        out[: (max(first[row], first[below]) + 1) // 2] = 0
        out[(width + 1) // 2 if stop == width else max(stop, 0) // 2 :] = 0


@kernel((_GRID,))
def halve_rows(grid: np.ndarray) -> np.ndarray:
    """The mean of each pair of rows."""
    halved = np.empty((len(grid) // 2, grid.shape[1]), np.int16)
    for i in range(len(halved)):
        upper, lower, out = grid[2 * i], grid[2 * i + 1], halved[i]
        for j in range(len(out)):
            out[j] = np.int16(upper[j] + lower[j]) >> 1
    return halved


@kernel((_GRID,))
def halve_cols(grid: np.ndarray) -> np.ndarray:
    """The mean of each pair of columns, of which there is an even number."""
    halved = np.empty((len(grid), grid.shape[1] // 2), np.int16)
    values, out = grid.reshape(-1), halved.reshape(-1)
    for j in range(len(out)):
        out[j] = np.int16(values[2 * j] + values[2 * j + 1]) >> 1
    return halved


@kernel(inline="always")
def square_mean(grid: np.ndarray, above: int, below: int, left: int, right: int) -> int:
    """The mean of four elements. Unsigned indices spare the test for negative ones."""
    i, k, j, m = np.uint64(above), np.uint64(below), np.uint64(left), np.uint64(right)
    mean: int = (grid[i, j] + grid[i, m] + grid[k, j] + grid[k, m]) >> 2
    return mean


@kernel(inline="always")
def surround_at(surround: np.ndarray, row: int, col: int) -> int:
    """The surround at the corner between four pixels."""
    return square_mean(surround, (row - 1) // SURROUND, row // SURROUND, (col - 1) // SURROUND, col // SURROUND)


@kernel((_GRID, int64, int64, _GRID, _FLOATS, _GRID_OUT, _GRID_OUT))
def mark_windows(
    grid: np.ndarray,
    rows: int,
    cols: int,
    surround: np.ndarray,
    thresholds: np.ndarray,
    strength: np.ndarray,
    contrast: np.ndarray,
) -> int:
    """Test every window of 2×2 blocks against its lane's threshold, and count those that are at least weak.

    A window must stand out from both the clean level and its surround. Each spot under it keeps the greatest strength
    and the greatest contrast of its windows.
    """
    width, lane_blocks = grid.shape[1] - 1, LANE // cols
    limits = np.empty(width, np.int16)
    for k in range(len(thresholds)):
        limits[k * lane_blocks : (k + 1) * lane_blocks] = min(4 * ONE * WEAK * thresholds[k], 32767)
    sums = np.empty(width, np.int16)
    marked = 0
    for i in range(len(grid) - 1):
        upper, lower = grid[i], grid[i + 1]
        over = np.int16(0)
        for j in range(width):
            total = np.int16(upper[j] + upper[j + 1] + lower[j] + lower[j + 1])
            sums[j] = total
            over = np.int16(over | np.int16((total > limits[j]) | (np.int16(-total) > limits[j])))
        if not over:
            continue
        for j in range(width):
            if abs(sums[j]) <= limits[j]:
                continue
            mean = sums[j] // 4
            against = mean - surround_at(surround, (i + 1) * rows, (j + 1) * cols)
            ratio = (min(mean, against) if mean > 0 else -max(mean, against)) / (ONE * thresholds[j // lane_blocks])
            if ratio >= WEAK:
                marked += 1
                score = np.int16(min(ratio * STRONG, 32767))
                for y in range(i * rows // SPOT, ((i + 2) * rows + SPOT - 1) // SPOT):
                    for x in range(j * cols // SPOT, ((j + 2) * cols + SPOT - 1) // SPOT):
                        strength[y, x] = max(strength[y, x], score)
                        if abs(mean) > abs(contrast[y, x]):
                            contrast[y, x] = mean
    return marked


@kernel(
    *(
        (pixels, int64, int64, float64, _PLANE, _INTS, _FLOATS, _INTS, _INTS, _BYTES_OUT, _PLANE_OUT, _BYTES_OUT)
        for pixels in PIXELS
    )
)
def cut_tile(
    pixels: np.ndarray,
    col0: int,
    out0: int,
    white: float,
    profiles: np.ndarray,
    profile_of: np.ndarray,
    gain: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
    grey: np.ndarray,
    contrast: np.ndarray,
    inspected: np.ndarray,
) -> None:
    """Write one tile's 8-bit grey, contrast and inspected flags at column ``out0`` of zeroed outputs."""
    width, scale = min(TILE, pixels.shape[1] - col0), np.float32(255 / white)
    for i in range(len(pixels)):
        row, shown = pixels[i, col0 : col0 + width], grey[i, out0 : out0 + width]
        for x in range(width):
            shown[x] = min(np.int32(np.float32(row[x]) * scale + np.float32(0.5)), 255)
        start, stop = max(first[i] - col0, 0), min(last[i] - col0, width)
        if start < stop:
            values, level = row[start:stop], profiles[profile_of[i], col0 + start : col0 + stop]
            ratios, flags = contrast[i, out0 + start : out0 + stop], inspected[i, out0 + start : out0 + stop]
            light = gain[i]
            for x in range(stop - start):
                ratios[x] = np.float32(values[x]) / (level[x] * light) - np.float32(1)
                flags[x] = 1


@kernel((_GRID, _GRID, array("int64", 1), float64))
def cut_evidence(
    strength: np.ndarray, contrast: np.ndarray, columns: np.ndarray, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    """The evidence on these tiles, side by side: its strength, and the signed contrast that outlines it.

    A defect ends where it has half the greatest contrast of the spots around, unless that is below the ``noise``.
    """
    side = TILE // SPOT
    found = np.zeros((side + 2, len(columns) * side + 2), np.int16)  # with a border
    scores = np.zeros((side, len(columns) * side), np.float32)
    for k in range(len(columns)):
        for i in range(min(side, len(strength))):
            for j in range(min(side, strength.shape[1] - columns[k] * side)):
                found[i + 1, k * side + j + 1] = contrast[i, columns[k] * side + j]
                scores[i, k * side + j] = strength[i, columns[k] * side + j] / STRONG
    outline = np.zeros(scores.shape, np.float32)
    for i in range(side):
        for j in range(scores.shape[1]):
            if scores[i, j] > 0:
                size = 0.0
                for y in range(i, i + 3):
                    for x in range(j, j + 3):
                        size = max(size, abs(found[y, x]) / ONE)
                outline[i, j] = np.copysign(max(size / 2, min(0.8 * size, noise)), float(found[i + 1, j + 1]))
    return scores, outline


@kernel((_PLANE, _INTS, _FLOATS, int64, _PLANE, int64, _PLANE_OUT, _PLANE_OUT))
def restore_tile(
    profiles: np.ndarray,
    profile_of: np.ndarray,
    gain: np.ndarray,
    col0: int,
    contrast: np.ndarray,
    in0: int,
    level: np.ndarray,
    grey: np.ndarray,
) -> None:
    """Write a tile's clean level, and its grey from the contrast at column ``in0``, as far as the band reaches."""
    width = min(TILE, profiles.shape[1] - col0)
    for i in range(len(gain)):
        across, ratios = profiles[profile_of[i], col0 : col0 + width], contrast[i, in0 : in0 + width]
        light, clean, seen = gain[i], level[i], grey[i]
        for x in range(width):
            clean[x] = across[x] * light
        for x in range(width):
            seen[x] = min(clean[x] + clean[x] * ratios[x], np.float32(1))
