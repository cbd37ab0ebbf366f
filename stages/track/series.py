"""Statistics of short arrays, without the overhead of NumPy's general routines."""

import numpy as np


def median(values: np.ndarray) -> float:
    """The upper median of all the values."""
    return float(np.sort(values, axis=None)[values.size // 2])


def column_medians(values: np.ndarray) -> np.ndarray:
    """The upper median of each column."""
    columns = values.T.copy()
    columns.sort()
    return np.ascontiguousarray(columns[:, len(values) // 2])


def runs(flags: np.ndarray) -> list[tuple[int, int]]:
    """The half-open ranges in which ``flags`` is true."""
    padded = np.zeros(len(flags) + 2, bool)
    padded[1:-1] = flags
    changes = np.flatnonzero(padded[1:] != padded[:-1]).tolist()
    return list(zip(changes[::2], changes[1::2], strict=True))
