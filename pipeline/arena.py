"""Shared memory for pixels.

It is one nameless file that workers inherit, so nothing can leak however a run ends, and the size of /dev/shm is no
limit.
"""

import ctypes
import mmap
import os

from stripscan.pipeline.protocol import NO_SLOT, Slot

_CLOSE_ON_EXEC = 1
_LEAST_FILE_BYTES = 1 << 28


def memory_file() -> int:
    """Open a nameless file in memory. The Pythons of uv and conda are built without ``os.memfd_create``."""
    fd: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"stripscan", _CLOSE_ON_EXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), "shared memory")
    return fd


class Arena:
    """The supervisor hands out slots. The file is sparse and grows by doubling, so it is seldom mapped again."""

    def __init__(self, fd: int | None = None) -> None:
        self.fd = memory_file() if fd is None else fd
        self._end = 0
        self._free: list[Slot] = []
        self._untouched = 0  # how many of the first free slots have lain there since the last trim
        self._backed: set[Slot] = set()
        self._map: mmap.mmap | None = None

    def take(self, size: int) -> Slot:
        """A slot of at least this size, or NO_SLOT if memory is short, in which case pixels go on the socket."""
        self._free = [slot for slot in self._free if slot[1] >= size]
        # Headroom, as the first message is seldom the largest.
        offset, size = self._free[-1] if self._free else (self._end, -(-size * 5 // 4 // mmap.PAGESIZE) * mmap.PAGESIZE)
        try:
            if offset + size > os.fstat(self.fd).st_size:
                os.ftruncate(self.fd, max(2 * (offset + size), _LEAST_FILE_BYTES))
            if (offset, size) not in self._backed:
                os.posix_fallocate(self.fd, offset, size)  # or a later write could die of SIGBUS
                self._backed.add((offset, size))
        except OSError:
            return NO_SLOT
        del self._free[-1:]
        self._untouched = min(self._untouched, len(self._free))
        self._end = max(self._end, offset + size)
        return offset, size

    def give_back(self, slot: Slot) -> None:
        if slot != NO_SLOT:
            self._free.append(slot)

    def trim(self) -> None:
        """Give back the memory of the slots that nobody took since the last call, so that a burst leaves no mark."""
        for slot in self._free[: self._untouched]:
            if slot in self._backed:
                self._backed.remove(slot)
                self._covering(slot).madvise(mmap.MADV_REMOVE, *slot)
        self._untouched = len(self._free)

    def view(self, slot: Slot) -> memoryview | None:
        return None if slot == NO_SLOT else memoryview(self._covering(slot))[slot[0] : slot[0] + slot[1]]

    def close(self) -> None:
        self._map = None
        os.close(self.fd)

    def _covering(self, slot: Slot) -> mmap.mmap:
        if self._map is None or len(self._map) < sum(slot):
            self._map = mmap.mmap(self.fd, 0)
        return self._map
