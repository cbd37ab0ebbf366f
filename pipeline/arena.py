"""Shared memory for pixels.

It is one nameless file that workers inherit, so nothing can leak however a run ends, and the size of /dev/shm is no
limit.
"""

import mmap
import os

from stripscan.pipeline.protocol import NO_SLOT, Slot


class Arena:
    """The supervisor hands out slots; every process maps those it meets."""

    def __init__(self, fd: int | None = None) -> None:
        self.fd = os.memfd_create("stripscan") if fd is None else fd
        self._end = 0
        self._free: list[Slot] = []
        self._maps: dict[Slot, mmap.mmap] = {}

    def take(self, size: int) -> Slot:
        """A slot of at least this size, or NO_SLOT if memory is short, in which case pixels go on the socket."""
        while self._free:
            slot = self._free.pop()
            if slot[1] >= size:
                return slot
        # Headroom, as the first message is seldom the largest.
        size = -(-size * 5 // 4 // mmap.PAGESIZE) * mmap.PAGESIZE
        try:
            os.posix_fallocate(self.fd, self._end, size)  # or a later write could die of SIGBUS
        except OSError:
            return NO_SLOT
        self._end += size
        return self._end - size, size

    def give_back(self, slot: Slot) -> None:
        if slot != NO_SLOT:
            self._free.append(slot)

    def view(self, slot: Slot) -> mmap.mmap | None:
        if slot != NO_SLOT and slot not in self._maps:
            self._maps[slot] = mmap.mmap(self.fd, slot[1], offset=slot[0])
        return self._maps.get(slot)

    def close(self) -> None:
        self._maps.clear()
        os.close(self.fd)
