"""Rows in which the picture does not allow inspection. Arrays of faults have one value for each row of cells."""

from enum import IntEnum

import numpy as np
from msgspec import Struct

from stripscan.stages.messages import Band, Gap, GapCause
from stripscan.stages.track.edges import Edge
from stripscan.stages.track.kernels import CELL_COLS, CELL_ROWS, grain
from stripscan.stages.track.messages import MIN_WIDTH_PX
from stripscan.stages.track.samples import Samples
from stripscan.stages.track.series import column_medians, median, runs
from stripscan.stages.track.settings import TrackSettings

_BLACK = 0.02  # darker than any lit background
_DIM = 0.16  # below this, a fall to _FADED of the expected level is a fault
_FADED = 0.36
_FIRST_LIGHT = 1.25  # times min_level: with no strip seen yet, this much is needed to tell it from background
_CROP_LIGHT = 0.8
_CLIPPED = 0.985  # a mean this high has most of its pixels at white
_STEADY_BANDS = 2  # of the same grain, before its loss counts
_LEAST_GRAIN = 0.01  # compression alone can remove a finer one
_MIN_CELL_ROWS = 3  # anything shorter is a line across the strip, and so a defect


class Fault(IntEnum):
    NO_STRIP = 1
    DARK = 2
    BLOCKED = 3
    BLURRED = 4
    SATURATED = 5
    NARROW = 6


_CAUSES: dict[Fault, tuple[GapCause, str]] = {
    Fault.NO_STRIP: ("no_strip", "only background is in view"),
    Fault.DARK: ("lighting", "the picture is too dark; check the lamp, the lens and the exposure"),
    Fault.BLOCKED: ("lighting", "part of the width is unlit; check the lamp and the lens, or start a new coil"),
    Fault.BLURRED: ("lighting", "the strip's texture has vanished; check the lens, or start a new coil"),
    Fault.NARROW: ("lighting", "less than recipe.min_strip_px of strip is in view; check the lamp and the lens"),
    Fault.SATURATED: ("saturated", "the picture is saturated; lower the exposure"),
}


class Usual(Struct):
    """How this coil's strip has looked so far."""

    level: float = 0.0  # 0 until strip has been seen
    grain: float = 0.0
    steady_bands: int = 0

    def note_level(self, level: float) -> None:
        # It rises at once and hardly falls, so that a lamp that fades slowly is still caught.
        self.level = max(level, 0.9999 * self.level)

    def note_grain(self, grain: float) -> None:
        steady = abs(grain - self.grain) < 0.3 * self.grain
        self.steady_bands = self.steady_bands + 1 if steady else 0
        self.grain += (grain - self.grain) * (0.02 if steady else 1)


def whole_width(
    samples: Samples, strip: slice, edges: tuple[Edge, Edge], usual: Usual, settings: TrackSettings
) -> np.ndarray:
    """Faults that leave nothing of the strip, whose cells are ``strip``."""
    cells = samples.cells
    faults = _by_level(cells, strip, edges, usual, _least_level(samples.width, usual, settings))
    if samples.width >= MIN_WIDTH_PX:
        columns = strip.start * CELL_COLS, min(strip.stop * CELL_COLS, samples.width)
        grains = grain(samples.pixels, samples.rows[::2].copy(), *columns)
        if not usual.level and settings.background in ("auto", "bright"):
            # Before any strip has been seen, rows this bright and smooth are taken for a bright background.
            blank = (cells.min(axis=1) > 0.55) & (cells.max(axis=1) > 0.84) & (median(grains) < 0.015)
            faults[(faults == 0) & blank] = Fault.NO_STRIP
        if usual.steady_bands >= _STEADY_BANDS and usual.grain >= _LEAST_GRAIN:
            faults[(faults == 0) & _is_blurred(cells, strip, grains / usual.grain, edges, usual.level)] = Fault.BLURRED
        if not faults.any():
            usual.note_grain(median(grains))
    return _settle(faults)


def _least_level(width: int, usual: Usual, settings: TrackSettings) -> float:
    if width < MIN_WIDTH_PX:  # a dark patch may fill a crop
        return _CROP_LIGHT * settings.min_level
    if not usual.level:
        return _FIRST_LIGHT * settings.min_level
    return max(settings.min_level, min(_DIM, _FADED * usual.level))


