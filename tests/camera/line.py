"""Edits the timetable that line.h reads."""

import ctypes
import mmap
import threading
import time
from contextlib import contextmanager

DELIVER, DROP, INCOMPLETE = range(3)
ENDLESS = 2**40
MAX_LEGS = 20_000


def _integers(names):
    return [(name, ctypes.c_int64) for name in names.split()]


class Leg(ctypes.Structure):
    _fields_ = _integers("start_ns first_frame position direction rows rate_hz fate")


class Shared(ctypes.Structure):
    _fields_ = (
        *_integers("edition origin_ns plug width height pixel_format stride padding strip_rows rate_hz"),
        *_integers("id_offset id_limit ids_restart count_offset counts_per_row legs"),
        ("leg", Leg * MAX_LEGS),
    )


class Line:
    """A strip that moves forwards from the moment acquisition first starts, until ``end`` or until told otherwise."""

    def __init__(self, path, end, **fields):
        with path.open("w+b") as file:
            file.truncate(ctypes.sizeof(Shared))
            self.shared = Shared.from_buffer(mmap.mmap(file.fileno(), 0))
        for name, value in fields.items():
            setattr(self.shared, name, value)
        self.shared.leg[0], self.shared.legs = Leg(0, 0, 0, 1, end, self.shared.rate_hz, DELIVER), 1
        self._end, self._lock = end, threading.Lock()

    def now(self):
        """The index of the present leg, the rows of it that have passed, and the time."""
        shared = self.shared
        now_ns = time.monotonic_ns() - shared.origin_ns if shared.origin_ns else 0
        index = next(i for i in reversed(range(shared.legs)) if shared.leg[i].start_ns <= now_ns)
        leg = shared.leg[index]
        return index, min(leg.rows, int((now_ns - leg.start_ns) * 1e-9 * leg.rate_hz)), now_ns

    def furthest(self):
        """The furthest position that a finished frame has reached."""
        with self._lock:
            index, rows, _ = self.now()
            legs = self.shared.leg[: index + 1]
            done = [leg.rows for leg in legs[:-1]] + [
                rows if rows == legs[-1].rows else rows - rows % self.shared.height
            ]
            return max(leg.position + max(leg.direction, 0) * count for leg, count in zip(legs, done, strict=True))

    def plan(self, *legs, finish_frame):
        """Replace the future by (direction, rows, fate) legs, from the present row or from the end of its frame."""
        shared = self.shared
        with self._editing():
            index, rows, now_ns = self.now()
            leg = shared.leg[index]
            leg.rows = min(leg.rows, -(-rows // shared.height) * shared.height) if finish_frame else rows
            for direction, rows, fate in legs:
                position = leg.position + leg.direction * leg.rows
                index += 1
                shared.leg[index] = Leg(
                    start_ns=max(now_ns, leg.start_ns + int(leg.rows * 1e9 / leg.rate_hz)),
                    first_frame=leg.first_frame - (-leg.rows // shared.height),
                    position=position,
                    direction=direction,
                    rows=min(rows, self._end - position) if direction > 0 else rows,
                    rate_hz=shared.rate_hz,
                    fate=fate,
                )
                leg = shared.leg[index]
            shared.legs = index + 1

    def reset_counters(self, *, ids, encoder):
        with self._editing():
            index, rows, _ = self.now()
            shared, leg = self.shared, self.shared.leg[index]
            if ids:
                shared.id_offset = -(leg.first_frame + rows // shared.height)
            if encoder:
                shared.count_offset = -(leg.position + leg.direction * rows) * shared.counts_per_row

    @contextmanager
    def _editing(self):
        # Not a lock shared with the camera's process, which a test may kill or freeze at any moment.
        with self._lock:
            self.shared.edition += 1
            try:
                yield
            finally:
                self.shared.edition += 1
