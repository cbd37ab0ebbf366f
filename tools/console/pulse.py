"""Each camera's last heartbeat. Events themselves are read from the store, which has them first and loses none."""

import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import zmq

from stripscan.pipeline.errors import UserError
from stripscan.stages.events import Heartbeat
from stripscan.stages.publish import keys
from stripscan.stages.publish.client import MAX_EVENT_BYTES
from stripscan.stages.publish.outlet import ONLOOKER
from stripscan.tools.report.store import reading

LOOK_EVERY_S = 0.5  # for runs that have started, or moved to another endpoint
CLIENT = "console"  # its name in a folder of keys
Outlet = tuple[str, str, str, str | None]  # camera, stream, endpoint, keys


@dataclass
class Pulse:
    problem: str | None = None
    beats: deque[tuple[float, Heartbeat]] = field(default_factory=lambda: deque(maxlen=4))  # with when each came


class Pulses:
    def __init__(self, store: Path) -> None:
        self._store = store
        self._pulses: dict[str, Pulse] = {}

    def of(self, camera: str) -> dict[str, object]:
        """Ages are on this process's clock, so they hold whatever the browser's clock says."""
        pulse = self._pulses.get(camera, Pulse("this camera publishes no heartbeat here"))
        if not (beats := list(pulse.beats)):
            return {"beat": None, "age_s": None, "rows_per_s": None, "problem": pulse.problem}
        (first_s, first), (last_s, last) = beats[0], beats[-1]
        steady = first.inspection == last.inspection and last_s - first_s > 0.5
        speed = (last.rows_total - first.rows_total) / (last_s - first_s) if steady else None
        return {"beat": last, "age_s": time.monotonic() - last_s, "rows_per_s": speed, "problem": None}

    @contextmanager
    def listening(self) -> Iterator[None]:
        done = threading.Event()
        thread = threading.Thread(target=self._listen, args=(done,), name="pulses", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _listen(self, done: threading.Event) -> None:
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        sockets: dict[Outlet, zmq.Socket[bytes]] = {}
        while not done.is_set():
            with suppress(UserError, sqlite3.Error), reading(self._store) as store:
                query = "SELECT camera, stream, endpoint, keys FROM outlets JOIN streams USING (camera)"
                outlets = set(store.db.execute(query))
                for outlet in set(sockets) - outlets:
                    sockets.pop(outlet).close(0)
                for outlet in outlets - set(sockets):
                    if socket := self._connect(context, outlet):
                        sockets[outlet] = socket
            if not sockets:
                done.wait(LOOK_EVERY_S)
                continue
            zmq.select(list(sockets.values()), [], [], LOOK_EVERY_S)
            for (camera, stream, _, _), socket in sockets.items():
                while socket.poll(0):
                    with suppress(msgspec.DecodeError):
                        beat = msgspec.json.decode(socket.recv_multipart()[-1], type=Heartbeat)
                        if beat.stream == stream:  # else a run with another store has the endpoint now
                            self._pulses[camera].beats.append((time.monotonic(), beat))
        context.destroy(linger=0)

    def _connect(self, context: "zmq.Context[zmq.Socket[bytes]]", outlet: Outlet) -> "zmq.Socket[bytes] | None":
        camera, _, endpoint, key_folder = outlet
        pulse = self._pulses.setdefault(camera, Pulse())
        socket = context.socket(zmq.SUB)
        socket.maxmsgsize, socket.ipv6, pulse.problem = MAX_EVENT_BYTES, "[" in endpoint, None
        try:
            if key_folder:
                keys.secure_client(socket, own_keys(key_folder))
            socket.subscribe(ONLOOKER)
            socket.connect(endpoint.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:"))
        except (UserError, zmq.ZMQError) as error:
            pulse.problem = str(error)
            socket.close(0)
            return None
        return socket


def own_keys(folder: str) -> Path:
    if not (own := Path(folder, f"for-{CLIENT}")).is_dir():
        raise UserError(f"the console has no key; run `stripscan keys {folder} --client {CLIENT}` and start again")
    return own
