"""A strip's head is seldom square, so what was learnt from it is checked against the bands behind it."""

import numpy as np
from msgspec import Struct, field

from stripscan.stages.series import column_medians, median
from stripscan.stages.track.edges import Edge
from stripscan.stages.track.kernels import CELL_COLS, GAIN_TOLERANCE

HEAD_BANDS, _MISFIT_BANDS = 12, 3
_CHANGE = 0.2  # of a cell's log level
_GLIMPSE_ROWS = 3  # of cells: steel in view for this long has been seen
_WANDER_CELLS = 2


class Head(Struct):
    bands: int = 0  # left in which to check
    misfits: int = 0  # bands in a row
    levels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))  # of the cells when first seen
    changed: np.ndarray = field(default_factory=lambda: np.zeros(0, np.bool_))  # the cells that differed since

    def watch(self, logs: np.ndarray) -> None:
        """Note which cells have changed in these rows. A change of light, which moves them all, does not count."""
        if not len(self.levels):
            self.levels, self.changed = column_medians(logs[:_GLIMPSE_ROWS]), np.zeros(logs.shape[1], np.bool_)
        for glimpse in np.array_split(logs, max(len(logs) // _GLIMPSE_ROWS, 1)):
            change = column_medians(glimpse) - self.levels
            if np.ptp(np.quantile(change, (0.02, 0.98))) > _CHANGE:
                self.changed |= np.abs(change) > _CHANGE
            else:
                self.levels = self.levels + median(change)

    def misled(self, known: tuple[Edge, Edge], fresh: tuple[Edge, Edge], error: np.ndarray, *, whole: bool) -> bool:
        """Whether to take the fresh edges, and the profile that differs by ``error`` from the known one.

        A misfit may be a defect, so it first has some bands in which to alarm.
        """
        self.bands -= 1
        moved = max(abs(old.depth - new.depth) for old, new in zip(known, fresh, strict=True))
        if moved < CELL_COLS and np.ptp(error) < GAIN_TOLERANCE:
            self.bands, self.misfits = 0 if whole else self.bands, 0
            return False
        self.misfits += 1
        if self.misfits < _MISFIT_BANDS or self._gives_up_steel(known, fresh):
            return False
        self.misfits = 0
        return True

    def _gives_up_steel(self, known: tuple[Edge, Edge], fresh: tuple[Edge, Edge]) -> bool:
        """Background that passed for strip has looked the same all along. What has not is hidden or damaged steel."""
        return any(
            changed[int(old.depth) // CELL_COLS : max(int(new.depth) // CELL_COLS - _WANDER_CELLS, 0)].any()
            for old, new, changed in zip(known, fresh, (self.changed, self.changed[::-1]), strict=True)
        )