def _by_level(cells: np.ndarray, strip: slice, edges: tuple[Edge, Edge], usual: Usual, least: float) -> np.ndarray:
    faults = np.zeros(len(cells), np.uint8)
    ordered = np.sort(cells[:, strip], axis=1)
    count = ordered.shape[1]
    low, high = ordered[:, count // 50], ordered[:, count - 1 - count // 50]
    dark = high < least
    if not usual.level:
        # Dim strip shows as a plateau above a still darker background.
        empty = (high > _BLACK) & (ordered[:, count // 2] < 3 * low)
        faults[dark] = np.where(empty, Fault.NO_STRIP, Fault.DARK)[dark]
    else:
        faults[dark] = Fault.DARK
        for edge, beside in zip(edges, (cells[:, 0], cells[:, -1]), strict=True):
            if edge.outermost is None or edge.backdrop is None or edge.outermost < _BLACK / 2:
                continue
            # The strip has gone if its place looks like the background, and the background is lit as before.
            if edge.bright:
                gone = low > max(0.85 * edge.backdrop, 1.15 * usual.level)
            else:
                gone = high < np.where(dark, 2 * edge.backdrop + _BLACK, 1.3 * edge.backdrop)
            if gone.any():
                faults[gone & (np.abs(beside - edge.outermost) < 0.3 * edge.outermost)] = Fault.NO_STRIP
    faults[low >= _CLIPPED] = Fault.SATURATED
    return faults


def _is_blurred(
    cells: np.ndarray, strip: slice, grains: np.ndarray, edges: tuple[Edge, Edge], level: float
) -> np.ndarray:
    """Rows whose texture has vanished, or has faded together with the edges. ``grains`` are shares of the usual."""
    middle = column_medians(cells[:, strip][:, :: max((strip.stop - strip.start) // 16, 1)].T)
    grains = np.where(middle < 0.9, grains, 1)  # saturation is another fault
    faded = grains * middle < 0.6 * level
    beside = [cells[:, end] for edge, end in zip(edges, (0, -1), strict=True) if edge.outermost is not None]
    blurred: np.ndarray = grains < 0.25
    if beside and faded.any():
        blurred |= faded & (np.abs(np.array(beside) - middle).max(axis=0) < 0.15 * middle)
    return blurred


def may_be_hidden(cells: np.ndarray) -> bool:
    """Whether `part_width` could find anything in these cells."""
    return bool(cells.min() < _DIM or cells.max() >= _CLIPPED)


def part_width(cells: np.ndarray, expected: np.ndarray, backdrop: float, settings: TrackSettings) -> np.ndarray:
    """Faults that hide a wide part of the strip, given its cells and what they should read."""
    least = settings.blocked_px / CELL_COLS
    faults = np.zeros(len(cells), np.uint8)
    unlit = cells < np.maximum(np.minimum(_FADED * expected, _DIM), 0.4 * settings.min_level)
    faults[unlit.sum(axis=1) >= least] = Fault.BLOCKED
    # A hole or a notch would show the background, so less width is needed if it is darker than that.
    faults[(unlit & (cells < 0.7 * backdrop)).sum(axis=1) >= least / 2] = Fault.BLOCKED
    faults[(cells >= _CLIPPED).sum(axis=1) >= least] = Fault.SATURATED
    return _settle(faults)


def _settle(faults: np.ndarray) -> np.ndarray:
    """Drop faults too short to be one, and widen the rest over the rows in which they may have begun or ended."""
    settled = np.zeros_like(faults)
    for start, stop in runs(faults > 0) if faults.any() else ():
        if stop - start >= _MIN_CELL_ROWS or start == 0 or stop == len(faults):
            settled[max(start - 1, 0) : stop + 1] = np.bincount(faults[start:stop]).argmax()
    return settled


def as_gaps(faults: np.ndarray, band: Band) -> list[Gap]:
    """The gaps for the faults of a band's own rows."""
    gaps = []
    for fault, (cause, detail) in _CAUSES.items() if faults.any() else ():
        for start, stop in runs(faults == fault):
            first, last = start * CELL_ROWS, min(stop * CELL_ROWS, band.rows)
            gaps.append(
                Gap(row0=band.row0 + first, rows=last - first, arrived_ns=band.arrived_ns, cause=cause, detail=detail)
            )
    return sorted(gaps, key=lambda gap: gap.row0)
