"""A subscriber that misses nothing."""

import json
import logging
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import zmq

from stripscan.pipeline.errors import UserError
from stripscan.stages.publish import keys as curve
from stripscan.stages.publish.endpoints import host_of, is_local
from stripscan.stages.publish.log import now
from stripscan.stages.publish.requests import MAX_REQUEST_BYTES, ONLOOKER
from stripscan.stages.publish.settings import DEFAULT_ENDPOINT

log = logging.getLogger(__name__)
Event = dict[str, Any]
REPLY_S = 2.0
ATTEMPTS = 3
MAX_HELD = 10_000
MAX_EVENT_BYTES = 1 << 20


class Client:
    """Yields a pipeline's events in order, each once, fetching from its store any that the subscription missed.

    It starts after ``seq``, or else at the start of the latest coil. To resume in another process, save ``stream``
    and ``seq`` after handling each event, and pass them back. ``keys`` is a client folder from `stripscan keys`.
    """

    def __init__(
        self,
        endpoint: str = DEFAULT_ENDPOINT,
        *,
        seq: int | None = None,
        stream: str | None = None,
        keys: str | Path | None = None,
    ) -> None:
        self.endpoint, self.seq, self.stream = endpoint, seq, stream
        self._keys = keys
        self._control: str | None = None
        self._retry_s, self._failures = 0.0, 0
        self._held: deque[Event] = deque(maxlen=MAX_HELD)  # heard, but waiting for earlier ones
        self._context = zmq.Context()
        self._socket = self._connect(zmq.SUB, endpoint)
        self._socket.subscribe(b"")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._context.destroy(linger=0)

    def __iter__(self) -> Iterator[Event]:
        return self.events()

    def events(self, *, heartbeats: bool = False, timeout_s: float | None = None) -> Iterator[Event]:
        """Yield events until the pipeline has been silent for ``timeout_s``, or for ever.

        An event that could not be stored has no ``seq``; it is yielded as it comes. Nor has one of the type
        ``missed``, which stands for the events ``first`` to ``last`` if the pipeline will not give them out.
        """
        while self._socket.poll(None if timeout_s is None else round(timeout_s * 1000)):
            event: Event = json.loads(self._socket.recv_multipart()[-1])
            if event["type"] == "heartbeat":
                self._follow(event)
                yield from self._catch_up(event["seq"])
                if heartbeats:
                    yield event
            elif event["seq"] is None:
                yield event
            elif self._control:
                self._held.append(event)
                yield from self._catch_up(event["seq"])

    def start_coil(self, coil: str, recipe: str | None = None) -> None:
        """End the open coil and start this one, optionally with another recipe."""
        self._command({"type": "coil_start", "coil": coil, "recipe": recipe})

    def end_coil(self) -> None:
        self._command({"type": "coil_end"})

    def _follow(self, heartbeat: Event) -> None:
        if (control := self._control_of(heartbeat), heartbeat["stream"]) == (self._control, self.stream):
            return
        if self.stream not in (None, heartbeat["stream"]):
            self.seq = 0  # another store, which counts afresh
        elif self.seq is None:
            self.seq = heartbeat["coil_seq"]
        elif self.seq > heartbeat["seq"]:  # as when a store is restored from a backup
            log.warning("the pipeline is at event %d, not past %d; starting at its coil", heartbeat["seq"], self.seq)
            self.seq = heartbeat["coil_seq"]
        self.stream, self._control, self._retry_s, self._failures = heartbeat["stream"], control, 0, 0
        self._held.clear()

    def _control_of(self, heartbeat: Event) -> str:
        control: str = heartbeat["control"]
        if not self.endpoint.startswith("tcp://") or (is_local(control) and is_local(self.endpoint)):
            return control
        # The pipeline knows the port, but not the name by which this computer reaches it.
        return f"tcp://{host_of(self.endpoint)}:{control.rpartition(':')[2]}"

    def _catch_up(self, last: int) -> Iterator[Event]:
        """Yield the events up to ``last``, from those heard and from the store."""
        assert self._control
        assert self.seq is not None
        while self.seq < last:
            if self._held and self._held[0]["seq"] <= self.seq + 1:
                if (event := self._held.popleft())["seq"] > self.seq:
                    self.seq += 1
                    yield event
            elif self._failures >= ATTEMPTS:  # new alarms matter more than old ones that cannot be had
                first, self.seq = self.seq + 1, self._held[0]["seq"] - 1 if self._held else last
                self._failures = 0
                yield {"type": "missed", "seq": None, "time": now(), "first": first, "last": self.seq}
            elif time.monotonic() < self._retry_s:
                return
            elif (page := self._fetch(self._control)) is not None:
                for event in page:
                    self.seq = event["seq"]
                    yield event
                if not page:  # retention has deleted them
                    self.seq = last

    def _fetch(self, control: str) -> list[Event] | None:
        frames = self._ask(control, {"type": "catch_up", "after": self.seq})
        if frames and frames[0]["ok"] and frames[0]["stream"] == self.stream:
            self._failures = 0
            return frames[1:]
        # The pause lets heartbeats from a run that has since ended drain away, so that only a live one fails thrice.
        log.warning("cannot catch up from %s; from another computer that needs keys", control)
        self._retry_s, self._failures = time.monotonic() + 1, self._failures + 1
        return None

    def _command(self, request: Event) -> None:
        if len(json.dumps(request)) > MAX_REQUEST_BYTES:
            raise UserError(f"the request is over {MAX_REQUEST_BYTES >> 10} kB; name a recipe from output.recipes")
        # A subscription of its own gets a fresh heartbeat, and takes no event from `events`.
        with self._connect(zmq.SUB, self.endpoint) as socket:
            socket.subscribe(ONLOOKER)
            control = self._control_of(json.loads(socket.recv_multipart()[-1])) if socket.poll(5000) else None
        frames = self._ask(control, request) if control else []
        if not frames:
            raise UserError(f"no pipeline answers at {self.endpoint}; check that it runs, and the keys if it has any")
        if not frames[0]["ok"]:
            raise UserError(frames[0]["error"])

    def _ask(self, control: str, request: Event) -> list[Event]:
        with self._connect(zmq.REQ, control) as socket:
            socket.send_json(request)
            return list(map(json.loads, socket.recv_multipart())) if socket.poll(round(REPLY_S * 1000)) else []

    def _connect(self, kind: int, endpoint: str) -> "zmq.Socket[bytes]":
        socket = self._context.socket(kind)
        socket.linger, socket.maxmsgsize, socket.ipv6 = 0, MAX_EVENT_BYTES, "[" in endpoint
        socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 5, 2  # finds a rebooted host
        try:
            if self._keys:
                curve.secure_client(socket, Path(self._keys))
            socket.connect(endpoint)
        except zmq.ZMQError as error:
            socket.close()
            raise UserError(f"{endpoint!r} is not an endpoint; give one like {DEFAULT_ENDPOINT}") from error
        return socket
