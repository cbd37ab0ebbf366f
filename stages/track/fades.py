"""Light that changes, but not at once, as while a lamp goes out or comes on."""

import numpy as np

from stripscan.stages.series import median, runs

_LEAST_CHANGE = 0.015  # from one row of cells to the next
_LEAST_RISE = 0.006  # from one eighth of a band to the next


def fades(logs: np.ndarray) -> list[slice]:
    """The rows of cells over which these log levels keep rising, or keep falling."""
    changes = np.diff(logs)
    return [slice(start, stop + 1) for sign in (1, -1) for start, stop in runs(sign * changes > _LEAST_CHANGE)]


def rises_throughout(logs: np.ndarray) -> bool:
    """Whether these log levels rise all through a band, with no step, if too slowly to show from row to row."""
    if len(logs) < 16:
        return False
    rises = np.diff([median(part) for part in np.array_split(logs, 8)])
    return bool(rises.min() > _LEAST_RISE and np.diff(logs).max() < rises.max())
