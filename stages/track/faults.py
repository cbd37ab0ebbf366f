"""Rows in which the picture does not allow inspection. Arrays of faults have one value for each row of cells."""

from enum import IntEnum

import numpy as np
from msgspec import Struct
from numba import float64, int64
from numba.core.types import UniTuple

from stripscan.stages.jit import array, kernel
from stripscan.stages.messages import Band, Gap, GapCause
from stripscan.stages.series import column_medians, count_below, median, ranked, running_median, runs
from stripscan.stages.track.edges import Edge, find_edges
from stripscan.stages.track.fades import fades, rises_throughout
from stripscan.stages.track.kernels import CELL_COLS, CELL_ROWS, grain
from stripscan.stages.track.messages import MIN_WIDTH_PX
from stripscan.stages.track.samples import Samples
from stripscan.stages.track.settings import TrackSettings

# For each edge: the background's level at the picture's side (-1 if unseen) and beside the edge, and 1 if it is bright.
Sides = tuple[tuple[float, float, float], ...]
_SIDES, _CELLS = UniTuple(UniTuple(float64, 3), 2), array("float32", 2)

_BLACK = 0.02  # darker than any lit background
_DIM = 0.16  # below this, a fall to _FADED of the expected level is a fault
_FADED = 0.36
_HIDDEN = 0.7  # of the background's level
_FIRST_LIGHT = 1.25  # times min_level: with no strip seen yet, this much is needed to tell it from background
_CROP_LIGHT = 0.8
_CLIPPED = 0.985  # a mean this high has most of its pixels at white
_STEADY_BANDS = 2  # of the same grain, before its loss counts
_LEAST_GRAIN = 0.01  # compression alone can remove a finer one
_BLANK_LEVELS = {"auto": 0.84, "bright": 0.65}  # of white: above this, a smooth and empty picture is background
_BLANK_GRAIN = 0.015
_MIN_CELL_ROWS = 3  # anything shorter is a line across the strip, and so a defect


class Fault(IntEnum):
    NO_STRIP = 1
    DARK = 2
    BLOCKED = 3
    BLURRED = 4
    SATURATED = 5
    NARROW = 6


