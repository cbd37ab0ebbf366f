"""One run of the pipeline, with its store and outputs."""

import shutil
import signal
import sqlite3
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from msgspec import structs

from stripscan.pipeline.control import Control
from stripscan.pipeline.errors import UserError
from stripscan.pipeline.inline import run_inline
from stripscan.pipeline.scratch import scratch_folder
from stripscan.pipeline.stage import Message, Source
from stripscan.pipeline.supervisor import run_processes
from stripscan.stages.config import Config
from stripscan.stages.events import Published
from stripscan.stages.graph import GRAPH
from stripscan.stages.messages import CoilEnd, CoilStart
from stripscan.stages.publish.database import default_store
from stripscan.stages.publish.log import Log
from stripscan.stages.publish.models import keep_model
from stripscan.stages.publish.outlet import Outlet
from stripscan.stages.publish.recovery import close_interrupted, exclusive
from stripscan.stages.publish.requests import EndCoil, StartCoil
from stripscan.stages.publish.reserve import Reserve
from stripscan.tools.console.launch import console_beside
from stripscan.tools.orders import recipe_for, scale_speed_m_s
from stripscan.tools.outputs import Outputs
from stripscan.tools.plant import MqttFeed, PlcLink, require_libraries
from stripscan.tools.retention import retaining
from stripscan.tools.tally import Tally


