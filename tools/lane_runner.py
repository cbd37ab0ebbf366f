"""The thread that keeps a lane's pipeline running."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from stripscan.pipeline.errors import UserError
from stripscan.pipeline.graph import Graph
from stripscan.pipeline.stage import Message
from stripscan.stages.config import Config
from stripscan.stages.events import CoilStarted, Periodic, Published
from stripscan.stages.graph import GRAPH
from stripscan.stages.join.lane import Down, Item, Start
from stripscan.stages.join.soundings import Soundings
from stripscan.stages.messages import CoilStart
from stripscan.stages.publish.requests import EndCoil, StartCoil
from stripscan.stages.publish.settings import StoreSettings
from stripscan.tools.session import Session

log = logging.getLogger(__name__)

RETRY_S = 5


def _sounded(graph: Graph) -> Graph:
    source, *middle, sink = graph.nodes
    source = replace(source, path="stripscan.stages.join.source:SoundedLive", gives=(*source.gives, Soundings))
    return replace(graph, nodes=(source, *middle, replace(sink, gives=(*sink.gives, Soundings))))


class LaneSession(Session):
    """``tell`` is given a camera's soundings, in their place among the batches."""

    def __init__(self, config: Config, tell: Callable[[list[Item]], None]) -> None:
        self.graph, self._tell = _sounded(GRAPH) if config.source.live else GRAPH, tell
        super().__init__(config)

    def _messages(self) -> Generator[Message, None, None]:
        with closing(super()._messages()) as messages:
            for message in messages:
                if isinstance(message, Soundings):
                    self._tell([message])
                else:
                    yield message

    def _retain(self, folder: Path) -> None:
        """The line does that for the whole store."""

    def _obey(self, request: StartCoil | EndCoil, faults: Sequence[str] = ()) -> None:
        raise UserError("this is one lane of a line; send the order to the line")


class LaneRunner:
    """Runs one lane's pipeline, and a camera's again whenever it fails. ``tell`` is given all that it says."""

    def __init__(
        self, config: Config, tell: Callable[[list[Item]], None], may_go_on: Callable[["LaneRunner"], bool]
    ) -> None:
        self.config, self._tell, self._may_go_on = config, tell, may_go_on
        self.recipe, self._coil, self._number = config.recipe, config.source.coil, 0
        self.session: Session | None = None
        self.failure: str | None = None
        self.warm = self.started = False
        self.rows = 0
        self._lock = threading.Lock()  # an order reaches either the present pipeline or the config of the next
        self._stopping = threading.Event()
        self.thread = threading.Thread(target=self._run, name=f"lane {config.camera.name}", daemon=True)

    @property
    def faults(self) -> list[str]:
        session, name = self.session, self.config.camera.name
        if self.failure:
            return [f"gap:camera_offline@{name}"]
        faults = ["starting"] if not self.started else session.faults if session else ["stopped"]
        return [f"{fault}@{name}" for fault in faults]

    def start(self, store: StoreSettings) -> None:
        """With a store, the lane publishes on a free port, where a console finds its health."""
        output = structs.replace(self.config.output, bind="tcp://127.0.0.1:*" if store.dir else "")
        self.config = structs.replace(self.config, store=store, output=output)
        self.thread.start()

    def start_coil(self, order: CoilStart) -> None:
        with self._lock:
            self.recipe, self._coil, self._number = order.recipe, order.coil, self._number + 1
            if self.session:
                self.session.control.commands.append(order)

    def stop(self) -> None:
        with self._lock:
            self._stopping.set()
            if self.session:
                self.session.control.stop()

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._inspect()
                break
            except Exception as error:  # whatever it is, the other lanes go on, and this one is a gap
                if str(error) != self.failure and self.warm and self.config.source.live:
                    expected = isinstance(error, UserError | OSError)
                    log.warning("the lane %r is down: %s", self.config.camera.name, error, exc_info=not expected)
                self.failure = str(error) or repr(error)
                self._tell([Down(self.failure)])
            if not self.config.source.live:
                return
            self._stopping.wait(RETRY_S)
        self._tell([Down()])

    def _inspect(self) -> None:
        with self._lock:
            if self._stopping.is_set():
                return
            source = structs.replace(self.config.source, coil=self._coil)
            config = structs.replace(self.config, source=source, recipe=self.recipe)
            self.session = session = LaneSession(config, self._tell)
            number = self._number
        session.control.may_start = self._is_awaited
        try:
            for batch in session:
                number = self._pass_on(batch, number)
                self.rows = session.tally.totals()["rows_total"]
                while not self._may_go_on(self) and not self._stopping.is_set():
                    session.control.report([])
                    time.sleep(0.01)
        finally:
            session.close()
            self.session = None

    def _is_awaited(self) -> bool:
        self.warm = True
        return self._may_go_on(self)

    def _pass_on(self, batch: Published, number: int) -> int:
        items: list[Item] = []
        for event in batch.decoded:
            if isinstance(event, CoilStarted):
                if self.failure:
                    log.info("the lane %r is back", self.config.camera.name)
                self.started, self.failure = True, None
                items.append(Start(event, number))
                number += 1
            elif not isinstance(event, Periodic):  # the line finds its own, among the joined defects
                items.append(event)
        self._tell([*items, batch.so_far] if batch.so_far else items)
        return number
