"""One run of the pipeline, with its store and outputs."""

import json
import signal
import sqlite3
import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs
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
from stripscan.stages.publish.log import Log
from stripscan.stages.publish.outlet import Outlet
from stripscan.stages.publish.recovery import close_interrupted, exclusive
from stripscan.stages.publish.requests import EndCoil, StartCoil
from stripscan.tools.console.launch import console_beside
from stripscan.tools.orders import recipe_for
from stripscan.tools.plant import MqttFeed, PlcLink, require_libraries
from stripscan.tools.retention import retaining
from stripscan.tools.tally import Tally


class Session(ExitStack):
    """Claims the store and the sockets when built, runs while iterated, and releases everything on exit.

    ``source`` replaces the configured one, in an inline run.
    """

    def __init__(self, config: Config, source: Source | None = None) -> None:
        super().__init__()
        self.config, self._source, self._recipe = config, source, config.recipe
        self.control = Control(GRAPH, config.runtime, live=config.source.live)
        self.tally = Tally()
        self.outlet: Outlet | None = None
        self._recovered: list[Published] = []
        self._events_file: BinaryIO | None = None
        self._last_event_s = 0.0
        self._links: list[MqttFeed | PlcLink] = []
        self._order_lock = threading.Lock()
        try:
            require_libraries(config)
            self._check_outputs()
            self._open_store()
            if config.output.console:
                self.enter_context(console_beside(Path(self.config.store.dir or ""), config.output))
            if config.mqtt.broker:
                feed = MqttFeed(self.config, lambda: self.faults, self._recovered[0].seq)
                self._links.append(self.enter_context(closing(feed)))
            if config.plc.addresses:  # last, so that it is the first to tell of the run's end
                self._links.append(self.enter_context(closing(PlcLink(config, lambda: self.faults, self._obey))))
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
            if self.tally.damage and not self.config.source.live:
                raise UserError(self.tally.damage)
        finally:
            if self.config.output.summary and self.control.started_s:
                Path(self.config.output.summary).write_text(json.dumps(self.summary(), indent=2) + "\n")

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
            return run_inline(GRAPH, self.config, self.control, self._source)
        return run_processes(GRAPH, self.config, self.control)

    def _inputs(self) -> list[str]:
        return [name for name in (self.config.source.path, self.config.detector.model) if name]

    def _check_outputs(self) -> None:
        """Fail now rather than after the coil, and overwrite nothing before there is something to write."""
        output = self.config.output
        names = [name for name in (output.events, output.summary) if name and name != "-"]
        taken = [Path(name).resolve() for name in self._inputs()]
        for path in map(Path, names):
            if path.resolve() in taken and not path.is_char_device():
                raise UserError(f"{path} is named twice and would be overwritten; choose another file for the output")
            taken.append(path.resolve())
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.is_fifo():
                existed = path.exists()
                path.open("ab").close()
                if not existed:
                    path.unlink()
        if output.wait_for_subscriber and not output.bind:
            raise UserError("there is no subscriber to wait for with ZeroMQ off; give --bind an endpoint")

    def _open_store(self) -> None:
        config, store = self.config, self.config.store
        if store.dir is None and config.source.live:
            store = structs.replace(store, dir=str(platformdirs.user_data_path("stripscan") / "store"))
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
            log = self.enter_context(closing(Log(folder, config.camera.name)))
            self.enter_context(exclusive(folder, config.camera.name))
            if config.output.bind:
                self.outlet = outlet = self.enter_context(Outlet(config.output, log, self.control, self._obey))
                self.control.may_start = lambda: outlet.subscribed or not config.output.wait_for_subscriber
            self._recovered = [Published(events=close_interrupted(log), seq=log.last_seq, so_far=None, faults=[])]
        except sqlite3.Error as error:
            raise UserError(f"cannot write to the store in {folder} ({error}); free space or change --out") from error
        if kept:
            self._retain(folder)

    def _retain(self, folder: Path) -> None:
        self.enter_context(retaining(folder, self.config.store))

    def _emit(self, batch: Published) -> None:
        if self.outlet:
            self.outlet.publish(batch)
        for link in self._links:
            link.publish(batch)
        if batch.events and (name := self.config.output.events):
            if self._events_file is None:
                self._events_file = sys.stdout.buffer if name == "-" else self.enter_context(Path(name).open("wb"))  # noqa: SIM115
            self._events_file.write(b"".join(body + b"\n" for _, body in batch.events))
            self._events_file.flush()

    def _obey(self, request: StartCoil | EndCoil) -> None:
        if isinstance(request, EndCoil):
            self.control.commands.append(CoilEnd())
            return
        with self._order_lock:  # the outlet and the PLC link each have a thread
            self._recipe = recipe_for(request, self.config, self._recipe)
            self.control.commands.append(CoilStart(coil=request.coil, recipe=self._recipe))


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
