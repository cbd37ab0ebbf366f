"""The clean level across the strip, as the logarithm of each cell's brightness.

Lighting is smooth and changes slowly. The profile is allowed nothing else, so it cannot take in a scratch or a patch.
"""

import numpy as np

from stripscan.stages.track.kernels import running_median, without_lines
from stripscan.stages.track.series import median, runs

_REACH = 3  # cells; a line narrower than this never enters the profile
_FIT_POINTS = 96
_FIT_TOLERANCE = 0.025
_EVEN = 0.006  # the typical error of the fit on strip that has no lanes of its own
_LANE_CONTRAST = 0.08  # a departure this large is a defect, not light
_BORDER_CONTRAST = 0.06  # and so is a step this large within two cells
_MAX_SLOPE = 0.04  # a cell, where the profile is extended
_STEP = 0.01  # the most that the profile moves in a band, on even strip


def extend(levels: np.ndarray, first: int, count: int) -> np.ndarray:
    """Widen the strip's cells, which start at ``first``, to all ``count``, for the edges to wander into."""
    last = first + len(levels) - 1
    reach = min(_REACH + 1, len(levels) - 1)
    whole = np.empty(count, np.float32)
    whole[first : last + 1] = levels
    for outside, end, inner in ((whole[:first][::-1], 0, reach), (whole[last + 1 :], -1, -1 - reach)):
        slope = min(max((levels[end] - levels[inner]) / max(reach, 1), -_MAX_SLOPE), _MAX_SLOPE)
        outside[:] = levels[end] + slope * _REACH
        for cell in range(min(_REACH - 1, len(outside))):
            outside[cell] = levels[end] + slope * (cell + 1)
    return whole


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


def _without_steps(levels: np.ndarray) -> np.ndarray:
    """Take out the lanes that have sharp borders. Light has none."""
    if len(levels) < 8 * _REACH or np.abs(levels[2:] - levels[:-2]).max() < _BORDER_CONTRAST:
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


def _consensus_fit(levels: np.ndarray) -> np.ndarray:
    """The quartic that most of the profile agrees with. Each trial starts by leaving out another stretch."""
    basis = np.vander(np.linspace(-1, 1, len(levels)), 5, increasing=True)
    picks = np.linspace(0, len(levels) - 1, min(len(levels), _FIT_POINTS)).round().astype(int)
    terms, values, places = basis[picks], levels[picks], picks / len(levels)
    products = (terms[:, :, None] * terms[:, None, :]).reshape(len(picks), -1)
    stretches = np.array([(start, start + size) for size in (2, 4, 6, 8) for start in range(13 - size)]) / 12
    used = (places < stretches[:, :1]) | (places >= stretches[:, 1:])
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


def adapt(profile: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Move the profile a little towards what one band showed, except under a defect."""
    seen = without_lines(seen)
    change = seen - profile
    size = np.abs(change)
    # Real steel differs from band to band, and the profile has to be as quick. A patch shows here only at its borders.
    ripples = np.sort(_bends(change))
    usual = float(ripples[len(ripples) * 3 // 10]) / 0.35 if len(ripples) else 0.0
    most, defect = max(_STEP, 3 * usual), max(_LANE_CONTRAST, 8 * usual)
    step = np.minimum(np.maximum(0.7 * change, -most), most)
    if size.max() > defect:
        for start, stop in runs(size > max(_FIT_TOLERANCE, 2 * usual)):
            if size[start:stop].max() > defect:
                # If the band is the smoother of the two, it was the profile that held a stain, from the coil's start.
                around = slice(max(start - 2 * _REACH, 0), stop + 2 * _REACH)
                healed = _bends(seen[around]).sum() < 0.6 * _bends(profile[around]).sum()
                step[start:stop] = change[start:stop] if healed else 0
    return _without_steps(profile + step)


def _bends(levels: np.ndarray) -> np.ndarray:
    bends: np.ndarray = np.abs(levels[: -2 * _REACH] - 2 * levels[_REACH:-_REACH] + levels[2 * _REACH :])
    return bends
