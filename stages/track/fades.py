"""Light that changes quickly but not at once, as while a lamp goes out or comes on."""

import numpy as np

from stripscan.stages.series import runs

_LEAST_CHANGE = 0.015  # from one row of cells to the next


def fades(logs: np.ndarray) -> list[slice]:
    """The rows of cells over which these log levels keep rising, or keep falling."""
    changes = np.diff(logs)
    return [slice(start, stop + 1) for sign in (1, -1) for start, stop in runs(sign * changes > _LEAST_CHANGE)]