_CAUSES: dict[Fault, tuple[GapCause, str]] = {
    Fault.NO_STRIP: (
        "no_strip",
        "only background is in view, or strip too like it (track.min_level, track.background)",
    ),
    Fault.DARK: ("lighting", "the picture is too dark; check the lamp, the lens, the exposure and source.bits"),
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
    sides = tuple((-1.0 if e.outermost is None else e.outermost, e.backdrop or 0.0, float(e.bright)) for e in edges)
    faults = _by_level(cells, strip.start, strip.stop, sides, usual.level, _least_level(samples.width, usual, settings))
    if samples.width >= MIN_WIDTH_PX:
        columns = strip.start * CELL_COLS, min(strip.stop * CELL_COLS, samples.width)
        grains = grain(samples.pixels, samples.rows[::2].copy(), *columns)
        if not usual.level and settings.background in _BLANK_LEVELS:
            faults[(faults == 0) & _blank(samples, _BLANK_LEVELS[settings.background])] = Fault.NO_STRIP
        if usual.steady_bands >= _STEADY_BANDS and usual.grain >= _LEAST_GRAIN:
            _mark_blurred(faults, cells, strip.start, strip.stop, sides, grains, usual.grain, usual.level)
        if not np.count_nonzero(faults):
            usual.note_grain(median(grains))
    return _settle(faults, cells[:, strip])


def _blank(samples: Samples, level: float) -> np.ndarray:
    """The rows of cells so bright and smooth that, with no strip seen yet and no edge in them, they are background."""
    cells = samples.cells
    blank: np.ndarray = (cells.max(axis=1) > level) & (cells.min(axis=1) > 0.655 * level)
    if blank.any():
        pixels = samples.scaled(np.arange(len(cells)))
        steps = (pixels[:, 2:] - pixels[:, :-2]) / (pixels.mean(axis=1, keepdims=True) + 0.004)
        steps -= column_medians(steps)  # the sensor's own columns give even a blank picture a grain
        blank &= running_median(np.abs(steps).mean(axis=1), 2) < _BLANK_GRAIN
    if blank.any():
        found = find_edges(samples.scaled(blank.nonzero()[0][-5:]), "bright")  # the strip may only just have come
        for edge, inwards in zip(found, (cells, cells[:, ::-1]), strict=True):
            if edge.backdrop:
                blank &= inwards[:, min(int(edge.depth) // CELL_COLS + 2, cells.shape[1] - 1)] > 0.9 * edge.backdrop
    return blank


def _least_level(width: int, usual: Usual, settings: TrackSettings) -> float:
    if width < MIN_WIDTH_PX:  # a dark patch may fill a crop
        return _CROP_LIGHT * settings.min_level
    if not usual.level:
        return _FIRST_LIGHT * settings.min_level
    return max(settings.min_level, min(_DIM, _FADED * usual.level))


@kernel((_CELLS, int64, int64, _SIDES, float64, float64))
def _by_level(cells: np.ndarray, first: int, last: int, sides: Sides, usual: float, least: float) -> np.ndarray:
    """The faults that show in the levels of the cells [first, last). One cell in fifty may disagree."""
    faults, count = np.zeros(len(cells), np.uint8), last - first
    spare = count // 50
    for i in range(len(cells)):
        row = cells[i, first:last]
        dark = count_below(row, np.float32(least)) >= count - spare
        if dark:
            # Dim strip shows as a plateau above a still darker background.
            empty = not usual and ranked(row, count - 1 - spare) > _BLACK and median(row) < 3 * ranked(row, spare)
            faults[i] = Fault.NO_STRIP.value if empty else Fault.DARK.value
        for side in range(2):
            outermost, backdrop, bright = sides[side]
            # The strip has gone if its place looks like the background, and the background is lit as before.
            if usual and outermost >= _BLACK / 2 and abs(cells[i, -side] - outermost) < 0.3 * outermost:
                if bright:
                    gone = count_below(row, np.float32(max(0.85 * backdrop, 1.15 * usual))) <= spare
                else:
                    limit = 2 * backdrop + _BLACK if dark else 1.3 * backdrop
                    gone = count_below(row, np.float32(limit)) >= count - spare
                if gone:
                    faults[i] = Fault.NO_STRIP.value
        if count_below(row, np.float32(_CLIPPED)) <= spare:
            faults[i] = Fault.SATURATED.value
    return faults


@kernel((array("uint8", 1, writable=True), _CELLS, int64, int64, _SIDES, array("float32", 1), float64, float64))
def _mark_blurred(
    faults: np.ndarray,
    cells: np.ndarray,
    first: int,
    last: int,
    sides: Sides,
    grains: np.ndarray,
    usual_grain: float,
    usual_level: float,
) -> None:
    """Mark the rows whose texture has vanished, or has faded together with the edges."""
    middles = column_medians(cells[:, first : last : max((last - first) // 16, 1)].T)
    for i in range(len(cells)):
        middle = middles[i]
        share = grains[i] / usual_grain if middle < 0.9 else 1.0  # saturation is another fault
        step = -1.0
        for side in range(2):
            if sides[side][0] >= 0:
                step = max(step, abs(cells[i, -side] - middle))
        if not faults[i] and (share < 0.25 or (share * middle < 0.6 * usual_level and 0 <= step < 0.15 * middle)):
            faults[i] = Fault.BLURRED.value


@kernel((_CELLS, int64, int64))
def may_be_hidden(cells: np.ndarray, first: int, last: int) -> bool:
    """Whether `part_width` could find anything in the cells [first, last)."""
    for i in range(len(cells)):
        row = cells[i, first:last]
        if count_below(row, np.float32(_DIM)) or count_below(row, np.float32(_CLIPPED)) < len(row):
            return True
    return False


def part_width(cells: np.ndarray, expected: np.ndarray, backdrop: float, settings: TrackSettings) -> np.ndarray:
    """Faults that hide a wide part of the strip, given its cells and what they should read."""
    faults = np.zeros(len(cells), np.uint8)
    unlit = cells < np.maximum(np.minimum(_FADED * expected, _DIM), 0.4 * settings.min_level)
    faults[_cover(unlit, settings.blocked_px)] = Fault.BLOCKED
    # A hole or a notch would show the background, so less width is needed if it is darker than that.
    faults[_cover(unlit & (cells < _HIDDEN * backdrop), settings.blocked_px / 2)] = Fault.BLOCKED
    faults[_cover(cells >= _CLIPPED, settings.blocked_px)] = Fault.SATURATED
    return _settle(faults, cells)


def mark_hidden_while_away(
    faults: np.ndarray, cells: np.ndarray, strip: slice, edges: tuple[Edge, Edge], settings: TrackSettings
) -> None:
    """The next strip may not fill the last one's cells, ``strip``, but only background can lie beside it."""
    known = [level for edge in edges for level in (edge.backdrop, edge.outermost) if level is not None]
    if not known:
        return
    hidden = np.zeros_like(faults)
    if min(known) >= _BLACK:
        unlit = cells < min(_HIDDEN * min(known), _DIM)
        one_side = unlit[:, 0] != unlit[:, -1]  # both go dark if the exposure is lowered
        hidden[one_side & _cover(unlit[:, strip], settings.blocked_px)] = Fault.BLOCKED
    if not any(edge.bright for edge in edges):
        hidden[_cover(cells[:, strip] >= _CLIPPED, settings.blocked_px)] = Fault.SATURATED
    np.copyto(faults, _settle(hidden, cells[:, strip]), where=faults == 0)


def _cover(marked: np.ndarray, width_px: float) -> np.ndarray:
    """The rows in which the marked cells add up to this width."""
    rows: np.ndarray = marked.sum(axis=1) >= width_px / CELL_COLS
    return rows


def _settle(faults: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Drop faults too short to be one, and widen the rest over the rows in which they may have begun or ended.

    A lamp takes time to go out or come on, and beside a gap the gain cannot be known while it does.
    """
    if not np.count_nonzero(faults):
        return faults
    settled = np.zeros_like(faults)
    for start, stop in runs(faults > 0):
        if stop - start >= _MIN_CELL_ROWS or start == 0 or stop == len(faults):
            settled[max(start - 1, 0) : stop + 1] = np.bincount(faults[start:stop]).argmax()
    for fade in fades(_log_levels(cells)):
        rows = settled[fade]
        rows[rows == 0] = rows.max()
    return settled


def mark_lamp_coming_on(faults: np.ndarray, cells: np.ndarray) -> None:
    """Carry the last band's gap on while the light still rises: a bright background, half lit, passes for strip."""
    logs = _log_levels(cells)
    for fade in [slice(0, len(logs))] if rises_throughout(logs) else fades(logs):
        if fade.start == 0 and fade.stop > 2 * _MIN_CELL_ROWS:
            rows = faults[fade]
            rows[rows == 0] = Fault.DARK


def _log_levels(cells: np.ndarray) -> np.ndarray:
    logs: np.ndarray = np.log(column_medians(cells.T) + 0.004)
    return logs


def as_gaps(faults: np.ndarray, band: Band) -> list[Gap]:
    """The gaps for the faults of a band's own rows."""
    gaps = []
    for fault, (cause, detail) in _CAUSES.items() if np.count_nonzero(faults) else ():
        for start, stop in runs(faults == fault):
            first, last = start * CELL_ROWS, min(stop * CELL_ROWS, band.rows)
            gaps.append(
                Gap(row0=band.row0 + first, rows=last - first, arrived_ns=band.arrived_ns, cause=cause, detail=detail)
            )
    return sorted(gaps, key=lambda gap: gap.row0)
