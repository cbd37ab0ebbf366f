"""Follow the strip from band to band: its edges, its clean level, and the rows that cannot be inspected.

The clean level is a profile across the strip times a gain for each row. Both are held as logarithms.
"""

from itertools import pairwise

import numpy as np
from msgspec import Struct, field

from stripscan.pipeline.errors import UserError
from stripscan.stages.messages import Band, Piece
from stripscan.stages.series import column_medians, median, running_median
from stripscan.stages.track import edges, faults, kernels, profile, spreading
from stripscan.stages.track.edges import Edge
from stripscan.stages.track.faults import Fault, Usual
from stripscan.stages.track.head import HEAD_BANDS, Head
from stripscan.stages.track.kernels import CELL_COLS
from stripscan.stages.track.messages import MIN_WIDTH_PX, Surface, Tracked
from stripscan.stages.track.samples import Samples
from stripscan.stages.track.settings import Calibration, TrackSettings
from stripscan.stages.track.welds import gain_steps, take_welds

_GAIN_REACH = 4  # rows of cells; a line across the strip that is thinner than this is not a change of light
_ARRIVAL_STEP = 0.6
_STEADY_BANDS, _STEADY_ERROR = 2, 0.02  # after which a narrow picture is a strip, and not one crop after another
_REVIEW_BANDS = 16  # between checks that no soft patch has crept into the profile


