"""Welds: places where the whole width changes its brightness at once."""

import numpy as np

from stripscan.stages.messages import Piece
from stripscan.stages.series import runs
from stripscan.stages.track.fades import fades
from stripscan.stages.track.kernels import CELL_ROWS
from stripscan.stages.track.messages import Surface
from stripscan.stages.track.samples import Samples

_SURFACE_STEP = 0.08  # a step in the gain after which the profile may be another
_WELD_STEP = 0.10  # and one that is reported
_WHOLE_FADE, _CUT_OFF_FADE = 8, 3  # rows of cells; the second is for one that may go on beyond the band
_REACH = 16  # rows on each side


def gain_steps(gains: np.ndarray, measured: np.ndarray) -> dict[int, float]:
    """Where the gain steps, and by how much. A fade is no step, however fast.

    The end of a fade looks like a step in the smoothed ``gains``, but not in those ``measured``.
    """
    if max(values := gains.tolist()) - min(values) < _SURFACE_STEP:
        return {}
    padded = np.pad(gains, 4, mode="edge")
    nearest, near, far = padded[4:-4] - padded[3:-5], padded[5:-3] - padded[2:-6], padded[7:-1] - padded[:-8]
    sudden = runs(np.abs(near) > np.maximum(_SURFACE_STEP, 0.6 * np.abs(far)))
    rows = [start + int(np.abs(nearest[start:stop]).argmax()) for start, stop in sudden]
    return {row: float(near[row]) for row in rows if row > 0 and not _in_fade(measured, row)}


def _in_fade(measured: np.ndarray, row: int) -> bool:
    for fade in fades(measured):
        if fade.start < row < fade.stop:
            changes = np.abs(np.diff(measured[fade]))
            least = _CUT_OFF_FADE if fade.start == 0 or fade.stop == len(measured) else _WHOLE_FADE
            return len(changes) >= least and bool(changes.max() < changes.sum() / 2)
    return False


def take_welds(
    samples: Samples, usable: np.ndarray, steps: dict[int, float], surface: Surface, reported_row: int
) -> list[Piece]:
    """Take the rows of every weld out of the surface, and return the welds that end after ``reported_row``.

    As a piece of its own a weld joins nothing, where otherwise it would make one defect of all that it crosses.
    """
    welds = []
    for index, step in steps.items():
        across_gap = usable[min(index + 1, len(usable) - 1)] - usable[max(index - 2, 0)] > 3
        if abs(step) < _WELD_STEP or across_gap:
            continue
        row = min(max(samples.top + int(usable[index]) * CELL_ROWS, 0), samples.height - 1)
        first, last = max(row - _REACH, 0), min(row + _REACH, samples.height)
        surface.last[first:last] = 0
        if samples.row0 + row > reported_row and usable[index] < samples.own.stop + _REACH // CELL_ROWS:
            left, right = round(float(surface.left[row])), round(float(surface.right[row]))
            welds.append(
                Piece(
                    rows=(samples.row0 + first, samples.row0 + last),
                    cols=(left, right),
                    area_px=(last - first) * (right - left),
                    contrast=float(np.expm1(step)),
                    score=abs(step) / _WELD_STEP,
                    weld=True,
                )
            )
    return [weld for weld in welds if weld.area_px > 0]
