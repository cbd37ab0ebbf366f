"""Rows in which the picture does not allow inspection. Arrays here have one value for each row of cells."""

from enum import IntEnum

import numpy as np

from stripscan.stages.messages import GapCause
from stripscan.stages.track.edges import Edge
from stripscan.stages.track.kernels import CELL_COLS
from stripscan.stages.track.series import median, runs
from stripscan.stages.track.settings import TrackSettings

_BLACK = 0.02  # darker than any lit background
_DIM = 0.16  # below this, a fall to _FADED of the expected level is a fault
_FADED = 0.36
_FIRST_LIGHT = 1.25  # times min_level: with no strip seen yet, this much is needed to tell it from background
_CLIPPED = 0.995
_MIN_CELL_ROWS = 3  # anything shorter is a line across the strip, and so a defect


class Fault(IntEnum):
    NONE = 0
    NO_STRIP = 1
    DARK = 2
    BLOCKED = 3
    BLURRED = 4
    SATURATED = 5


CAUSES: dict[int, tuple[GapCause, str]] = {
    Fault.NO_STRIP: ("no_strip", "only background is in view"),
    Fault.DARK: ("lighting", "the picture is too dark; check the lamp, the lens and the exposure"),
    Fault.BLOCKED: ("lighting", "part of the width is unlit; check the lamp and the lens, or start a new coil"),
    Fault.BLURRED: ("lighting", "the strip's texture has vanished; check the lens, or start a new coil"),
    Fault.SATURATED: ("saturated", "the picture is saturated; lower the exposure"),
}


def whole_width(
    cells: np.ndarray, strip: slice, edges: tuple[Edge, Edge], usual: float | None, settings: TrackSettings
) -> np.ndarray:
    """Faults that leave nothing of the strip. ``usual`` is its level so far, if it has been seen."""
    ordered = np.sort(cells[:, strip], axis=1)
    count = ordered.shape[1]
    low, high = ordered[:, count // 50], ordered[:, count - 1 - count // 50]
    faults = np.zeros(len(cells), np.uint8)
    if usual is None:
        dark = high < _FIRST_LIGHT * settings.min_level
        # Dim strip shows as a plateau above a still darker background.
        empty = (high > _BLACK) & (ordered[:, count // 2] < 3 * low)
        faults[dark] = np.where(empty, Fault.NO_STRIP, Fault.DARK)[dark]
    else:
        dark = high < max(settings.min_level, min(_DIM, _FADED * usual))
        faults[dark] = Fault.DARK
        for edge, beside in zip(edges, (cells[:, 0], cells[:, -1]), strict=True):
            if edge.outermost is not None and edge.backdrop is not None and edge.outermost > _BLACK / 2:
                # The strip has gone if its place looks like the background, and the background is lit as before.
                lit = np.abs(beside - edge.outermost) < 0.3 * edge.outermost
                gone = low > max(0.85 * edge.backdrop, 1.15 * usual) if edge.bright else high < 1.3 * edge.backdrop
                faults[(gone | (dark & (high < 2 * edge.backdrop + _BLACK) & (not edge.bright))) & lit] = Fault.NO_STRIP
    faults[low >= _CLIPPED] = Fault.SATURATED
    return faults


def part_width(cells: np.ndarray, expected: np.ndarray, backdrop: float, settings: TrackSettings) -> np.ndarray:
    """Faults that hide a wide part of the strip, given its cells and what they should read."""
    least = settings.blocked_px / CELL_COLS
    faults = np.zeros(len(cells), np.uint8)
    if cells.min() < _DIM:
        unlit = cells < np.maximum(np.minimum(_FADED * expected, _DIM), 0.4 * settings.min_level)
        faults[unlit.sum(axis=1) >= least] = Fault.BLOCKED
        # A hole or a notch would show the background, so less width is needed if it is darker than that.
        faults[(unlit & (cells < 0.7 * backdrop)).sum(axis=1) >= least / 2] = Fault.BLOCKED
    if cells.max() >= _CLIPPED:
        faults[(cells >= _CLIPPED).sum(axis=1) >= least] = Fault.SATURATED
    return faults


def grain(pixels: np.ndarray, rows: np.ndarray, first: int, last: int) -> np.ndarray:
    """The mean step between pixels two columns apart, as a share of their level, in each of these rows."""
    stride = max((last - first) // 128, 1)
    one, other = (pixels[rows, first + k : last - 2 + k : stride].astype(np.float32) for k in (0, 2))
    steps: np.ndarray = np.abs(one - other).sum(axis=1) / (one.sum(axis=1) + 1)
    return steps


def is_blank(cells: np.ndarray, grains: np.ndarray) -> np.ndarray:
    """Rows so bright and smooth that, before any strip has been seen, they are taken for a bright background."""
    blank: np.ndarray = (cells.min(axis=1) > 0.55) & (cells.max(axis=1) > 0.84) & (median(grains) < 0.015)
    return blank


def is_blurred(cells: np.ndarray, grains: np.ndarray, edges: tuple[Edge, Edge], usual: float | None) -> np.ndarray:
    """Rows whose texture has vanished, or has faded together with the edges. ``grains`` are shares of the usual."""
    blurred = grains < 0.25
    beside = [cells[:, end] for edge, end in zip(edges, (0, -1), strict=True) if edge.outermost is not None]
    if beside and usual:
        middle = cells[:, cells.shape[1] // 2]
        edgeless = np.abs(np.array(beside) - middle).max(axis=0) < 0.15 * middle
        blurred |= edgeless & (grains * middle < 0.6 * usual)
    return blurred


def settle(faults: np.ndarray) -> np.ndarray:
    """Drop faults too short to be one, and widen the rest over the rows in which they may have begun or ended."""
    settled = np.zeros_like(faults)
    for start, stop in runs(faults > 0):
        if stop - start >= _MIN_CELL_ROWS or start == 0 or stop == len(faults):
            settled[max(start - 1, 0) : stop + 1] = np.bincount(faults[start:stop]).argmax()
    return settled