class State(Struct):
    """All that the tracker remembers."""

    layout: tuple[int, int] = (0, 0)  # the width and white that the rest was learnt with
    next_row: int = 0
    sides: tuple[Edge, Edge] = field(default_factory=lambda: (Edge(), Edge()))
    profile: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    gain: float = 0.0
    usual: Usual = field(default_factory=Usual)
    bands: int = 0
    misread: bool = False  # a side of the coil's first band was mostly hidden, so its profile is a guess
    steady_bands: int = 0  # of a narrow picture, in a row, whose profile was that of the one before
    weld_end_row: int = -1
    absent: bool = True  # the strip has yet to be found, or has left and may come back elsewhere
    head: Head = field(default_factory=Head)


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
        samples = Samples(band)
        width = samples.width
        if len(self._flat) not in (0, width):
            raise UserError(
                f"the calibration is for a picture {len(self._flat)} px wide, and this one is {width}; "
                "run `stripscan calibrate` on this camera, or leave the calibration out"
            )
        if band.row0 == 0 or (width, band.white) != self.state.layout:
            self.state = State(layout=(width, band.white))
        elif band.row0 != self.state.next_row:
            self._lose_edges()
        state = self.state
        state.next_row = band.row0 + band.rows

        strip = _strip_cells(state.sides, width)
        found = faults.whole_width(samples, strip, state.sides, state.usual, self._settings)
        if state.absent:
            faults.mark_hidden_while_away(found, samples.cells, strip, state.sides, self._settings)
        if state.absent and state.head.bands:
            faults.mark_lamp_coming_on(found, samples.cells)
        if np.count_nonzero(found) and (state.absent or Fault.NO_STRIP.value in found):
            state.head = Head(HEAD_BANDS)
        surface, welds = self._survey(samples, found) or (None, [])
        if fault := found[samples.own.stop - 1]:
            self._lose_edges()
            state.absent |= bool(fault == Fault.NO_STRIP)
        tracked = Tracked(row0=band.row0, rows=band.rows, arrived_ns=band.arrived_ns, band=band, surface=surface)
        tracked.welds, tracked.gaps = welds, faults.as_gaps(found[samples.own], band)
        if surface is not None:
            middle = band.above + band.rows // 2
            left, right = float(surface.left[middle]), float(surface.right[middle])
            tracked.edges = (left if left >= 0.5 else None, right if right <= width - 0.5 else None)
            if right - left < band.recipe.min_strip_px:  # a lens that was blocked from the start looks like an edge
                found[found == 0] = Fault.NARROW
                tracked.gaps = faults.as_gaps(found[samples.own], band)
        return tracked

    def _survey(self, samples: Samples, found: np.ndarray) -> tuple[Surface, list[Piece]] | None:
        """Advance the state over the usable rows. Faults of a part of the width are added to ``found``."""
        state, width = self.state, samples.width
        if _all(found[samples.own]):
            return None
        (usable,) = (found == 0).nonzero()
        cells = samples.cells.take(usable, axis=0)
        logs = np.log(np.maximum(cells, 0.004) / self._flat_cells)
        if state.absent or state.head.bands:
            self._find_strip(samples, logs, usable, found)
        strip = _strip_cells(state.sides, width)
        ratios, noise = kernels.ratios_to_profile(logs, state.profile, strip.start, strip.stop)
        ratios.sort()
        gains = kernels.follow_gain(ratios, state.gain, noise)
        if faults.may_be_hidden(cells, strip.start, strip.stop):
            found[usable] = self._hidden(cells, strip, ratios, gains)
            if _all(found[samples.own]):
                return None
            seen = found[usable] == 0
            usable, cells, logs, gains = usable[seen], cells[seen], logs[seen], gains[seen]

        own = slice(*usable.searchsorted((samples.own.start, samples.own.stop)).tolist())
        rows = samples.rows.reshape(-1, 2).take(usable, axis=0).ravel()
        gains, steps = _smoothed(gains)
        light = np.exp(gains).repeat(2)  # in each sampled row
        left, right = self._follow_edges(samples, rows, light, own)
        levels = profile.unlit_levels(logs, gains, state.profile, left[2], right[2], width)
        crop = width < MIN_WIDTH_PX and (bool(steps) or state.steady_bands < _STEADY_BANDS)
        profiles, profile_of = self._follow_profile(levels, steps, own, strip, width, crop)
        if crop:
            steady = not steps and np.abs(profiles[-1] - state.profile).max() < _STEADY_ERROR
            state.steady_bands = (state.steady_bands + 1) * int(steady)
        state.profile, state.gain = profiles[profile_of[own.stop - 1]], float(gains[own.stop - 1])
        if 0 < state.usual.level < edges.DARK_LEVEL and not self._backdrop():
            # If something wide and much brighter comes into a dim picture, that was background and this is strip.
            state.absent = int((ratios[-1] - state.gain > _ARRIVAL_STEP).sum()) * CELL_COLS >= MIN_WIDTH_PX
        state.usual.note_level(median(cells[own.stop - 1, strip]))

        surface = self._surface(samples, found, rows, (left, right), light, profiles, profile_of)
        surface.crop = crop
        welds = take_welds(samples, usable, steps, surface, state.weld_end_row) if width >= MIN_WIDTH_PX else []
        if welds:
            state.weld_end_row = welds[-1].rows[1]
        return surface, welds

    def _seeks_edges(self, width: int) -> bool:
        background = self._settings.background
        return background != "none" and width >= (MIN_WIDTH_PX if background == "auto" else 4 * CELL_COLS)

    def _lose_edges(self) -> None:
        for side in self.state.sides:
            side.lost = True

    def _backdrop(self) -> float:
        return max(side.backdrop or 0 for side in self.state.sides)

    def _find_strip(self, samples: Samples, logs: np.ndarray, usable: np.ndarray, found: np.ndarray) -> None:
        """Learn the strip from this band alone, if it was absent or if its head misled."""
        state, sides = self.state, self.state.sides
        if self._seeks_edges(samples.width):
            sides = edges.find_edges(samples.scaled(usable), self._settings.background)
        strip = _strip_cells(sides, samples.width)
        gains, steps = _smoothed(column_medians(logs[:, strip].T))
        end = next(iter(steps), len(gains))
        seen = column_medians((logs[:, strip] - gains[:, None])[:end])
        fresh = profile.extend(profile.learn(seen), strip.start, logs.shape[1])
        if state.head.bands:  # the strip that comes back after a gap may be another
            state.head.watch(logs[usable > found[: usable[-1]].nonzero()[0].max(initial=-1)])
        if state.absent or state.head.misled(state.sides, sides, (fresh - state.profile)[strip], whole=not found.any()):
            state.sides, state.profile, state.gain, state.absent = sides, fresh, float(gains[0]), False
        if not state.head.bands:
            state.head = Head()  # which keeps the checkpoint small

    def _hidden(self, cells: np.ndarray, strip: slice, ratios: np.ndarray, gains: np.ndarray) -> np.ndarray:
        state = self.state
        # Where a few cells still read as before, it is the rest that changed, however many they are.
        unchanged = (np.abs(ratios - state.gain) < kernels.GAIN_TOLERANCE).sum(axis=1) >= 3
        light = np.exp(np.where(unchanged, np.maximum(gains, state.gain), gains))
        expected = light[:, None] * (np.exp(state.profile) * self._flat_cells)[strip]
        return faults.part_width(cells[:, strip], expected, self._backdrop(), self._settings)

    def _follow_edges(self, samples: Samples, rows: np.ndarray, light: np.ndarray, own: slice) -> list[np.ndarray]:
        """The result of `edges.follow` for the left side and for the right."""
        if not self._seeks_edges(samples.width):
            return 2 * [np.zeros((3, len(rows)), np.float32)]
        levels, own_rows = np.exp(self.state.profile) * self._flat_cells, slice(2 * own.start, 2 * own.stop)
        lines = []
        for right, side in enumerate(self.state.sides):
            cell = min(int(side.depth) // CELL_COLS, len(levels) - 1)
            beside = light * levels[-1 - cell if right else cell]
            lines.append(edges.follow(side, samples.pixels, samples.white, rows, beside, own_rows, bool(right)))
        return lines

    def _follow_profile(
        self, levels: np.ndarray, steps: dict[int, float], own: slice, before: slice, width: int, crop: bool
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """The profile of each stretch between steps in the gain, and which one each row of cells has."""
        state, strip = self.state, _strip_cells(self.state.sides, width)
        state.bands += 1
        widened = strip.start < before.start - 2 or strip.stop > before.stop + 2
        bounds = [0, *(row for row in steps if row >= own.start), len(levels)]
        profiles, current = [], state.profile[strip]
        profile_of = np.empty(len(levels), np.int32)
        for index, (start, stop) in enumerate(pairwise(bounds)):
            if stop > own.start:
                seen = column_medians(levels[max(start, own.start) : stop, strip])
                other_steel = index > 0 and np.mean(np.abs(seen - current) > 0.04) > 0.3
                if widened or other_steel or crop or state.misread:
                    current = profile.learn(seen)
                else:
                    current = profile.adapt(current, seen)
                    if state.bands % _REVIEW_BANDS == 0:
                        current = profile.learn(current)
            profiles.append(profile.extend(current, strip.start, levels.shape[1]))
            profile_of[start:stop] = index
        state.misread = widened and state.bands == 1 and not state.head.bands
        return profiles, profile_of

    def _surface(
        self,
        samples: Samples,
        found: np.ndarray,
        rows: np.ndarray,
        lines: tuple[np.ndarray, np.ndarray],
        light: np.ndarray,
        profiles: list[np.ndarray],
        profile_of: np.ndarray,
    ) -> Surface:
        left, right = self.state.sides
        guards_px, shape = (left.guard_px, right.guard_px), (samples.height, samples.width)
        values, columns = spreading.interpolate_rows(rows, *lines, guards_px, light, samples.white, shape)
        across = np.array([spreading.interpolate_columns(np.exp(cells), samples.width) for cells in profiles])
        if len(self._flat):
            across *= self._flat
        return Surface(
            profiles=across,
            profile_of=spreading.profiles_of_rows(found, profile_of, samples.top, columns[1]),
            gain=values[2],
            first=columns[0],
            last=columns[1],
            left=values[0],
            right=values[1],
            rims_px=(left.rim_px, right.rim_px),
        )


def _strip_cells(sides: tuple[Edge, Edge], width: int) -> slice:
    """The cells that lie wholly on the strip, with room for the edges to move."""
    left, right = (side.depth + 1.5 * CELL_COLS if side.depth >= 0.5 else 0 for side in sides)
    first, last = round(left / CELL_COLS), round((width - right) / CELL_COLS)
    middle = min(max((first + last) // 2, 0), (width - 1) // CELL_COLS)
    return slice(first, last) if first < last else slice(middle, middle + 1)


def _smoothed(measured: np.ndarray) -> tuple[np.ndarray, dict[int, float]]:
    """The gains without lines across the strip, and their steps."""
    gains = running_median(measured, _GAIN_REACH)
    return gains, gain_steps(gains, measured)


def _all(faults: np.ndarray) -> bool:
    """Several times quicker than the method."""
    return int(np.count_nonzero(faults)) == len(faults)
