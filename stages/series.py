"""Order statistics of short arrays. At this size NumPy's general routines cost more to call than to run."""

import numpy as np
from numba import int64

from stripscan.stages.jit import array, kernel

_VALUES = array("float32", 1)


@kernel()
def count_below(values: np.ndarray, limit: np.number) -> int:
    """How many values are less than a limit of their own type."""
    count = np.int32(0)
    for i in range(len(values)):
        count = np.int32(count + np.int32(values[i] < limit))
    return int(count)


@kernel()
def _flipped(bits: np.int32) -> np.int32:
    """Turns a float's bits into an integer that sorts as the float does, and back."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@kernel((array("int32", 1), int64))
def ranked_integer(values: np.ndarray, rank: int) -> int:
    """What sorting would put at ``rank``. It bisects the range of values, since counting vectorises."""
    low = high = values[0]
    for i in range(len(values)):
        low, high = min(low, values[i]), max(high, values[i])
    while low < high:
        middle = np.int32((np.int64(low) + high + 1) >> 1)
        if count_below(values, middle) <= rank:
            low = middle
        else:
            high = np.int32(middle - 1)
    return int(low)


@kernel((_VALUES, int64))
def ranked(values: np.ndarray, rank: int) -> float:
    """The same for floats."""
    bits, keys = values.view(np.int32), np.empty(len(values), np.int32)
    for i in range(len(keys)):
        keys[i] = _flipped(bits[i])
    return float(np.int32(_flipped(np.int32(ranked_integer(keys, rank)))).view(np.float32))


@kernel((_VALUES,))
def median(values: np.ndarray) -> float:
    """The upper median; 0 of none."""
    return ranked(values, len(values) // 2) if len(values) else 0.0


@kernel((array("float32", 2, contiguous=False),))
def column_medians(values: np.ndarray) -> np.ndarray:
    """The upper median of each column. All are sorted at once, by Batcher's odd-even network."""
    count, width = values.shape
    rows = np.empty((count, width), np.float32)
    for i in range(count):
        for x in range(width):
            rows[i, x] = values[i, x]
    size = 1
    while size < count:
        step = size
        while step:
            for start in range(step % size, count - step, 2 * step):
                for i in range(start, min(start + step, count - step)):
                    if i ^ (i + step) < 2 * size:  # both lie in the same pair of sorted runs
                        upper, lower = rows[i], rows[i + step]
                        for x in range(width):
                            a, b = upper[x], lower[x]
                            upper[x], lower[x] = a if a < b else b, b if a < b else a
            step //= 2
        size *= 2
    medians: np.ndarray = rows[count // 2]
    return medians


@kernel((_VALUES, int64))
def running_median(values: np.ndarray, reach: int) -> np.ndarray:
    """The median of each value with ``reach`` neighbours a side, mirrored at the ends."""
    count = len(values)
    windows = np.empty((2 * reach + 1, count), np.float32)
    for k in range(len(windows)):
        for i in range(count):
            j = abs(i + k - reach)
            windows[k, i] = values[np.uint64(max(min(j, 2 * count - 2 - j), 0))]
    return column_medians(windows)


@kernel((array("boolean", 1),))
def runs(flags: np.ndarray) -> list[tuple[int, int]]:
    """The half-open ranges in which ``flags`` is true."""
    found, start = [], 0
    for i in range(len(flags) + 1):
        if i == len(flags) or not flags[i]:
            if start < i:
                found.append((start, i))
            start = i + 1
    return found
