"""Follow the strip from band to band: its edges, its clean level, and the rows that cannot be inspected."""

from itertools import pairwise

import numpy as np
from msgspec import Struct, field

from stripscan.pipeline.errors import UserError
from stripscan.stages.messages import Band, Gap, Piece
from stripscan.stages.track import edges, faults, profile
from stripscan.stages.track.edges import Edge
from stripscan.stages.track.faults import CAUSES, Fault
from stripscan.stages.track.kernels import (
    CELL_COLS,
    CELL_ROWS,
    SAMPLE_ROWS,
    cell_means,
    follow_gain,
    running_median,
    without_lines,
)
from stripscan.stages.track.messages import MIN_WIDTH_PX, Surface, Tracked
from stripscan.stages.track.series import column_medians, median, runs
from stripscan.stages.track.settings import Calibration, TrackSettings

_GAIN_TOLERANCE = 0.06
_GAIN_LEAST_SHARE = 0.12
_GAIN_REACH = 4  # rows of cells; a line across the strip that is thinner than this is not a change of light
_SURFACE_STEP = 0.08  # a sudden change of gain after which the profile may be another
_WELD_STEP = 0.15  # and one that is reported
_WELD_REACH = 16  # rows on each side
_ARRIVAL_STEP = 0.6
_REVIEW_BANDS = 16  # between checks that no patch has crept into the profile
_STEADY_BANDS = 2


class State(Struct):
    """All that the tracker remembers."""

    next_row: int = 0
    sides: tuple[Edge, Edge] = field(default_factory=lambda: (Edge(), Edge()))
    profile: np.ndarray | None = None  # None until strip has been seen
    gain: float = 0.0  # a logarithm, like the profile
    usual_level: float | None = None
    usual_grain: float = 0.0
    steady_bands: int = 0  # for which the grain has been the usual one
    bands: int = 0
    weld_row: int | None = None  # of the last weld
    absent: bool = False  # the strip has left, and may come back elsewhere


