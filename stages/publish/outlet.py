"""The ZeroMQ side of a run: events and heartbeats on one socket, catch-up and commands on another.

It lives in the supervisor's process, so it outlasts any stage and can report that one has stalled.
"""

import socket as sockets
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
import zmq

from stripscan.pipeline.control import Control
from stripscan.pipeline.errors import UserError
from stripscan.stages.events import Heartbeat, Published
from stripscan.stages.publish import keys
from stripscan.stages.publish.endpoints import host_of, is_local
from stripscan.stages.publish.log import Log, encode, now
from stripscan.stages.publish.requests import (
    MAX_REQUEST_BYTES,
    ONLOOKER,
    PAGE,
    AnyRequest,
    CatchUp,
    EndCoil,
    Reply,
    StartCoil,
)
from stripscan.stages.publish.settings import OutputSettings

HEARTBEAT_S = 1.0
LAST_CALL_S = 0.3  # after the run, how long a subscriber has to ask for what it missed
LINGER_S = 5


class Outlet(ExitStack):
    """``obey`` takes a command or raises UserError."""

    def __init__(
        self, settings: OutputSettings, log: Log, run: Control, obey: Callable[[StartCoil | EndCoil], None]
    ) -> None:
        super().__init__()
        self._log, self._run, self._obey = log, run, obey
        self._last = Published(events=[], seq=log.last_seq, so_far=None, faults=[])
        self._coil_seq = self._last.seq
        self._lock = threading.Lock()  # guards the events socket and the two above
        self._closing = threading.Event()
        self.subscribed = False
        with ExitStack() as stack:
            context = stack.enter_context(zmq.Context())
            if settings.keys:
                stack.callback(keys.guard(context, Path(settings.keys)).stop)
            self._events = stack.enter_context(context.socket(zmq.XPUB))
            self._events.xpub_verbose, self._events.sndhwm, self._events.linger = 1, 100_000, LINGER_S * 1000
            self._control = stack.enter_context(context.socket(zmq.ROUTER))
            self._control.sndhwm, self._control.linger = 8, 500
            self.endpoint = _bind(self._events, settings.bind, settings.keys, "--bind")
            self.control = _bind(self._control, _control_endpoint(settings), settings.keys, "output.control")
            log.announce(self.endpoint, settings.keys)
            thread = threading.Thread(target=self._serve, name="outlet", daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(self._closing.set)
            self.push(stack.pop_all())

    def publish(self, batch: Published) -> None:
        """Never blocks: a subscriber that falls far behind misses events, and catches up from the log."""
        with self._lock:
            if batch.events:
                self._greet()
            for kind, body in batch.events:
                self._events.send_multipart([kind.encode(), body])
                if kind == "coil_start":
                    self._coil_seq = self._last.seq
            self._last = batch

    def _serve(self) -> None:
        beat_s, faults = 0.0, self._faults()
        while not self._closing.is_set():
            if self._control.poll(50):
                self._answer()
            with self._lock:
                self._greet()
                before, faults = faults, self._faults()
                if faults != before or time.monotonic() - beat_s >= HEARTBEAT_S:
                    beat_s = time.monotonic()
                    self._beat()
        with self._lock:
            self._greet()
            self._beat()
        deadline_s = time.monotonic() + LINGER_S
        while self.subscribed and time.monotonic() < deadline_s and self._control.poll(round(LAST_CALL_S * 1000)):
            self._answer()

    def _greet(self) -> None:
        """A heartbeat tells a new subscriber at once what it has missed."""
        joined = False
        while int(self._events.get(zmq.EVENTS)) & zmq.POLLIN:
            if (change := self._events.recv())[:1] == b"\x01":
                joined = True
                self.subscribed |= change[1:] != ONLOOKER
        if joined:
            self._beat()

    def _faults(self) -> list[str]:
        return ["stopped"] if self._closing.is_set() else [*self._run.faults, *self._last.faults]

    def _beat(self) -> None:
        faults = self._faults()
        beat = Heartbeat(
            seq=self._last.seq,
            time=now(),
            camera=self._log.camera,
            durable=False,
            healthy=not faults,
            faults=faults,
            stream=self._log.stream,
            control=self.control,
            coil_seq=self._coil_seq,
            stages=self._run.metrics.summary(),
        )
        beat.tell_of(self._last.so_far)
        self._events.send_multipart([b"heartbeat", encode(beat)])

    def _answer(self) -> None:
        *envelope, body = self._control.recv_multipart()
        with self._lock:  # or a client could hear an event before the reply would admit to it
            reply, events = Reply(ok=True, stream=self._log.stream, seq=self._last.seq), []
        try:
            request = msgspec.json.decode(body, type=AnyRequest)
            if isinstance(request, CatchUp):
                events = self._log.read(request.after, reply.seq, PAGE)
            elif self._closing.is_set() or self._run.stopping:
                raise UserError("the run is ending")
            else:
                self._obey(request)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, UserError, sqlite3.Error) as error:
            reply.ok, reply.error = False, str(error)
        self._control.send_multipart([*envelope, encode(reply), *events])


def _control_endpoint(settings: OutputSettings) -> str:
    if settings.control and not settings.keys and not is_local(settings.control):
        raise UserError(
            f"{settings.control} would let any computer control this run; run `stripscan keys DIR` and set output.keys"
        )
    if settings.control:
        return settings.control
    if settings.bind.startswith("ipc://"):
        return f"{settings.bind}.control"
    reachable = settings.keys or is_local(settings.bind)
    return f"tcp://{host_of(settings.bind) if reachable else '127.0.0.1'}:*"


def _bind(socket: "zmq.Socket[bytes]", endpoint: str, key_folder: str | None, option: str) -> str:
    if not endpoint.startswith(("tcp://", "ipc://")):
        raise UserError(f"{endpoint!r} is not an endpoint; give {option} one like tcp://127.0.0.1:5555")
    if key_folder:
        keys.secure_server(socket, Path(key_folder))
    socket.maxmsgsize, socket.ipv6 = MAX_REQUEST_BYTES, "[" in endpoint
    in_use = UserError(f"{endpoint} is already in use; stop the other run or choose another with {option}")
    if endpoint.startswith("ipc://"):  # ZeroMQ would take the path over, from a running pipeline or from a file
        path = Path(endpoint.removeprefix("ipc://"))
        with sockets.socket(sockets.AF_UNIX) as probe, suppress(OSError):
            if (path.exists() and not path.is_socket()) or probe.connect_ex(str(path)) == 0:
                raise in_use
    try:
        socket.bind(endpoint.replace("//localhost:", "//127.0.0.1:"))
    except zmq.ZMQError as error:
        if error.errno == zmq.EADDRINUSE:
            raise in_use from error
        raise UserError(
            f"cannot bind {endpoint} ({error.strerror}); give {option} an address of this computer"
        ) from error
    return socket.get_string(zmq.LAST_ENDPOINT)
