"""A subscriber that misses nothing."""

import json
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import zmq

from stripscan.pipeline.errors import UserError
from stripscan.stages.publish import keys as curve
from stripscan.stages.publish.settings import DEFAULT_ENDPOINT

log = logging.getLogger(__name__)
Event = dict[str, Any]
REPLY_S = 2.0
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
        self._retry_s = 0.0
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

        An event that could not be stored has no ``seq``; it is yielded as it comes.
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
            elif self._control and self.seq is not None:
                yield from self._catch_up(event["seq"] - 1)
                if event["seq"] == self.seq + 1:
                    self.seq += 1
                    yield event

    def start_coil(self, coil: str, recipe: str | None = None) -> None:
        """End the open coil and start this one, optionally with another recipe."""
        self._command({"type": "coil_start", "coil": coil, "recipe": recipe})

    def end_coil(self) -> None:
        self._command({"type": "coil_end"})

    def _follow(self, heartbeat: Event) -> None:
        if self.stream not in (None, heartbeat["stream"]):
            self.seq = 0  # another store, which counts afresh
        elif self.seq is None:
            self.seq = heartbeat["coil_seq"]
        control = self._control_of(heartbeat)
        if control != self._control:
            self._retry_s = 0
        self.stream, self._control = heartbeat["stream"], control

    def _control_of(self, heartbeat: Event) -> str:
        control: str = heartbeat["control"]
        if not self.endpoint.startswith("tcp://") or (curve.is_local(control) and curve.is_local(self.endpoint)):
            return control
        # The pipeline knows the port, but not the name by which this computer reaches it.
        return f"tcp://{curve.host_of(self.endpoint)}:{control.rpartition(':')[2]}"

    def _catch_up(self, last: int) -> Iterator[Event]:
        while self._control and self.seq is not None and self.seq < last and time.monotonic() >= self._retry_s:
            frames = self._ask(self._control, {"type": "catch_up", "after": self.seq})
            if not frames or not frames[0]["ok"] or frames[0]["stream"] != self.stream:
                # Later events are held back meanwhile, and fetched too.
                log.warning("cannot catch up from %s yet; from another computer that needs keys", self._control)
                self._retry_s = time.monotonic() + REPLY_S
                return
            for event in frames[1:]:
                self.seq = event["seq"]
                yield event
            if len(frames) == 1:  # retention has deleted them
                self.seq = max(last, frames[0]["seq"])

    def _command(self, request: Event) -> None:
        # A subscription of its own gets a fresh heartbeat, and takes no event from `events`.
        with self._connect(zmq.SUB, self.endpoint) as socket:
            socket.subscribe(b"heartbeat")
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
