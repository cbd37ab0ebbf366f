"""The loops that find one edge in each sampled row, follow it, and measure what lies on both sides of it."""

import numpy as np
from numba import boolean, float64, int64

from stripscan.stages.jit import PIXELS, array, kernel
from stripscan.stages.series import column_medians, median, running_median
from stripscan.stages.track.kernels import CELL_COLS, SAMPLE_ROWS

STEP_PX = 12  # half the width of the softest edge

_ROWS, _VALUES = array("int64", 1), array("float32", 1)

# The edge filter: critically damped, with a time constant of about 25 rows. Wander passes and a notch does not.
_ALPHA, _BETA = 0.3, 0.025
_MAX_WANDER = 0.3 * SAMPLE_ROWS  # columns a sample
_FORGETTING = 0.02 * SAMPLE_ROWS  # columns a sample, by which the edge's outermost place creeps inwards
_CALM_SAMPLES = 8
_MAX_WIDTH_CHANGE_PX = 128

_MAX_RIM_PX = 24
_RIM_CONTRAST = 0.05
_MAX_FALLOFF = 0.003  # of the level, a column: what vignetting can explain
# The depths, from the edge, at which its cross-section is taken: one in the background, the rim, and then sparsely.
_SECTION = np.concatenate([[-STEP_PX], np.arange(_MAX_RIM_PX), np.arange(_MAX_RIM_PX, 216, 4)])


@kernel(*((pixels, _ROWS, _VALUES, float64, float64, boolean, boolean, int64) for pixels in PIXELS))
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


@kernel((_VALUES, _ROWS, int64, int64, boolean, array("float64", 1, writable=True)))
def follow_edge(
    traced: np.ndarray, rows: np.ndarray, first: int, last: int, lost: bool, state: np.ndarray
) -> np.ndarray:
    """Where the edge would be without its notches: an α-β filter that coasts while the edge is too far in.

    Returns three rows: that line, the same but on the real edge wherever it is intact, and the real edge.
    ``state`` is the position, its speed, the samples coasted, the deepest excursion in them, and the outermost
    position of late. It is advanced over the samples [first, last); the others are margin. Where ``rows`` have
    been left out, or before the first if ``lost``, the edge may have moved unseen.
    """
    count = len(traced)
    lines = np.empty((3, count), np.float32)
    line, start, depths = lines[0], lines[1], lines[2]
    steady, straight = running_median(traced, 2), running_median(traced, 6)
    notched, widened = np.zeros(count, np.bool_), np.zeros(count, np.bool_)
    ragged = 0.0
    for i in range(count):
        depths[i] = max(traced[i], steady[i])  # a speck on the background is not the edge
        ragged += min(abs(depths[i] - straight[i]), 2) / count
    tolerance = 3 + 4 * ragged

    position, speed, coasted, deepest, widest = state[0], state[1], state[2], state[3], state[4]
    innermost = position
    for i in range(first, count):
        unseen = np.inf if lost and i == first else (rows[i] - rows[max(i - 1, 0)]) / SAMPLE_ROWS - 1
        resumed = unseen > 0 and depths[i] - position <= min(_MAX_WANDER * unseen, _MAX_WIDTH_CHANGE_PX)
        if resumed:
            position, speed, coasted, deepest = depths[i], 0.0, 0.0, 0.0
            widest = innermost = position
        position = max(position + speed, 0.0)
        innermost = max(innermost, position)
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
        widened[i] = resumed or (not lost and widest - position > max(tolerance, (innermost - position) / 2))
        widest = min(position, widest + _FORGETTING)
        if i == last - 1:
            state[0], state[1], state[2], state[3], state[4] = position, speed, coasted, deepest, widest

    # An edge that comes out faster than any wander was in a notch until then, unless it has not been so far out.
    for i in range(count - 2, first - 1, -1):
        if not widened[i + 1]:
            line[i] = min(line[i], line[i + 1] + _MAX_WANDER)
    for i in range(first):
        line[i] = max(depths[i], line[first])
    for i in range(count):
        start[i] = line[i]
        for j in range(max(i - 1, 0), min(i + 2, count)):
            if depths[j] - line[j] <= 2 * tolerance and not notched[j]:
                start[i] = max(start[i], depths[j])
    return lines


@kernel()
def _rim_px(section: np.ndarray) -> int:
    """How far in the edge's own blur, shadow or glint reaches. It ends where the level stays settled."""
    near, far = median(section[_MAX_RIM_PX : _MAX_RIM_PX + 12]), median(section[-12:])  # 48 and 192 columns in
    slope = min(max((far - near) / 144, 0), _MAX_FALLOFF * near)
    start = 0
    for x in range(_MAX_RIM_PX):
        plateau = near + 1.2 * slope * (x - 48)  # vignetting steepens outwards
        if abs(section[x] - plateau) > _RIM_CONTRAST * near + 0.004:
            start = x + 1
        elif x + 1 - start >= 4 + start // 2:
            return start
    return _MAX_RIM_PX


@kernel(*((pixels, _ROWS, array("float32", 2), float64, boolean) for pixels in PIXELS))
def surroundings(
    pixels: np.ndarray, rows: np.ndarray, lines: np.ndarray, white: float, right: bool
) -> tuple[float, float, int]:
    """The background's level beside the edge and at the picture's side, and the rim's width.

    They are measured in every second row in which `follow_edge`'s lines are intact. With none, the width is -1.
    """
    width = pixels.shape[1]
    sections, sides = np.empty((len(rows), len(_SECTION)), np.float32), np.empty(len(rows), np.float32)
    intact = taken = 0
    for i in range(len(rows)):
        if lines[1, i] >= lines[2, i] > 0:
            intact += 1
            if intact % 2:
                row, total = pixels[rows[i]], 0.0
                for k in range(len(_SECTION)):
                    x = min(max(int(lines[2, i]) + _SECTION[k], 0), width - 1)
                    sections[taken, k] = row[width - 1 - x if right else x] / white
                for x in range(CELL_COLS):
                    total += row[width - 1 - x if right else x]
                sides[taken], taken = total / CELL_COLS / white, taken + 1
    if not taken:
        return 0.0, 0.0, -1
    section = column_medians(sections[:taken])
    return float(section[0]), median(sides[:taken]), _rim_px(section[1:])
