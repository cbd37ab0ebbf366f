"""What a stage is, as the runtime sees it.

A graph is a chain. The source makes messages; every later stage turns one message into one message. A message of a
type that a stage does not take passes it by untouched.
"""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import msgspec


class Message(msgspec.Struct, tag=True, kw_only=True):
    """Anything that travels between stages. Fields may hold NumPy arrays, which a receiver must treat as read-only
    and must copy if it keeps them past the call."""


In = TypeVar("In", bound=Message)
Out = TypeVar("Out", bound=Message)


class Part:
    """What sources and stages share. Each is built as ``Class(config)`` in the process that runs it, and is warm
    (kernels compiled, files open) when that returns."""

    def checkpoint(self) -> bytes:
        """Return all that a successor needs to carry on. Taken after every message, so keep it small."""
        return b""

    def restore(self, state: bytes) -> None:
        """Carry on from a predecessor's checkpoint."""

    def flush(self) -> None:
        """Make side effects durable. Called before results leave the process, once for all that were ready."""

    def close(self) -> None:
        """Release files and devices."""


class Stage(Part, ABC, Generic[In, Out]):
    """One step of the chain. A stateless stage's result depends on its input alone."""

    @abstractmethod
    def process(self, message: In) -> Out: ...


class Source(Part, ABC):
    """The head of the chain."""

    @abstractmethod
    def read(self) -> Message | None:
        """Return the next message, or None if none came within about 50 ms. Raise StopIteration after the last."""

    def idle(self) -> None:
        """Called again and again in place of ``read`` while the pipeline has no room. A source that cannot wait
        takes in what has arrived, without blocking for more than a few milliseconds, and accounts for it."""

    def command(self, message: Message) -> None:
        """Take an order from outside. Its effect must show in the next checkpoint."""

    @abstractmethod
    def stop(self) -> None:
        """Take no more input; ``read`` then hands out what is pending, and ends."""
