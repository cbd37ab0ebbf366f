"""Brings other computers' events from the broker into one store, each once and in order, under its own name and seq."""

import logging
import re
import sqlite3
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
import zmq
from paho.mqtt.client import Client, MQTTMessage

from stripscan.pipeline.errors import UserError
from stripscan.stages.events import Defect, Heartbeat, Sighting, StoredEvent
from stripscan.stages.publish.log import Log, encode, now
from stripscan.stages.publish.plant.bookmark import Bookmark
from stripscan.stages.publish.plant.broker import Connection, Health, Page, Resend, topic_of
from stripscan.stages.publish.plant.feeder import Cursor
from stripscan.stages.publish.plant.settings import MqttSettings
from stripscan.stages.publish.recovery import exclusive

log = logging.getLogger(__name__)

SESSION_S = 7 * 86400  # how long the broker keeps events for a collector that is away
ASK_AGAIN_S = 2
MAX_CAMERAS = 200
_decode = msgspec.json.Decoder(StoredEvent).decode


@dataclass
class _Remote:
    log: Log
    latest: int = 0  # the highest seq that it is known to have
    asked: tuple[int, float] = (-1, 0.0)  # after which seq, and when
    faults: list[str] | None = None


class Collector(Connection):
    """A message is stored before it is acknowledged, and whatever the broker lost is asked for again."""

    def __init__(self, settings: MqttSettings, store: Path, client_id: str, stack: ExitStack) -> None:
        super().__init__(settings, client_id, SESSION_S)
        self._settings, self._store, self._stack = settings, store, stack
        self._remotes: dict[str, _Remote] = {}
        self._said: set[str] = set()
        # The console hears of each camera's health here, as it would from a pipeline on this computer.
        self._beats = stack.enter_context(stack.enter_context(zmq.Context()).socket(zmq.PUB))
        self._beats.linger = 0
        self._beats.bind("tcp://127.0.0.1:*")

    def prepare(self, client: Client) -> None:
        client.on_message, client.on_subscribe = self._on_message, self._on_subscribe

    def greet(self, client: Client) -> None:
        qualities = {"events/+": 1, "health": 0, "resent": 0}  # only events are worth a place in the broker's queue
        client.subscribe([(f"{self._settings.topic}/+/{topic}", qos) for topic, qos in qualities.items()])

    def spin(self, timeout_s: float) -> None:
        super().spin(timeout_s)
        for camera, remote in self._remotes.items():
            seq = remote.log.last_seq
            due = remote.asked[0] != seq or time.monotonic() - remote.asked[1] > ASK_AGAIN_S
            if self.client and self.connected and seq < remote.latest and due:
                remote.asked = seq, time.monotonic()
                self.client.publish(f"{topic_of(self._settings, camera)}/resend", encode(Resend(seq)))

    def _on_subscribe(self, _: Client, __: Any, ___: int, reasons: list[Any], ____: Any) -> None:
        if any(reason.is_failure for reason in reasons):
            self.complain(f"it refused the subscription; let this user read {self._settings.topic}/#")
        else:
            self.recovered()

    def _on_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        name, _slash, rest = message.topic.removeprefix(f"{self._settings.topic}/").partition("/")
        camera = unquote(name)
        try:
            if camera in self._remotes or not self._is_local(camera):
                self._take(camera, rest.partition("/")[0], message)
        except (ValueError, OverflowError, RecursionError, msgspec.DecodeError):
            self._say_once(f"ignoring messages of {camera!r} that are not events of this version of stripscan")
        except UserError as error:
            self._say_once(f"not collecting {camera!r}: {error}")
        except (sqlite3.Error, OSError) as error:
            self._say_once(f"cannot write to {self._store} ({error}); free some space, and collecting carries on")

    def _take(self, camera: str, kind: str, message: MQTTMessage) -> None:
        if kind == "health":
            if message.payload:  # an empty one clears what the broker retained
                health = msgspec.json.decode(message.payload, type=Health)
                self._take_health(self._remote(camera, health.stream), health)
                if not (message.retain and health.healthy):  # which may be old news
                    self._beats.send_multipart([b"heartbeat", encode(_as_heartbeat(camera, health))])
        elif kind == "resent":
            page = msgspec.json.decode(message.payload, type=Page)
            events = [_checked(_decode(body), camera) for body in page.events]
            _append(self._remote(camera, page.stream), page.after, page.up_to, events)
        elif kind == "events":
            event = _checked(_decode(message.payload), camera)
            stream = dict(getattr(message.properties, "UserProperty", [])).get("stream", "")
            _append(self._remote(camera, stream), (event.seq or 0) - 1, event.seq or 0, [event])

    def _take_health(self, remote: _Remote, health: Health) -> None:
        events = remote.log
        remote.latest = max(remote.latest, health.seq or 0)
        if health.faults != remote.faults:
            remote.faults = health.faults
            fields = {"camera": events.camera, "healthy": health.healthy, "faults": health.faults}
            state = f"has the faults {health.faults}" if health.faults else "is healthy"
            log.info("%r %s", events.camera, state, extra={"fields": fields})
        still_open = "SELECT 1 FROM coils WHERE inspection = ? AND camera = ? AND ended IS NULL"
        if health.coil and events.db.execute(still_open, (health.coil.inspection, events.camera)).fetchone():
            events.write([], health.coil)

    def _remote(self, camera: str, stream: str) -> _Remote:
        if not camera or not re.fullmatch(r"[0-9a-f]{16}", stream):
            raise ValueError(stream)
        if camera not in self._remotes:
            if len(self._remotes) >= MAX_CAMERAS:
                raise UserError(f"there are over {MAX_CAMERAS} cameras; give each line its own mqtt.topic")
            with ExitStack() as stack:
                events = stack.enter_context(closing(Log(self._store, camera)))
                stack.enter_context(exclusive(self._store, camera))
                if not events.last_seq:
                    events.db.execute("UPDATE streams SET stream = ? WHERE camera = ?", (stream, camera))
                    events.stream = stream
                if events.stream == stream:
                    events.announce(self._beats.get_string(zmq.LAST_ENDPOINT), None)
                    self._remotes[camera] = _Remote(events)
                    self._stack.push(stack.pop_all())
        if camera not in self._remotes or self._remotes[camera].log.stream != stream:
            raise UserError("this store has that name from another store; give the pipeline a new camera.name")
        return self._remotes[camera]

    def _is_local(self, camera: str) -> bool:
        """A pipeline that stores here itself must find its lock free when it next starts."""
        return Bookmark(self._store, "mqtt", camera, Cursor).path.exists()

    def _say_once(self, complaint: str) -> None:
        if complaint not in self._said and len(self._said) < 1000:
            self._said.add(complaint)
            log.warning("%s", complaint)


