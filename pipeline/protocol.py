"""What the supervisor and its workers say to each other: one of these headers, then a message's frames if any."""

from collections.abc import Sequence
from typing import Any

import msgspec
import zmq

from stripscan.pipeline.wire import Frame

VERSION = 1
Slot = tuple[int, int]  # offset and size in shared memory
NO_SLOT: Slot = (0, 0)


class Header(msgspec.Struct, tag=True, array_like=True):
    pass


class NodeSetup(msgspec.Struct):
    name: str
    path: str
    takes: list[str]


class Setup(msgspec.Struct):
    """All that a worker needs, given on its standard input. Types are named by path."""

    version: int
    endpoint: str
    identity: bytes
    arena_fd: int
    nodes: list[NodeSetup]
    kinds: list[str]
    config_kind: str
    config: bytes
    delay_ms: dict[str, float]
    state: list[bytes] | None


class Credit(Header):
    """To the source: room for one more message per slot."""

    slots: list[Slot]


class Command(Header):
    """To the source, with a message."""


class Stop(Header):
    """To the source: drain and end."""


class Work(Header):
    """To a stage, with a message."""

    slot: Slot


class Quit(Header):
    pass


class Ready(Header):
    state: list[bytes]


class Alive(Header):
    """From a source that has nothing to send."""


class Result(Header):
    """With a message: the source's next, or the answer to a worker's oldest Work.

    It acknowledges the work and carries the checkpoint after it, so the supervisor has both or neither.
    """

    state: list[bytes]
    started_ns: int
    compute_ns: list[int | None]
    blocked_ns: int
    slot: Slot = NO_SLOT  # this and the rest are the source's
    bulk_bytes: int = 0


class Obeyed(Header):
    """The source has taken its oldest Command."""

    state: list[bytes]


class Ended(Header):
    """The source has sent its last."""


class Failed(Header):
    reason: str


class Leaving(Header):
    """The source asks for a fresh process."""

    reason: str
    state: list[bytes]


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(
    Credit | Command | Stop | Work | Quit | Ready | Alive | Result | Obeyed | Ended | Failed | Leaving
).decode
_MORE, _NO_WAIT = int(zmq.SNDMORE), int(zmq.NOBLOCK)  # plain integers: the enums cost more than a send


def send(socket: "zmq.Socket[bytes]", header: Header, frames: Sequence[Frame] = (), to: bytes | None = None) -> None:
    if to is not None:
        socket.send(to, _MORE)
    *most, last = _encode(header), *frames
    for frame in most:
        socket.send(frame, _MORE, copy=False)
    socket.send(last, 0, copy=False)


def receive(socket: "zmq.Socket[bytes]", *, routed: bool = False) -> tuple[bytes, Header, list[Frame]] | None:
    """Return the sender, header and frames of a waiting message, if there is one."""
    try:
        frames: list[Any] = [socket.recv(_NO_WAIT, copy=False)]
    except zmq.Again:
        return None
    while frames[-1].more:
        frames.append(socket.recv(0, copy=False))
    sender = frames.pop(0).bytes if routed else b""
    return sender, _decode(frames[0]), frames[1:]


def path_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"
