"""The process that sends a store's events to the broker, from a cursor that moves only when the broker has them."""

import logging
import time
from collections import deque
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from stripscan.pipeline.companion import Channel, Tether
from stripscan.stages.publish.log import Log, encode, now
from stripscan.stages.publish.plant.bookmark import Bookmark
from stripscan.stages.publish.plant.broker import Connection, Health, Page, Resend, topic_of
from stripscan.stages.publish.plant.status import FeedSetup, FeedStatus

log = logging.getLogger(__name__)

TICK_S = 0.02
STALE_S = 1.0
HEALTH_EVERY_S = 1.0
PAGE = 200
DOUBT_S = 5  # a broker that dies may not have saved what it acknowledged this lately
PATIENCE_S, LONGEST_DRAIN_S = 5, 30  # at the run's end: without progress, and in all
_ROWS = "SELECT seq, type, body FROM events WHERE camera = ? AND seq > ? AND seq <= ? ORDER BY seq LIMIT ?"


class Cursor(msgspec.Struct):
    version: Literal[1] = 1
    stream: str = ""
    seq: int = 0


class Feeder(Connection):
    def __init__(self, setup: FeedSetup, events: Log, tether: Tether) -> None:
        # The stream is part of the id, so that two computers with one camera name do not evict each other.
        super().__init__(setup.settings, f"stripscan{events.stream[:14]}")
        self._log, self._tether, self._topic = events, tether, topic_of(setup.settings, setup.camera)
        self._properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
        self._properties.UserProperty = ("stream", events.stream)
        self._bookmark = Bookmark(events.folder, "mqtt", setup.camera, Cursor)
        cursor = self._bookmark.load()
        self._delivered = self._sent = min(cursor.seq, events.last_seq) if cursor.stream == events.stream else 0
        self._history = deque([(time.monotonic(), self._delivered)])  # of the cursor, over the last DOUBT_S
        self._in_flight: dict[int, int | None] = {}  # each message's seq, by its id
        self._status = FeedStatus(self._delivered, ["starting"])
        self._told: list[str] | None = None
        self._told_s = self._asked_s = 0.0
        self._refusal: str | None = None
        self._resend_after: int | None = None

    def run(self) -> None:
        self._save()
        self._ask()  # before the first try to connect, which the run must not wait for
        while not self._status.closing:
            self._step()
        deadline_s = time.monotonic() + LONGEST_DRAIN_S
        while self._waiting and time.monotonic() < deadline_s and self._drain():
            pass
        self._told, deadline_s = None, time.monotonic() + 1
        while self.connected and (self._in_flight or self._told is None) and time.monotonic() < deadline_s:
            self._step()
        self._save()
        self.leave()
        if self._waiting:
            log.warning("%d events have not reached the broker; the next run on this store sends them", self._waiting)

    def prepare(self, client: Client) -> None:
        will = Health(camera=self._log.camera, stream=self._log.stream, healthy=False, faults=["offline"])
        client.will_set(f"{self._topic}/health", encode(will), qos=1, retain=True)
        client.on_publish, client.on_message = self._on_publish, self._on_resend

    def greet(self, client: Client) -> None:
        self._sent, self._told = self._delivered, None
        client.subscribe(f"{self._topic}/resend", qos=0)

    def drop(self, reason: str) -> None:
        if self.connected and not self._refusal:
            self._delivered = self._history[0][1]
        self._history = deque([(time.monotonic(), self._delivered)])
        self._in_flight, self._refusal = {}, None
        self._save()
        super().drop(reason)

    @property
    def _waiting(self) -> int:
        return self._status.seq - self._delivered

    @property
    def _room(self) -> int:
        return self.window - len(self._in_flight)

    def _drain(self) -> bool:
        before, deadline_s = self._delivered, time.monotonic() + PATIENCE_S
        while self._delivered <= before and time.monotonic() < deadline_s:
            self._step()
        return self._delivered > before

    def _step(self) -> None:
        if time.monotonic() - self._asked_s >= TICK_S:
            self._ask()
        if self.connected:
            self._send_health()
            self._send_page()
            self._send_events()
        self.spin(TICK_S)
        if self._refusal:
            self.drop(self._refusal)

    def _ask(self) -> None:
        self._asked_s = time.monotonic()
        if answer := self._tether.ask(bytes):
            self._status = msgspec.msgpack.decode(answer, type=FeedStatus)

    def _send_events(self) -> None:
        if self._sent >= self._status.seq or self._room < self.window / 2:
            return
        rows = self._rows(self._sent, self._status.seq, self._room)
        for seq, kind, body in rows:
            self._publish(f"events/{kind}", body.encode(), seq)
            self._sent = seq
        if not rows and not self._in_flight:  # retention has deleted them
            self._sent = self._delivered = self._status.seq

    def _send_health(self) -> None:
        now_s = time.monotonic()
        faults = ["stalled"] if self._tether.age_s > STALE_S else self._status.faults
        if (faults == self._told and now_s - self._told_s < HEALTH_EVERY_S) or not self._room:
            return
        health = Health(
            camera=self._log.camera,
            stream=self._log.stream,
            time=now(),
            healthy=not faults,
            faults=faults,
            seq=self._delivered,
            waiting=max(0, self._waiting),
            coil=self._status.coil,
        )
        self._publish("health", encode(health), retain=True)
        self._told, self._told_s = faults, now_s
        self._history.append((now_s, self._delivered))
        while now_s - self._history[1][0] > DOUBT_S:
            self._history.popleft()
        self._save()

    def _send_page(self) -> None:
        if (after := self._resend_after) is None or not self._room:
            return
        rows = self._rows(after, self._status.seq, PAGE)
        up_to = rows[-1][0] if len(rows) == PAGE else self._status.seq
        page = Page(stream=self._log.stream, after=after, up_to=up_to, events=[msgspec.Raw(row[2]) for row in rows])
        self._publish("resent", encode(page))
        self._resend_after = None

    def _rows(self, after: int, up_to: int, limit: int) -> list[tuple[int, str, str]]:
        return self._log.db.execute(_ROWS, (self._log.camera, after, up_to, limit)).fetchall()

    def _publish(self, topic: str, body: bytes, seq: int | None = None, *, retain: bool = False) -> None:
        assert self.client
        self._in_flight[self.client.publish(f"{self._topic}/{topic}", body, 1, retain, self._properties).mid] = seq

    def _on_publish(self, _: Client, __: Any, mid: int, reason: ReasonCode, ___: Any) -> None:
        seq = self._in_flight.pop(mid, None)
        if reason.is_failure:
            self._refusal = f"it refused a message: {reason}; let this user write to {self._topic}/#"
        elif not self._refusal:
            if seq:  # brokers acknowledge in the order they received
                self._delivered = seq
            if seq or not self._waiting:
                self.recovered()

    def _on_resend(self, _: Client, __: Any, message: MQTTMessage) -> None:
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            self._resend_after = msgspec.json.decode(message.payload, type=Resend).after

    def _save(self) -> None:
        self._bookmark.save(Cursor(stream=self._log.stream, seq=self._delivered))


def main(channel: Channel) -> None:
    setup = msgspec.msgpack.decode(channel.receive() or b"", type=FeedSetup)
    with closing(Log(Path(setup.store), setup.camera)) as events:
        Feeder(setup, events, Tether(channel)).run()