def _as_heartbeat(camera: str, health: Health) -> Heartbeat:
    beat = Heartbeat(
        seq=health.seq,
        time=health.time or now(),
        camera=camera,
        durable=False,
        healthy=health.healthy,
        faults=health.faults,
        stream=health.stream,
        control="",
        coil_seq=0,
    )
    beat.tell_of(health.coil)
    return beat


def _checked(event: StoredEvent, camera: str) -> StoredEvent:
    """An inspection's name becomes a folder's, and an id becomes a key, so neither is taken on trust."""
    ids = [event.id, *(event.merged_ids if isinstance(event, Defect) else [])] if isinstance(event, Sighting) else []
    named = re.fullmatch(r"[0-9a-f]{12,13}", event.inspection)
    if not (named and event.seq and event.camera == camera) or any(not i.startswith(event.inspection) for i in ids):
        raise ValueError(event.inspection)
    return event


def _append(remote: _Remote, after: int, up_to: int, events: list[StoredEvent]) -> None:
    """Store what is new of a stretch of the remote log, unless something before it is missing."""
    remote.latest, seq = max(remote.latest, up_to), remote.log.last_seq
    if after <= seq < up_to:
        remote.log.write([event for event in events if seq < (event.seq or 0) <= up_to])
        if remote.log.last_seq < up_to:  # its own retention has deleted the rest
            remote.log.db.execute("UPDATE streams SET seq = ? WHERE camera = ?", (up_to, remote.log.camera))
