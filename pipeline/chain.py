"""The stages of one process, run one after another and timed."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pkgutil import resolve_name
from typing import Any

from stripscan.pipeline.graph import Node
from stripscan.pipeline.stage import Message, Source

Timed = tuple[Message, list[int | None]]


class Chain(ExitStack):
    """Builds the stages, and closes them on exit. ``source`` stands in for the first."""

    def __init__(
        self, nodes: Sequence[Node], config: object, delay_ms: Mapping[str, float], source: Source | None = None
    ) -> None:
        super().__init__()
        self._nodes = nodes
        self._delays_s = [delay_ms.get(node.name, 0) / 1000 for node in nodes]
        self._reading_ns = 0
        self.parts: list[Any] = []
        with ExitStack() as built:
            for node in nodes:
                self.parts.append(source if source and not self.parts else resolve_name(node.path)(config))
                built.callback(self.parts[-1].close)
            self.push(built.pop_all())

    def read(self) -> Timed | None:
        """Take a message from the source through the stages after it."""
        # CPU time, since waiting for a camera is not work.
        start_ns = time.process_time_ns()
        message = self.parts[0].read()
        self._reading_ns += time.process_time_ns() - start_ns
        if message is None:
            return None
        if self._delays_s[0]:
            time.sleep(self._delays_s[0])
        reading_ns, self._reading_ns = self._reading_ns + round(self._delays_s[0] * 1e9), 0
        message, spent_ns = self.process(message, first=1)
        return message, [reading_ns, *spent_ns]

    def process(self, message: Message, first: int = 0) -> Timed:
        spent_ns: list[int | None] = []
        for index in range(first, len(self.parts)):
            if type(message) not in self._nodes[index].takes:
                spent_ns.append(None)
                continue
            start_ns = time.monotonic_ns()
            message = self.parts[index].process(message)
            if self._delays_s[index]:
                time.sleep(self._delays_s[index])
            spent_ns.append(time.monotonic_ns() - start_ns)
        return message, spent_ns

    def flush(self) -> None:
        for part in self.parts:
            part.flush()

    def checkpoint(self) -> list[bytes]:
        return [part.checkpoint() for part in self.parts]

    def restore(self, states: Sequence[bytes]) -> None:
        for part, state in zip(self.parts, states, strict=True):
            part.restore(state)
