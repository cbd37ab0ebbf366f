"""The handle on a running graph."""

import time
from collections import deque
from collections.abc import Callable

from stripscan.pipeline.graph import Graph
from stripscan.pipeline.metrics import Metrics
from stripscan.pipeline.settings import RuntimeSettings
from stripscan.pipeline.stage import Message

STALL_S = 1.0


class Control:
    """A graph as it is placed, the orders for its run, and its condition.

    Safe to use from other threads and from signal handlers.
    """

    def __init__(self, graph: Graph, settings: RuntimeSettings, *, live: bool = False) -> None:
        self.graph, self.settings = graph, settings
        self.live = live
        self.hang_s = settings.hang_s or (3 if live else 30)
        self.groups = graph.place(settings)
        self.metrics = Metrics(self.groups)
        self.commands: deque[Message] = deque()
        self.stopping = False
        #: Asked once the stages are warm; the source waits until it is true.
        self.may_start: Callable[[], bool] = lambda: True
        #: If set, processes that are restarted get this in place of the config that the run began with.
        self.restart_config: object = None
        #: time.monotonic() when every stage was warm and the source began.
        self.started_s: float | None = None
        self._ended = False
        self._faults: list[str] = []
        self._reported_s = time.monotonic()

    def stop(self) -> None:
        """End the run once what has been read is through."""
        self.stopping = True

    def end(self) -> None:
        """Nothing more will come, so the runner's silence is no stall."""
        self._ended = True

    def report(self, faults: list[str]) -> None:
        """The runner's sign of life."""
        self._faults, self._reported_s = faults, time.monotonic()

    @property
    def faults(self) -> list[str]:
        if self._ended:
            return ["stopped"]
        if self.started_s is None:
            return ["starting"]
        return ["stalled"] if time.monotonic() - self._reported_s > STALL_S else self._faults
