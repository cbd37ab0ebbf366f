"""The clean level across the strip, as the logarithm of each cell's brightness.

Lighting is smooth and changes slowly. The profile is allowed nothing else, so it cannot take in a scratch or a patch.
"""

from functools import lru_cache

import numpy as np
from numba import int64

from stripscan.stages.jit import array, kernel
from stripscan.stages.series import median, ranked, running_median, runs
from stripscan.stages.track.kernels import CELL_COLS

_VALUES = array("float32", 1)
_REACH = 3  # cells; a line narrower than this never enters the profile
_FIT_POINTS = 96
_FIT_TOLERANCE = 0.025
_EVEN = 0.006  # the typical error of the fit on strip that has no lanes of its own
_LANE_CONTRAST = 0.08  # a departure this large is a defect, not light
_BORDER_CONTRAST = 0.06  # and so is a step this large within two cells
_MAX_SLOPE = 0.04  # a cell, where the profile is extended
_FEW_CELLS = 75  # on a strip narrower than this, one patch bends most of the profile
_STEP = 0.01  # the most that the profile moves in a band, on even strip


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


@kernel((_VALUES, int64, int64))
def extend(levels: np.ndarray, first: int, count: int) -> np.ndarray:
    """Widen the strip's cells, which start at ``first``, to all ``count``, for the edges to wander into."""
    reach = min(_REACH + 1, len(levels) - 1)
    whole = np.empty(count, np.float32)
    for cell in range(count):
        end = min(max(cell - first, 0), len(levels) - 1)
        whole[cell], beyond = levels[end], cell - first - end
        if beyond:
            slope = (levels[end] - levels[end - reach if beyond > 0 else reach]) / max(reach, 1)
            whole[cell] += min(max(slope, -_MAX_SLOPE), _MAX_SLOPE) * min(abs(beyond), _REACH)
    return whole


@kernel((array("float32", 2), _VALUES, _VALUES, _VALUES, _VALUES, int64))
def unlit_levels(
    logs: np.ndarray, gains: np.ndarray, known: np.ndarray, left: np.ndarray, right: np.ndarray, width: int
) -> np.ndarray:
    """The cells without their row's gain. Those in a notch are filled from the ``known`` profile.

    ``left`` and ``right`` are the depths of the steel in the sampled rows, two to a row of cells.
    """
    levels, last = np.empty(logs.shape, np.float32), logs.shape[1] - 1
    notched = False
    for depths in (left, right):
        least = most = depths[0]
        for i in range(len(logs)):
            least, most = min(least, depths[2 * i]), max(most, depths[2 * i])
        notched |= most - least > CELL_COLS
    for i in range(len(logs)):
        gain = gains[i]
        for j in range(last + 1):
            levels[i, j] = logs[i, j] - gain
        if notched:
            first = (left[2 * i] + 1.5 * CELL_COLS * (left[2 * i] > 0)) / CELL_COLS + 0.5
            stop = (width - right[2 * i] - 1.5 * CELL_COLS * (right[2 * i] > 0)) / CELL_COLS - 0.5
            for j in range(last + 1):
                nearest = int(min(max(min(max(j, first), stop), 0), last))
                levels[i, j] = known[j] + logs[i, nearest] - gain - known[nearest]
    return levels


def learn(levels: np.ndarray) -> np.ndarray:
    """The profile for these levels, with no history to go by. Lanes that stand out from a smooth rest are bridged."""
    # A wide median would blunt the steps that lie on a slope.
    lightly = running_median(levels, 1)
    lightly[[0, -1]] = levels[[0, -1]]
    levels = without_lines(_without_steps(lightly))
    if len(levels) < 8 * _REACH:
        return levels
    fit = _consensus_fit(levels)
    size = np.abs(levels - fit)
    for start, stop in runs(size > _FIT_TOLERANCE):
        rest = np.concatenate([size[:start], size[stop:]])
        # A fit says little beyond its last support, and real steel has soft lanes of its own.
        flanked = start >= _REACH and stop <= len(levels) - _REACH and len(rest) >= len(levels) / 4
        if flanked and size[start:stop].max() > _LANE_CONTRAST and median(rest) < _EVEN:
            levels[start:stop] = fit[start:stop]
    return levels


@kernel((_VALUES,))
def _has_border(levels: np.ndarray) -> bool:
    found = False
    for j in range(len(levels) - 2):
        found |= abs(levels[j + 2] - levels[j]) >= _BORDER_CONTRAST
    return found


