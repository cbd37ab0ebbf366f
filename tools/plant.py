"""A run's side of the PLC link and of the MQTT feed. The protocols themselves run in other processes."""

import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from stripscan.pipeline.companion import Attendant
from stripscan.stages.config import Config
from stripscan.stages.events import Published
from stripscan.stages.publish.plant.bookmark import Bookmark
from stripscan.stages.publish.plant.panel import Latch, Obey, Panel, Speed
from stripscan.stages.publish.plant.status import FeedSetup, FeedStatus
from stripscan.stages.publish.plant.tags import Display, Write
from stripscan.tools.extras import require

PACKAGE = "stripscan.stages.publish.plant"
LIBRARIES = {"opc.tcp": "asyncua", "modbus": "pymodbus"}
SAVE_EVERY_S = 0.2
Faults = Callable[[], list[str]]


def require_libraries(config: Config) -> None:
    for address in config.plc.addresses:
        require(LIBRARIES[address.scheme], "plant", "the PLC link")
    if config.mqtt.broker:
        require("paho", "plant", "MQTT")


class PlcLink:
    """With a ``store``, an alarm that nobody has acknowledged outlives the run."""

    def __init__(self, config: Config, store: Path | None, faults: Faults, obey: Obey, scale_speed: Speed) -> None:
        self._bookmark = Bookmark(store, "plc", config.camera.name, Latch) if store else None
        latch = self._bookmark.load() if self._bookmark else Latch()
        self._panel = Panel(config.plc.min_severity, obey, latch, scale_speed)
        self._faults, self._closing, self._saved_s = faults, False, 0.0
        setup = msgspec.msgpack.encode(config.plc)
        self._attendant = Attendant("the PLC link", f"{PACKAGE}.plc:main", setup, self._answer)

    def publish(self, batch: Published) -> None:
        self._panel.add(batch)

    def close(self) -> None:
        self._closing = True
        self._attendant.close(grace_s=3)
        if self._bookmark:
            self._bookmark.save(self._panel.read([])[1])

    def _answer(self, question: bytes) -> bytes:
        for write in msgspec.msgpack.decode(question, type=list[Write]):
            self._panel.write(write)
        closing = self._closing
        values, latch = self._panel.read(["stopped"] if closing else self._faults())
        if self._bookmark and not closing and time.monotonic() - self._saved_s >= SAVE_EVERY_S:
            self._saved_s = time.monotonic()
            self._bookmark.save(latch)
        return msgspec.msgpack.encode(Display(values, latch.count, closing))


class MqttFeed:
    """The feeder reads the events from the store; it is told here only how far they are durable."""

    def __init__(self, config: Config, faults: Faults, seq: int) -> None:
        assert config.store.dir
        self._faults, self._closing = faults, False
        self._last = Published(events=[], seq=seq, so_far=None, faults=[])
        setup = msgspec.msgpack.encode(FeedSetup(config.mqtt, config.store.dir, config.camera.name))
        self._attendant = Attendant("the MQTT feed", f"{PACKAGE}.feeder:main", setup, self._answer)

    def publish(self, batch: Published) -> None:
        self._last = batch

    def close(self) -> None:
        self._closing = True
        self._attendant.close(grace_s=40)

    def _answer(self, _: bytes) -> bytes:
        closing, last = self._closing, self._last  # in this order, so that the last seq is never missed
        faults = ["stopped"] if closing else self._faults()
        return msgspec.msgpack.encode(FeedStatus(last.seq, faults, last.so_far, closing))
