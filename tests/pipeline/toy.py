"""A small graph that has nothing to do with steel: it sums arrays, and misbehaves on request."""

import os
import signal
import time
from pathlib import Path

import msgspec
import numpy as np

from stripscan.pipeline.errors import RestartRequest, UserError
from stripscan.pipeline.graph import Graph, Node
from stripscan.pipeline.stage import Message, Source, Stage


class Config(msgspec.Struct):
    count: int = 60
    size: int = 50_000
    folder: str = ""
    #: (stage, number, what): `kill`, `stop`, `leave` and `refuse` happen once, `poison` every time.
    faults: list[tuple[str, int, str]] = []


class Block(Message):
    number: int
    values: np.ndarray


class Sum(Message):
    number: int
    value: int | None


class Note(Message):
    text: str


class Total(Message):
    number: int
    value: int | None
    running: int


def values_of(number, size):
    return np.random.default_rng(number).integers(0, 256, size, np.uint8)


def misbehave(config, stage, number):
    for where, when, what in config.faults:
        marker = Path(config.folder, f"{where}-{when}-{what}")
        if (where, when) != (stage, number) or (what != "poison" and marker.exists()):
            continue
        marker.touch()
        if what == "refuse":
            raise UserError("bad block")
        if what == "leave":
            raise RestartRequest("unplugged")
        os.kill(os.getpid(), signal.SIGSTOP if what == "stop" else signal.SIGKILL)


class Count(Source):
    def __init__(self, config):
        self.config, self.next, self.notes, self.stopped = config, 0, [], False
        self.buffer = np.empty(config.size, np.uint8)  # reused, as a camera's is

    def read(self):
        if self.notes:
            return Note(self.notes.pop(0))
        if self.stopped or self.next == self.config.count:
            raise StopIteration
        misbehave(self.config, "count", self.next)
        Path(self.config.folder, "read").write_text(str(self.next))
        self.buffer[:] = values_of(self.next, self.config.size)
        self.next += 1
        return Block(self.next - 1, self.buffer)

    def command(self, message):
        self.notes.append(message.text)

    def stop(self):
        self.stopped = True

    def checkpoint(self):
        return msgspec.msgpack.encode((self.next, self.notes))

    def restore(self, state):
        self.next, self.notes = msgspec.msgpack.decode(state)


class Dawdle(Stage):
    """Takes an uneven time, so that replicas finish out of order."""

    def __init__(self, config):
        self.config = config

    def process(self, message):
        time.sleep(0.01 * (message.number % 5 == 0))
        return message


class Add(Dawdle):
    def process(self, message):
        misbehave(self.config, "add", message.number)
        return Sum(message.number, int(message.values.sum()))


class Accumulate(Stage):
    def __init__(self, config):
        self.config, self.running = config, 0

    def process(self, message):
        self.running += message.value or 0
        misbehave(self.config, "accumulate", message.number)
        return Total(message.number, message.value, self.running)

    def checkpoint(self):
        return str(self.running).encode()

    def restore(self, state):
        self.running = int(state)


GRAPH = Graph(
    nodes=(
        Node("count", f"{__name__}:Count", (), (Block, Note), stateful=True),
        Node("dawdle", f"{__name__}:Dawdle", (Block,), (Block,)),
        Node("add", f"{__name__}:Add", (Block,), (Sum,)),
        Node("accumulate", f"{__name__}:Accumulate", (Sum,), (Total, Note), stateful=True),
    ),
    salvage=lambda message: Sum(message.number, None) if isinstance(message, Block) else None,
    farewell=Note("farewell"),
)
