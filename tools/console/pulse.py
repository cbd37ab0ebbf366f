"""Each camera's last heartbeat. Events themselves are read from the store, which has them first and loses none."""

import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import zmq

from stripscan.pipeline.errors import UserError
from stripscan.stages.events import Heartbeat
from stripscan.stages.publish import keys
from stripscan.stages.publish.client import MAX_EVENT_BYTES
from stripscan.stages.publish.requests import ONLOOKER
from stripscan.tools.store.store import Store, reading

LOOK_EVERY_S = 0.5  # for runs that have started, or moved to another endpoint
CLIENT = "console"  # its name in a folder of keys
Outlet = tuple[str, str, str, str | None]  # camera, stream, endpoint, keys


@dataclass
class Pulse:
    problem: str | None = None
    beats: deque[tuple[float, Heartbeat]] = field(default_factory=lambda: deque(maxlen=4))  # with when each came
    progress: tuple[str, int] | None = None  # its latest inspection, and the rows of that
    progress_s: float | None = None  # when that last changed, which is all that a camera elsewhere shows of life


class Pulses:
    def __init__(self, store: Path) -> None:
        self._store = store
        self._pulses: dict[str, Pulse] = {}

    def of(self, camera: str) -> dict[str, object]:
        """Ages are on this process's clock, so they hold whatever the browser's clock says."""
        pulse, now_s = self._pulses.get(camera, Pulse()), time.monotonic()
        told: dict[str, object] = {"beat": None, "age_s": None, "rows_per_s": None, "problem": pulse.problem}
        told["progress_age_s"] = pulse.progress_s and now_s - pulse.progress_s
        if beats := self._as_lane(camera) or list(pulse.beats):
            (first_s, first), (last_s, last) = beats[0], beats[-1]
            told |= {"beat": last, "age_s": now_s - last_s}
            if first.inspection == last.inspection and last_s - first_s > 0.5:
                told["rows_per_s"] = (last.rows_total - first.rows_total) / (last_s - first_s)
        return told

    def _as_lane(self, camera: str) -> list[tuple[float, Heartbeat]]:
        """One of a line's cameras has no heartbeat of its own, but the line's tells of it."""
        for pulse in list(self._pulses.values()):
            beats = list(pulse.beats)
            if beats and any(name.startswith(f"{camera}/") for name in beats[-1][1].stages):
                return [(at_s, _of_lane(beat, camera)) for at_s, beat in beats]
        return []

    def listen(self, done: threading.Event) -> None:
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        sockets: dict[Outlet, zmq.Socket[bytes]] = {}
        while not done.is_set():
            with suppress(UserError), reading(self._store) as store:
                query = "SELECT camera, stream, endpoint, keys FROM outlets JOIN streams USING (camera)"
                outlets = set(store.db.execute(query))
                self._note_progress(store)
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

    def _note_progress(self, store: Store) -> None:
        for camera in store.cameras():
            pulse = self._pulses.setdefault(camera, Pulse())
            for latest in store.inspections(camera=camera, limit=1):
                before, pulse.progress = pulse.progress, (latest.id, latest.totals.rows_total)
                if before not in (None, pulse.progress):
                    pulse.progress_s = time.monotonic()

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


def _of_lane(beat: Heartbeat, lane: str) -> Heartbeat:
    faults = [fault.removesuffix(f"@{lane}") for fault in beat.faults if "@" not in fault or fault.endswith(f"@{lane}")]
    prefix = f"{lane}/"
    stages = {name.removeprefix(prefix): stage for name, stage in beat.stages.items() if name.startswith(prefix)}
    return msgspec.structs.replace(beat, camera=lane, healthy=not faults, faults=faults, stages=stages)


def own_keys(folder: str) -> Path:
    if not (own := Path(folder, f"for-{CLIENT}")).is_dir():
        raise UserError(f"the console has no key; run `stripscan keys {folder} --client {CLIENT}` and start again")
    return own
