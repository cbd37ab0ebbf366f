"""The clean level across the strip, as the logarithm of each cell's brightness.

Lighting is smooth and changes slowly. The profile is allowed nothing else, so it cannot take in a scratch or a patch.
"""

import cv2
import numpy as np

from stripscan.stages.track.kernels import CELL_COLS, running_median
from stripscan.stages.track.series import median, runs

_REACH = 3  # cells; a line narrower than this never enters the profile
_FIT_POINTS = 96
_FIT_TOLERANCE = 0.025
_EVEN = 0.006  # the typical error of the fit on strip that has no lanes of its own
_LANE_CONTRAST = 0.08  # a departure this large is a defect, not light
_MAX_SLOPE = 0.04  # a cell, where the profile is extended
_STEP = 0.025  # the most that the profile moves in a band


def smooth(levels: np.ndarray) -> np.ndarray:
    """Remove narrow lines, and keep slopes to the very ends."""
    inner = running_median(levels, _REACH)
    if len(levels) <= 3 * _REACH:
        return inner
    steps = np.arange(_REACH + 1, 2 * _REACH + 1, dtype=np.float32) / _REACH
    before = inner[_REACH] + (inner[_REACH] - inner[2 * _REACH]) * steps[::-1]
    after = inner[-1 - _REACH] + (inner[-1 - _REACH] - inner[-1 - 2 * _REACH]) * steps
    return running_median(np.concatenate([before, levels, after]), _REACH)[_REACH:-_REACH]


def extend(levels: np.ndarray, first: int, count: int) -> np.ndarray:
    """Widen the strip's cells, which start at ``first``, to all ``count``, for the edges to wander into."""
    last = first + len(levels) - 1
    reach = min(_REACH + 1, len(levels) - 1)
    whole = np.empty(count, np.float32)
    whole[first : last + 1] = levels
    for outside, end, inner in ((whole[:first][::-1], 0, reach), (whole[last + 1 :], -1, -1 - reach)):
        slope = min(max((levels[end] - levels[inner]) / max(reach, 1), -_MAX_SLOPE), _MAX_SLOPE)
        outside[:] = levels[end] + slope * np.minimum(np.arange(1, len(outside) + 1), _REACH)
    return whole


def without_patches(levels: np.ndarray) -> np.ndarray:
    """Bridge the lanes that stand out from an otherwise smooth profile, with no history to go by."""
    if len(levels) < 8 * _REACH:
        return levels
    fit = _consensus_fit(levels)
    excess = levels - fit
    size = np.abs(excess)
    bridged = levels.copy()
    for start, stop in runs(size > _FIT_TOLERANCE):
        lane, rest = size[start:stop], np.concatenate([size[:start], size[stop:]])
        if len(rest) < len(levels) / 4 or lane.max() < max(_LANE_CONTRAST, 5 * median(rest)):
            continue
        borders = [ends for ends, inner in ((lane[:2], start), (lane[-2:], len(levels) - stop)) if inner >= _REACH]
        sharp = all(ends.max() > max(_LANE_CONTRAST, 0.8 * median(lane)) for ends in borders)
        sharp &= median(np.abs(lane - median(lane))) < 0.15 * median(lane)
        # Real steel has soft lanes, and a fit says little beyond its last support.
        if sharp or (len(borders) == 2 and median(rest) < _EVEN):
            bridged[start:stop] = fit[start:stop]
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
    change = seen - profile
    size = np.abs(change)
    # Real steel differs from band to band, and the profile has to be as quick. A patch hardly moves this quantile.
    usual = float(np.sort(size)[len(size) * 3 // 10]) / 0.385
    most, defect = max(_STEP, 3 * usual), max(_LANE_CONTRAST, 8 * usual)
    step = np.minimum(np.maximum(0.7 * change, -most), most)
    if size.max() > defect:
        for start, stop in runs(size > max(_FIT_TOLERANCE, 2 * usual)):
            if size[start:stop].max() > defect:
                # If the band is the smoother of the two, it was the profile that held a stain, from the coil's start.
                around = slice(max(start - _REACH, 0), stop + _REACH)
                healed = _bulge(seen[around]) < 0.6 * _bulge(profile[around])
                step[start:stop] = change[start:stop] if healed else 0
    moved: np.ndarray = profile + step
    return moved


def _bulge(levels: np.ndarray) -> float:
    return float(np.abs(levels - np.linspace(levels[0], levels[-1], len(levels))).mean())


def per_column(profile: np.ndarray, width: int) -> np.ndarray:
    """The brightness of each column."""
    levels = np.exp(profile)[None]
    return cv2.resize(levels, (levels.size * CELL_COLS, 1), interpolation=cv2.INTER_LINEAR)[0, :width]
