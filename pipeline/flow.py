"""Flow control for one group of processes: who holds which message, and in what order they go. No I/O."""

import heapq
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from stripscan.pipeline.protocol import Slot
from stripscan.pipeline.wire import Frame


@dataclass(order=True, slots=True)
class Job:
    """One message on its way down the chain. Its frames are kept until the next answer replaces them."""

    number: int
    frames: list[Frame] = field(compare=False)
    slot: Slot = field(compare=False)
    queued_ns: int = field(compare=False)
    crashes: int = field(default=0, compare=False)


class Queue:
    """The jobs that wait for a group, and those its workers hold. An ordered queue gives jobs out by number alone,
    which restores the order after replicated workers."""

    def __init__(self, *, ordered: bool, depth: int) -> None:
        self._ordered, self._depth = ordered, depth
        self._waiting: list[Job] = []
        self._next = 0
        self.held: dict[bytes, deque[Job]] = {}

    def __len__(self) -> int:
        return len(self._waiting) + sum(map(len, self.held.values()))

    def put(self, job: Job) -> None:
        heapq.heappush(self._waiting, job)

    def take(self) -> Job | None:
        """The next job, if it is its turn."""
        if not self._waiting or (self._ordered and self._waiting[0].number != self._next):
            return None
        self._next = self._waiting[0].number + 1
        return heapq.heappop(self._waiting)

    def join(self, worker: bytes) -> None:
        self.held[worker] = deque()

    def assign(self) -> Iterator[tuple[bytes, Job]]:
        """Give waiting jobs to the least loaded workers. A job that was held in a crash runs alone, so that the
        next crash has one suspect."""
        while self._waiting:
            room = 1 if self._waiting[0].crashes else self._depth
            free = [w for w, jobs in self.held.items() if len(jobs) < room and not (jobs and jobs[0].crashes)]
            if not free or (job := self.take()) is None:
                return
            worker = min(free, key=lambda w: len(self.held[w]))
            self.held[worker].append(job)
            yield worker, job

    def finish(self, worker: bytes) -> Job:
        """A worker answers its jobs in the order it got them."""
        job = self.held[worker].popleft()
        job.crashes = 0
        return job

    def lose(self, worker: bytes) -> list[Job]:
        """Take back a dead worker's jobs."""
        jobs = list(self.held.pop(worker, ()))
        for job in jobs:
            job.crashes += 1
            self.put(job)
        if jobs:
            self._next = jobs[0].number
        return jobs
