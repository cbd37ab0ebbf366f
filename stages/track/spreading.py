"""From what is known of cells and sampled rows to every column and row."""

import numpy as np
from numba import float64, int64
from numba.core.types import UniTuple

from stripscan.stages.jit import array, kernel
from stripscan.stages.track.kernels import CELL_COLS, CELL_ROWS

_ROWS, _VALUES, _PLANE = array("int64", 1), array("float32", 1), array("float32", 2)


@kernel((_VALUES, int64))
def interpolate_columns(cells: np.ndarray, width: int) -> np.ndarray:
    """Each column's value, on the line through the two nearest cells' centres."""
    count = len(cells)
    columns = np.empty((count + 1) * CELL_COLS, np.float32)  # from half a cell before the first column
    for j in range(count + 1):
        left = max(min(j - 1, count - 2), 0)
        slope = (cells[min(left + 1, count - 1)] - cells[left]) / np.float32(CELL_COLS)
        start = cells[left] + slope * np.float32((j - 1 - left) * CELL_COLS + 0.5)
        for k in range(CELL_COLS):
            columns[np.uint64(j * CELL_COLS + k)] = max(start + slope * np.float32(k), cells[left] / np.float32(4))
    return columns[CELL_COLS // 2 : CELL_COLS // 2 + width]


@kernel((_ROWS, _PLANE, _PLANE, UniTuple(int64, 2), _VALUES, float64, UniTuple(int64, 2)))
def interpolate_rows(
    rows: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    guards_px: tuple[int, int],
    light: np.ndarray,
    white: float,
    shape: tuple[int, int],
) -> tuple[np.ndarray, np.ndarray]:
    """For each row of a band: (left edge, right edge, gain), and the (first, last + 1) column to inspect.

    They are known at the rising sampled ``rows``, from the lines of each side's `edges.follow` and the ``light``.
    """
    height, width = shape
    known = np.empty((5, len(rows)))
    for i in range(len(rows)):
        known[0, i], known[1, i], known[2, i] = left[0, i], width - right[0, i], light[i] * white
        known[3, i] = left[1, i] + guards_px[0] * (left[1, i] >= 0.5)
        known[4, i] = right[1, i] + guards_px[1] * (right[1, i] >= 0.5)
    values, columns = np.empty((5, height), np.float32), np.empty((2, height), np.int32)
    below = 0
    for y in range(height):
        while below < len(rows) - 1 and rows[below] < y:
            below += 1
        above = max(below - 1, 0)
        share = min(max((rows[below] - y) / max(rows[below] - rows[above], 1), 0.0), 1.0)
        for k in range(len(known)):
            values[k, y] = known[k, below] + share * (known[k, above] - known[k, below])
        columns[0, y], columns[1, y] = np.ceil(values[3, y]), width - np.ceil(values[4, y])
    return values[:3], columns


@kernel((array("uint8", 1), array("int32", 1), int64, array("int32", 1, writable=True)))
def profiles_of_rows(faults: np.ndarray, of_usable: np.ndarray, top: int, last: np.ndarray) -> np.ndarray:
    """Each row's profile, given those of the rows of cells with no fault. Rows with one get a ``last`` column of 0.

    The rows of cells start at the row ``top``.
    """
    profile_of, usable = np.empty(len(last), np.int32), 0
    for i in range(len(faults)):
        for y in range(max(top + i * CELL_ROWS, 0), min(top + (i + 1) * CELL_ROWS, len(last))):
            profile_of[y] = of_usable[min(usable, len(of_usable) - 1)]
            if faults[i]:
                last[y] = 0
        usable += faults[i] == 0
    return profile_of
