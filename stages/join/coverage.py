"""The rows that at least one lane did not inspect."""

import sys
from bisect import bisect_left, bisect_right

from stripscan.stages.messages import Range


class Uninspected:
    """A union of ranges."""

    def __init__(self) -> None:
        self._ranges: list[Range] = []  # in order, and apart
        self._rows = 0

    def add(self, rows: Range) -> None:
        where = self._touching(rows)
        old = self._ranges[where]
        new = min([rows[0], *(first for first, _ in old)]), max([rows[1], *(last for _, last in old)])
        self._ranges[where] = [new]
        self._rows += new[1] - new[0] - sum(last - first for first, last in old)

    def rows(self, end: int, growing: list[Range]) -> int:
        """How many there are before ``end``, with these ranges that are not final yet."""
        total, done = self._rows - self._within(end, sys.maxsize), 0
        for first, last in sorted(growing):
            if (first := max(first, done)) < (last := min(last, end)):
                total, done = total + last - first - self._within(first, last), last
        return total

    def _within(self, first: int, last: int) -> int:
        return sum(min(b, last) - max(a, first) for a, b in self._ranges[self._touching((first, last))])

    def _touching(self, rows: Range) -> slice:
        return slice(
            bisect_left(self._ranges, rows[0], key=lambda other: other[1]),
            bisect_right(self._ranges, rows[1], key=lambda other: other[0]),
        )
