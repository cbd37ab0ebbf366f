"""One worker process, as the supervisor sees it."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from stripscan.pipeline.arena import memory_file
from stripscan.pipeline.graph import Group
from stripscan.pipeline.protocol import Setup

ENVIRONMENT = {
    # The workers are the parallelism; library threads on top of them only contend.
    **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"], "1"),
    # glibc would return every band-sized array to the kernel and fault it in again for the next band.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


def spawn(group: Group, setup: Setup) -> "subprocess.Popen[bytes]":
    """Start a fresh interpreter: ZeroMQ sockets and camera drivers do not survive a fork."""
    command = [sys.executable, "-P", "-m", "stripscan.pipeline.worker", group.name, str(os.getpid())]
    # In memory, so that a restart works on a full disk; a pipe could block on a stopped child.
    with os.fdopen(memory_file(), "w+b") as stdin:
        stdin.write(msgspec.msgpack.encode(setup))
        stdin.seek(0)
        # The child inherits the mask, so a Ctrl-C cannot kill it before it has set its handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        try:
            # Its standard output goes to standard error, as a camera driver's chatter must not reach `--events -`.
            return subprocess.Popen(
                command, stdin=stdin, stdout=2, pass_fds=[setup.arena_fd], env=os.environ | ENVIRONMENT
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def favour_throughput(process: "subprocess.Popen[bytes]", *, serial: bool) -> None:
    """For a replay, where latency does not matter: a process that wakes does not interrupt another in mid-band, which
    would empty its caches, and the source, which may be decoding video, gets a whole core if it needs one."""
    with suppress(OSError):  # it may be dead already, or a container may forbid it
        os.sched_setscheduler(process.pid, os.SCHED_BATCH, os.sched_param(0))
        if not serial:
            os.setpriority(os.PRIO_PROCESS, process.pid, os.getpriority(os.PRIO_PROCESS, 0) + 5)


@dataclass
class Child:
    """Times are on the supervisor's clock."""

    index: int  # of its group
    identity: bytes
    process: "subprocess.Popen[bytes]"
    born_s: float
    failures: int  # of its predecessors, one after another with no progress between
    heard_s: float
    ready: bool = False
    warm: bool = False  # past its first step, which for a source may be opening a device
    exited_s: float | None = None

    def end(self, grace_s: float = 0) -> None:
        try:
            self.process.wait(grace_s)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    @property
    def cause_of_death(self) -> str:
        status = self.process.returncode
        return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