class _Samples:
    """A band's sampled rows and its cells, on a grid that starts at the band's own first row."""

    def __init__(self, band: Band) -> None:
        self.pixels = np.ascontiguousarray(band.pixels)
        self.white = band.white
        self.row0 = band.row0 - band.above  # of the pixels, in the coil
        before, after = -(-band.above // CELL_ROWS), -(-(band.rows + band.below) // CELL_ROWS)
        self.top = band.above - before * CELL_ROWS  # the grid's first row, in the pixels
        places = self.top + SAMPLE_ROWS // 2 + SAMPLE_ROWS * np.arange(2 * (before + after))
        self.rows = np.minimum(np.maximum(places, 0), len(self.pixels) - 1)
        self.cells = cell_means(self.pixels, self.rows, 1 / band.white)
        self.own = slice(before, before - (-band.rows // CELL_ROWS))

    def own_part(self, usable: np.ndarray) -> slice:
        """Which of these rows of cells are the band's own."""
        return slice(*usable.searchsorted((self.own.start, self.own.stop)).tolist())


class Tracker:
    """Takes the bands of a coil in order."""

    def __init__(self, settings: TrackSettings, calibration: Calibration) -> None:
        self.state = State()
        self._settings = settings
        self._flat = np.array(calibration.flat, np.float32)
        self._flat_cells = np.ones(1, np.float32)
        if calibration.flat:
            starts = np.arange(0, len(self._flat), CELL_COLS)
            sizes = np.diff(starts, append=len(self._flat))
            self._flat_cells = (np.add.reduceat(self._flat, starts) / sizes).astype(np.float32)

    def track(self, band: Band) -> Tracked:
        width = band.pixels.shape[1]
        if len(self._flat) not in (0, width):
            raise UserError(
                f"the calibration is for a picture {len(self._flat)} px wide, and this one is {width}; "
                "run `stripscan calibrate` on this camera, or leave the calibration out"
            )
        if band.row0 == 0:
            self.state = State()
        elif band.row0 != self.state.next_row:
            self._lose_edges()
        self.state.next_row = band.row0 + band.rows

        samples = _Samples(band)
        found = self._whole_width_faults(samples)
        surface, welds = self._survey(samples, found) or (None, [])
        if found[samples.own.stop - 1]:
            self._lose_edges()
            self.state.absent |= bool(found[samples.own.stop - 1] == Fault.NO_STRIP)
        tracked = Tracked(row0=band.row0, rows=band.rows, arrived_ns=band.arrived_ns, band=band, surface=surface)
        tracked.welds = welds
        if found.any():
            tracked.gaps = _gaps(found[samples.own], band)
        if surface is not None:
            middle = band.above + band.rows // 2
            left, right = float(surface.left[middle]), float(surface.right[middle])
            tracked.edges = (left if left >= 0.5 else None, right if right <= width - 0.5 else None)
        return tracked

    def _seeks_edges(self, width: int) -> bool:
        background = self._settings.background
        return background != "none" and width >= (MIN_WIDTH_PX if background == "auto" else 4 * CELL_COLS)

    def _lose_edges(self) -> None:
        for side in self.state.sides:
            side.lost = True

    def _strip_cells(self, width: int) -> slice:
        """The cells that lie wholly on the strip, with room for the edges to move."""
        left, right = (side.depth + 1.5 * CELL_COLS if side.depth >= 0.5 else 0 for side in self.state.sides)
        first, last = round(left / CELL_COLS), round((width - right) / CELL_COLS)
        middle = min(max((first + last) // 2, 0), (width - 1) // CELL_COLS)
        return slice(first, last) if first < last else slice(middle, middle + 1)

    def _whole_width_faults(self, samples: _Samples) -> np.ndarray:
        state, width = self.state, samples.pixels.shape[1]
        strip = self._strip_cells(width)
        found = faults.whole_width(samples.cells, strip, state.sides, state.usual_level, self._settings)
        if width >= MIN_WIDTH_PX:
            first, last = strip.start * CELL_COLS, min(strip.stop * CELL_COLS, width)
            grains = faults.grain(samples.pixels, samples.rows[::2], first, last)
            if state.profile is None and self._settings.background in ("auto", "bright"):
                found[(found == 0) & faults.is_blank(samples.cells, grains)] = Fault.NO_STRIP
            if state.steady_bands >= _STEADY_BANDS:
                blurred = faults.is_blurred(samples.cells, grains / state.usual_grain, state.sides, state.usual_level)
                found[(found == 0) & blurred] = Fault.BLURRED
            if not found.any() and state.profile is not None:
                grain = median(grains)
                steady = abs(grain - state.usual_grain) < 0.3 * state.usual_grain
                state.steady_bands = state.steady_bands + 1 if steady else 0
                state.usual_grain += (grain - state.usual_grain) * (0.02 if steady else 1)
        return faults.settle(found) if found.any() else found

    def _survey(self, samples: _Samples, found: np.ndarray) -> tuple[Surface, list[Piece]] | None:
        """Advance the state over the usable rows. Faults of a part of the width are added to ``found``."""
        state, width = self.state, samples.pixels.shape[1]
        if found[samples.own].all():
            return None
        usable = np.flatnonzero(found == 0)
        logs = np.log(np.maximum(samples.cells, 0.004) / self._flat_cells)
        if state.profile is None or state.absent:
            self._acquire(samples, logs, usable)
        assert state.profile is not None
        strip = self._strip_cells(width)
        ratios = np.sort(logs[usable, strip] - state.profile[strip], axis=1)
        gains = follow_gain(ratios, state.gain, _GAIN_TOLERANCE, _GAIN_LEAST_SHARE)

        # Where a few cells still read as before, it is the rest that changed, however many they are.
        unchanged = (np.abs(ratios - state.gain) < _GAIN_TOLERANCE).sum(axis=1) >= 3
        light = np.exp(np.where(unchanged, np.maximum(gains, state.gain), gains))
        expected = light[:, None] * (np.exp(state.profile) * self._flat_cells)[strip]
        backdrop = max(side.backdrop or 0 for side in state.sides)
        hidden = faults.part_width(samples.cells[usable, strip], expected, backdrop, self._settings)
        if hidden.any():
            partial = np.zeros_like(found)
            partial[usable] = hidden
            np.copyto(found, faults.settle(partial), where=found == 0)
            if found[samples.own].all():
                return None
            usable, gains = usable[found[usable] == 0], gains[found[usable] == 0]

        own = samples.own_part(usable)
        gains = running_median(gains, _GAIN_REACH)
        lines = self._follow_edges(samples, usable, gains)
        steps = _steps(gains)
        levels = _on_steel(logs[usable] - gains[:, None], state.profile, lines[2::3, ::2], width)
        profiles, profile_of = self._follow_profile(levels, steps, own, strip, width)
        state.profile, state.gain = profiles[profile_of[own.stop - 1]], float(gains[own.stop - 1])
        level = median(samples.cells[usable[own.stop - 1], strip])
        if not backdrop and (state.usual_level or 1) < edges.DARK_LEVEL:
            # Something wide and much brighter has come into a dim picture: that was background, and this is strip.
            state.absent = int((ratios[-1] - state.gain > _ARRIVAL_STEP).sum()) * CELL_COLS >= MIN_WIDTH_PX
        # It rises at once and hardly falls, so that a lamp that fades slowly is still caught.
        state.usual_level = max(level, 0.9999 * (state.usual_level or 0))
        surface = self._surface(samples, usable, found, gains, profiles, profile_of, lines)
        return surface, self._welds(samples, usable, steps, surface) if width >= MIN_WIDTH_PX else []

    def _welds(self, samples: _Samples, usable: np.ndarray, steps: dict[int, float], surface: Surface) -> list[Piece]:
        """Report each new weld, and take the rows of every weld out of the surface.

        As a piece of its own it joins nothing, where otherwise it would make one defect of all that it crosses.
        """
        state, welds = self.state, []
        for index, step in steps.items():
            row = samples.row0 + samples.top + int(usable[index]) * CELL_ROWS
            known = state.weld_row is not None and row <= state.weld_row + _WELD_REACH
            unbroken = usable[min(index + 1, len(usable) - 1)] - usable[max(index - 2, 0)] <= 3
            if abs(step) < _WELD_STEP or not unbroken:
                continue
            at = min(max(row - samples.row0, 0), len(surface.gain) - 1)
            first, last = max(at - _WELD_REACH, 0), min(at + _WELD_REACH, len(surface.gain))
            if not known and usable[index] < samples.own.stop + _WELD_REACH // CELL_ROWS:
                state.weld_row = row
                rows, cols = (
                    (samples.row0 + first, samples.row0 + last),
                    (int(surface.left[at]), int(surface.right[at])),
                )
                area = (last - first) * (cols[1] - cols[0])
                contrast = float(np.expm1(step))
                welds.append(Piece(rows=rows, cols=cols, area_px=area, contrast=contrast, score=abs(step) / _WELD_STEP))
            surface.last[first:last] = 0
        return welds

    def _acquire(self, samples: _Samples, logs: np.ndarray, usable: np.ndarray) -> None:
        state, width = self.state, samples.pixels.shape[1]
        if self._seeks_edges(width):
            rows = samples.pixels[samples.rows[2 * usable]] * np.float32(1 / samples.white)
            state.sides = edges.find_edges(rows, self._settings.background)
        strip = self._strip_cells(width)
        levels = logs[usable, strip]
        gains = running_median(column_medians(levels.T), _GAIN_REACH)
        end = next(iter(_steps(gains)), len(gains))
        seen = column_medians((levels - gains[:, None])[:end])
        state.profile = profile.extend(profile.without_patches(seen), strip.start, logs.shape[1])
        state.gain, state.absent = float(gains[0]), False

    def _follow_edges(self, samples: _Samples, usable: np.ndarray, gains: np.ndarray) -> np.ndarray:
        """For each sampled row: the three depths of `edges.follow` for the left edge, then for the right."""
        state, width = self.state, samples.pixels.shape[1]
        assert state.profile is not None
        rows = samples.rows.reshape(-1, 2)[usable].ravel()
        lines = np.zeros((6, len(rows)), np.float32)
        if self._seeks_edges(width):
            own = samples.own_part(usable)
            levels, light = np.exp(state.profile) * self._flat_cells, np.exp(gains).repeat(2)
            for right, side in enumerate(state.sides):
                cell = min(int(side.depth) // CELL_COLS, len(levels) - 1)
                beside = light * levels[-1 - cell if right else cell]
                lines[3 * right : 3 * right + 3] = edges.follow(
                    side, samples.pixels, samples.white, rows, beside, slice(2 * own.start, 2 * own.stop), bool(right)
                )
        return lines

    def _follow_profile(
        self, levels: np.ndarray, steps: dict[int, float], own: slice, before: slice, width: int
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """The profile of each stretch between welds, and which one each row of cells has."""
        state, strip = self.state, self._strip_cells(width)
        assert state.profile is not None
        state.bands += 1
        widened = strip.start < before.start - 2 or strip.stop > before.stop + 2
        bounds = [0, *(row for row in steps if row >= own.start), len(levels)]
        profiles, current = [], state.profile[strip]
        profile_of = np.empty(len(levels), np.int32)
        for index, (start, stop) in enumerate(pairwise(bounds)):
            if stop > own.start:
                seen = column_medians(levels[max(start, own.start) : stop, strip])
                if widened or width < MIN_WIDTH_PX or (index and np.mean(np.abs(seen - current) > 0.04) > 0.3):
                    current = profile.without_patches(seen)
                else:
                    current = profile.adapt(current, without_lines(seen))
                    if state.bands % _REVIEW_BANDS == 0:
                        current = profile.without_patches(current)
            profiles.append(profile.extend(current, strip.start, levels.shape[1]))
            profile_of[start:stop] = index
        return profiles, profile_of

    def _surface(
        self,
        samples: _Samples,
        usable: np.ndarray,
        found: np.ndarray,
        gains: np.ndarray,
        profiles: list[np.ndarray],
        profile_of: np.ndarray,
        lines: np.ndarray,
    ) -> Surface:
        """Spread what is known of cells and sampled rows over every row and column."""
        height, width = samples.pixels.shape
        rows = np.arange(height)
        cell_rows = (rows - samples.top) // CELL_ROWS
        blurred = np.convolve(np.concatenate([gains[:1], gains, gains[-1:]]), (1 / 3, 1 / 3, 1 / 3), "valid")
        gain = np.exp(np.interp(rows, samples.top + (usable + 0.5) * CELL_ROWS, blurred)) * samples.white
        sampled = samples.rows.reshape(-1, 2)[usable].ravel()
        left, first, right, last = (np.interp(rows, sampled, line) for line in lines[[0, 1, 3, 4]])
        first, last = np.ceil(first).astype(np.int32), width - np.ceil(last).astype(np.int32)
        last[found[cell_rows] > 0] = 0
        across = np.stack([profile.per_column(cells, width) for cells in profiles])
        if len(self._flat):
            across *= self._flat
        nearest = np.minimum(usable.searchsorted(cell_rows), len(usable) - 1)
        sides = (left.astype(np.float32), (width - right).astype(np.float32))
        rims = self.state.sides[0].rim_px, self.state.sides[1].rim_px
        return Surface(across, profile_of[nearest], gain.astype(np.float32), first, last, *sides, rims)


def _steps(gains: np.ndarray) -> dict[int, float]:
    """The rows of cells at which the whole width changes its brightness at once, and by how much."""
    if np.ptp(gains) < _SURFACE_STEP:
        return {}
    padded = np.pad(gains, 4, mode="edge")
    near, far = padded[5:-3] - padded[2:-6], padded[7:-1] - padded[:-8]
    steps = {}
    for start, stop in runs(np.abs(near) > np.maximum(_SURFACE_STEP, 0.6 * np.abs(far))):
        row = start + int(np.abs(padded[4:] - padded[3:-1])[start:stop].argmax())
        steps[row] = float(near[row])
    return {row: step for row, step in steps.items() if row > 0}


def _on_steel(levels: np.ndarray, known: np.ndarray, depths: np.ndarray, width: int) -> np.ndarray:
    """Fill the cells in a notch from the ``known`` profile, given each row's depth of steel on both sides."""
    if np.ptp(depths, axis=1).max() <= CELL_COLS:
        return levels
    last = levels.shape[1] - 1
    left, right = np.where(depths > 0, depths + 1.5 * CELL_COLS, 0)[:, :, None]
    nearest = np.clip(np.arange(last + 1), left / CELL_COLS + 0.5, (width - right) / CELL_COLS - 0.5)
    filled: np.ndarray = known + np.take_along_axis(levels - known, np.clip(nearest, 0, last).astype(np.intp), axis=1)
    return filled


def _gaps(found: np.ndarray, band: Band) -> list[Gap]:
    gaps = []
    for fault, (cause, detail) in CAUSES.items():
        for start, stop in runs(found == fault):
            first, last = start * CELL_ROWS, min(stop * CELL_ROWS, band.rows)
            gaps.append(
                Gap(row0=band.row0 + first, rows=last - first, arrived_ns=band.arrived_ns, cause=cause, detail=detail)
            )
    return sorted(gaps, key=lambda gap: gap.row0)