class Session(ExitStack):
    """Claims the store and the sockets when built, runs while iterated, and releases everything on exit.

    ``source`` replaces the configured one, in an inline run.
    """

    graph = GRAPH

    def __init__(self, config: Config, source: Source | None = None) -> None:
        super().__init__()
        self.config, self._source, self._recipe = config, source, config.recipe
        self.control = Control(self.graph, config.runtime, live=config.source.live)
        self.tally = Tally()
        self.outlet: Outlet | None = None
        self._recovered: list[Published] = []
        self._kept_store: Path | None = None  # not a temporary one
        self._last_event_s = 0.0
        self._links: list[MqttFeed | PlcLink] = []
        self._order_lock = threading.Lock()
        try:
            require_libraries(config)
            self._outputs = self.enter_context(closing(Outputs(config.output, self._inputs(), live=config.source.live)))
            self._open_store()
            if config.output.console:
                self.enter_context(console_beside(Path(self.config.store.dir or ""), config.output))
            if config.mqtt.broker:
                feed = MqttFeed(self.config, lambda: self.faults, self._recovered[0].seq)
                self._links.append(self.enter_context(closing(feed)))
            if config.plc.addresses:  # last, so that it is the first to tell of the run's end
                link = PlcLink(config, self._kept_store, lambda: self.faults, self._obey, self._scale_speed_m_s)
                self._links.append(self.enter_context(closing(link)))
            if config.output.metrics:
                from stripscan.tools.prometheus import serving

                self.enter_context(serving(config.output.metrics, self))
        except BaseException:
            self.close()
            raise

    def __iter__(self) -> Iterator[Published]:
        messages = self.enter_context(closing(self._messages()))
        try:
            for batch in messages:
                assert isinstance(batch, Published)
                while self._recovered:
                    self._emit(self._recovered.pop())
                self._emit(batch)
                self.tally.add(batch)
                self._last_event_s = time.monotonic()
                yield batch
            self._check_complete()
        finally:
            self.control.end()
            if self.control.started_s or self.control.stopping:
                self._outputs.write_summary(self.summary())

    @property
    def faults(self) -> list[str]:
        return [*self.control.faults, *self.tally.faults]

    def summary(self) -> dict[str, Any]:
        seconds = max(0, self._last_event_s - (self.control.started_s or self._last_event_s))
        metrics = self.control.metrics
        figures = {"seconds": round(seconds, 4), "busiest_stage": metrics.busiest, "stages": metrics.summary()}
        return {"version": 1, **self.tally.totals(), **figures}

    def _messages(self) -> Generator[Message, None, None]:
        if self.config.runtime.placement == "inline":
            return run_inline(self.control, self.config, self._source)
        return run_processes(self.control, self.config)

    def _inputs(self) -> list[str]:
        return [name for name in (self.config.source.path, self.config.detector.model) if name]

    def _check_complete(self) -> None:
        """A camera's run carries on through what fails a replay, which can be run again."""
        if self.config.source.live:
            return
        if self.tally.damage:
            raise UserError(self.tally.damage)
        if (lost := self.tally.totals()["events_not_stored"]) and not self.control.stopping:
            raise UserError(f"{lost} events could not be stored in {self.config.store.dir}; make room and run it again")

    def _open_store(self) -> None:
        config, store = self.config, self.config.store
        if config.output.wait_for_subscriber and not config.output.bind:
            raise UserError("there is no subscriber to wait for with ZeroMQ off; give --bind an endpoint")
        if store.dir is None and config.source.live:
            store = structs.replace(store, dir=str(default_store()))
        kept = store.dir is not None
        if not kept and config.source.record:
            raise UserError("a recording needs a store to go in; add --out DIR")
        if not kept and config.mqtt.broker:
            raise UserError("MQTT is fed from a store, so that an outage loses nothing; add --out DIR")
        if not kept and config.output.bind:  # subscribers catch up from a log, if only while the run lasts
            crops = store.crops and bool(config.output.console)
            store = structs.replace(store, dir=str(self.enter_context(scratch_folder())), crops=crops, reserve_mb=0)
        self.config = structs.replace(config, store=store)
        if store.dir is None:
            return
        folder = Path(store.dir)
        try:
            log = self._take_over(folder)
        except UserError:
            if not folder.is_dir() or shutil.disk_usage(folder).free > 1 << 20:
                raise
            Reserve(folder, store.reserve_mb).spend()  # a full disk must not keep a service from starting
            log = self._take_over(folder)
        if config.output.bind:
            self.outlet = outlet = self.enter_context(Outlet(config.output, log, self.control, self._obey))
            self.control.may_start = lambda: outlet.subscribed or not config.output.wait_for_subscriber
        # Someone may train over the model's file, and a restarted worker must not differ from the others.
        if (model := keep_model(folder, config.detector.model)) and model.exists():
            detector = structs.replace(config.detector, model=str(model))
            self.control.restart_config = structs.replace(self.config, detector=detector)
        if kept:
            self._kept_store = folder
            self._retain(folder)

    def _take_over(self, folder: Path) -> Log:
        try:
            with ExitStack() as stack:
                log = stack.enter_context(closing(Log(folder, self.config.camera.name)))
                stack.enter_context(exclusive(folder, log.camera))
                self._recovered = [Published(events=close_interrupted(log), seq=log.last_seq, so_far=None, faults=[])]
                self.push(stack.pop_all())
        except sqlite3.Error as error:
            raise UserError(f"cannot write to the store in {folder} ({error}); free space or change --out") from error
        return log

    def _retain(self, folder: Path) -> None:
        self.enter_context(retaining(folder, self.config.store, self._inputs()))

    def _emit(self, batch: Published) -> None:
        batch.faults += self._outputs.faults
        if self.outlet:
            self.outlet.publish(batch)
        for link in self._links:
            link.publish(batch)
        self._outputs.write_events(batch.events)

    def _obey(self, request: StartCoil | EndCoil, faults: Sequence[str] = ()) -> None:
        if isinstance(request, EndCoil):
            self.control.commands.append(CoilEnd())
            return
        with self._order_lock:  # the outlet and the PLC link each have a thread
            self._recipe = recipe_for(request, self.config, self._recipe)
            self.control.commands.append(CoilStart(coil=request.coil, recipe=self._recipe, faults=list(faults)))

    def _scale_speed_m_s(self) -> float | None:
        return scale_speed_m_s(self.config, self._recipe)


@contextmanager
def draining_on_signals(control: Control) -> Iterator[None]:
    """SIGINT and SIGTERM end the run cleanly. A second Ctrl-C, a moment later, ends it at once."""
    first_s: list[float] = []

    def handle(number: int, _: object) -> None:
        first_s[:] = first_s or [time.monotonic()]
        if number == signal.SIGINT and time.monotonic() - first_s[0] > 0.5:  # launchers repeat a signal at once
            raise KeyboardInterrupt
        control.stop()

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