def _without_steps(levels: np.ndarray) -> np.ndarray:
    """Take out the lanes that have sharp borders. Light has none."""
    if len(levels) < 8 * _REACH or not _has_border(levels):
        return levels
    slopes = np.diff(levels)
    excess = slopes - running_median(slopes, 4)
    sharp = np.abs(excess[1:] + excess[:-1]) > max(_BORDER_CONTRAST, 12 * float(np.abs(excess).clip(max=0.01).mean()))
    # Each step has a foot and a shoulder. Two that overlap are a narrow line, which has no height.
    steps = runs(np.convolve(sharp, np.ones(4))[1:-1] > 0)
    steps = [(start, stop) for start, stop in steps if abs(excess[start:stop].sum()) > _BORDER_CONTRAST]
    heights = [float(excess[start:stop].sum()) for start, stop in steps]
    offsets = np.zeros_like(levels)
    while steps:
        (start, stop), height = steps.pop(0), heights.pop(0)
        rise = np.zeros_like(levels)
        rise[start + 1 : stop + 1] = np.cumsum(excess[start:stop])
        rise[stop + 1 :] = height
        if steps and abs(height + heights[0]) < 0.35 * abs(height):
            (start, stop), _ = steps.pop(0), heights.pop(0)
            rise[start + 1 : stop + 1] += np.cumsum(excess[start:stop])
            rise[stop + 1 :] = 0
            offsets += rise
        elif not offsets.any() and not steps and median(np.abs(levels - rise - _consensus_fit(levels - rise))) < _EVEN:
            # One step: the patch reaches the strip's edge, and is taken to be the narrower part.
            offsets += rise - (height if start + stop < len(levels) else 0)
    bridged: np.ndarray = levels - offsets
    return bridged


@lru_cache(maxsize=8)
def _trials(count: int) -> tuple[np.ndarray, ...]:
    """For a profile this long: the basis, the cells to fit, their terms' products, and those of each trial."""
    basis = np.vander(np.linspace(-1, 1, count), 5, increasing=True)
    picks = np.linspace(0, count - 1, min(count, _FIT_POINTS)).round().astype(int)
    products = (basis[picks, :, None] * basis[picks, None, :]).reshape(len(picks), -1)
    stretches = np.array([(start, start + size) for size in (2, 4, 6, 8) for start in range(13 - size)]) / 12
    return basis, picks, products, (picks / count < stretches[:, :1]) | (picks / count >= stretches[:, 1:])


def _consensus_fit(levels: np.ndarray) -> np.ndarray:
    """The quartic that most of the profile agrees with. Each trial starts by leaving out another stretch."""
    basis, picks, products, used = _trials(len(levels))
    terms, values, places = basis[picks], levels[picks], picks / len(levels)
    # Damping the high terms keeps a trial from swinging where it has no support.
    damping = np.diag([1e-6, 1e-6, 1e-4, 3e-2, 3e-2])
    for tolerance in (3 * _FIT_TOLERANCE, _FIT_TOLERANCE, _FIT_TOLERANCE):
        normal = (used @ products).reshape(-1, 5, 5) + damping
        weights = np.linalg.solve(normal, ((used * values) @ terms)[..., None])[..., 0]
        errors = np.abs(weights @ terms.T - values)
        used = errors < tolerance
    # Of two levels that each explain a part, the strip is the one that reaches both sides.
    ends = np.where(np.abs(places - 0.5) > 0.4, 3, 1)
    best = (np.minimum(errors, _FIT_TOLERANCE) ** 2 @ ends).argmin()
    fit: np.ndarray = basis @ weights[best]
    return fit.astype(np.float32)


@kernel()
def _bends(levels: np.ndarray) -> np.ndarray:
    bends = np.empty(max(len(levels) - 2 * _REACH, 0), np.float32)
    for j in range(len(bends)):
        bends[j] = abs(levels[j] - 2 * levels[j + _REACH] + levels[j + 2 * _REACH])
    return bends


@kernel()
def _ripple(change: np.ndarray) -> float:
    """How much clean strip differs from band to band; the profile has to be as quick.

    On narrow strip the strongest departure is left out, in case it is a patch.
    """
    start = stop = 0
    for j in range(len(change)):
        if abs(change[j]) > abs(change[start]):
            start = stop = j
    if abs(change[start]) > _LANE_CONTRAST and len(change) < _FEW_CELLS:
        while start > 0 and abs(change[start - 1]) > _FIT_TOLERANCE:
            start -= 1
        while stop < len(change) and abs(change[stop]) > _FIT_TOLERANCE:
            stop += 1
    bends, count = _bends(change), 0
    for j in range(len(bends)):
        if start == stop or not start - 2 * _REACH <= j < stop:
            bends[count], count = bends[j], count + 1
    return ranked(bends[:count], count * 3 // 10) / 0.35 if count else 0.0


@kernel((_VALUES, _VALUES))
def _moved(profile: np.ndarray, seen: np.ndarray) -> np.ndarray:
    change, moved = np.empty(len(seen), np.float32), np.empty(len(seen), np.float32)
    for j in range(len(seen)):
        change[j] = seen[j] - profile[j]
    usual = _ripple(change)
    most, defect = max(_STEP, 3 * usual), max(_LANE_CONTRAST, 8 * usual)
    changed = np.empty(len(seen), np.bool_)
    for j in range(len(seen)):
        moved[j] = profile[j] + min(max(0.7 * change[j], -most), most)
        changed[j] = abs(change[j]) > max(_FIT_TOLERANCE, 2 * usual)
    for start, stop in runs(changed):
        if max(change[start:stop].max(), -change[start:stop].min()) > defect:
            # If the band is the smoother of the two, it was the profile that held a stain, from the coil's start.
            first, last = max(start - 2 * _REACH, 0), stop + 2 * _REACH
            healed = _bends(seen[first:last]).sum() < 0.6 * _bends(profile[first:last]).sum()
            for j in range(start, stop):
                moved[j] = seen[j] if healed else profile[j]
    return moved


def adapt(profile: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Move the profile a little towards what one band showed, except under a defect."""
    return _without_steps(_moved(profile, without_lines(seen)))
