"""Processes beside the graph, such as a protocol server, and the private channel to each."""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pkgutil import resolve_name

from stripscan.pipeline import logs
from stripscan.pipeline.child import ENVIRONMENT
from stripscan.pipeline.errors import UserError

log = logging.getLogger("stripscan.companion")

START_S = 120
SILENCE_S = 15
RETRY_S = 1
_PR_SET_PDEATHSIG = 1
_DATA, _REFUSAL = b"+", b"-"


class Channel:
    """Whole messages, both ways. Once the other end is gone, it raises EOFError or OSError."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def send(self, data: bytes) -> None:
        self.connection.send_bytes(_DATA + data)

    def receive(self, timeout_s: float | None = None) -> bytes | None:
        """The next message, or None if none came in time. A UserError that ended the other end is raised here."""
        if not self.connection.poll(timeout_s):
            return None
        message = self.connection.recv_bytes()
        if message.startswith(_REFUSAL):
            raise UserError(message[1:].decode())
        return message[1:]


class Companion(Channel):
    """Runs ``module:function(channel)`` in a fresh interpreter, which dies with the thread that started it."""

    def __init__(self, entry: str) -> None:
        ours, theirs = Pipe()
        super().__init__(ours)
        command = [sys.executable, "-P", "-m", __name__, entry, str(theirs.fileno()), str(os.getpid())]
        # The child inherits the mask, so a Ctrl-C cannot kill it before it has set its handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        try:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=2, pass_fds=[theirs.fileno()], env=os.environ | ENVIRONMENT
            )
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()


class Attendant:
    """Keeps a companion alive, and answers its questions from a thread, so that the caller never waits for it.

    The companion is given ``setup``, and asks through a `Tether`. Building this waits for its first question, and
    raises the UserError with which it refused to start.
    """

    def __init__(self, name: str, entry: str, setup: bytes, answer: Callable[[bytes], bytes]) -> None:
        self._name, self._entry, self._setup, self._answer = name, entry, setup, answer
        self._closing = False
        self._companion = self._start()
        self._thread = threading.Thread(target=self._attend, name=name, daemon=True)
        self._thread.start()

    def close(self, grace_s: float) -> None:
        """Wait for the companion, which the answers should by now be telling to end."""
        self._closing = True
        try:
            self._thread.join(grace_s)
        finally:
            self._companion.process.kill()

    def _start(self) -> Companion:
        companion = Companion(self._entry)
        try:
            with suppress(EOFError, OSError):
                companion.send(self._setup)
                if self._reply(companion, START_S):
                    return companion
            raise UserError(f"{self._name} did not start; see the log above")
        except BaseException:
            companion.close()
            raise

    def _reply(self, companion: Companion, timeout_s: float) -> bool:
        if (question := companion.receive(timeout_s)) is not None:
            companion.send(self._answer(question))
        return question is not None

    def _attend(self) -> None:
        while True:
            with suppress(EOFError, OSError, UserError):
                while self._reply(self._companion, SILENCE_S):
                    pass
            self._companion.close()
            if self._closing:
                return
            log.warning("%s has failed; restarting it", self._name)
            while not self._closing:
                try:
                    time.sleep(RETRY_S)
                    self._companion = self._start()
                    break
                except (UserError, OSError) as error:
                    log.warning("%s", error)


class Tether:
    """A companion's questions to its attendant. They never wait long, as the other process may be frozen."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._asked_s: float | None = None
        self._fresh_s = time.monotonic()

    @property
    def age_s(self) -> float:
        """How long ago the last question that has been answered was asked."""
        return time.monotonic() - self._fresh_s

    def ask(self, question: Callable[[], bytes]) -> bytes | None:
        """Ask, unless the last question is still open. Return the answer, if it is there."""
        if self._asked_s is None:
            self._asked_s = time.monotonic()
            self._channel.send(question())
        if (answer := self._channel.receive(0.005)) is not None:
            self._fresh_s, self._asked_s = self._asked_s, None
        return answer


def main() -> None:
    # A terminal or a service manager signals the whole group, and the parent must be left to drain it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT, signal.SIGTERM})
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    entry, fd, parent = sys.argv[1:]
    if os.getppid() != int(parent):
        return
    logs.configure()
    connection = Connection(int(fd))
    with suppress(EOFError, BrokenPipeError, ConnectionResetError):
        try:
            resolve_name(entry)(Channel(connection))
        except UserError as error:
            connection.send_bytes(_REFUSAL + str(error).encode(errors="replace"))
    os._exit(0)  # unloading large libraries is slow


if __name__ == "__main__":
    main()
