"""The publish stage: numbers events and makes them durable. Only then may the outlet send them."""

import math
import shutil
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

from stripscan.pipeline.stage import Stage
from stripscan.pipeline.wire import pack, unpack
from stripscan.stages.config import Config
from stripscan.stages.events import Alarm, CoilEnded, CoilStarted, Defect, GapEvent, Published, Report, StoredEvent
from stripscan.stages.publish.crops import write_crop
from stripscan.stages.publish.log import Log, encode, now, topic
from stripscan.stages.publish.models import keep_model
from stripscan.stages.publish.reserve import Reserve

PROGRESS_EVERY_S = 1.0
MAX_OWED = 1000


class State(Struct):
    seq: int
    not_stored: int = 0  # events of this coil
    failing: bool = False
    unstored_open: set[str] = set()  # alarms and open gaps that the store never heard of
    unstored_ends: list[Defect | GapEvent] = []  # of those that it did, and still has as open


class Publish(Stage[Report, Published]):
    """With no ``store.dir`` it only numbers them."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._log = Log(Path(config.store.dir), config.camera.name) if config.store.dir else None
        self._state = State(self._log.last_seq if self._log else 0)
        self._unsynced = self._room_for_crops = False
        self._progress_s = 0.0
        if self._log:
            self._reserve = Reserve(self._log.folder, config.store.reserve_mb)
            self._model = copy.name if (copy := keep_model(self._log.folder, config.detector.model)) else None
            # Another program may hold the store's lock. Waiting for it must not look like a hang.
            self._patience_s = min(1.5 if config.source.live else 10, (config.runtime.hang_s or math.inf) / 2)

    def process(self, message: Report) -> Published:
        state, stamp = self._state, now() if message.events else ""
        for seq, event in enumerate(message.events, state.seq + 1):
            event.seq, event.time = seq, stamp
            if isinstance(event, CoilStarted):
                state.not_stored = 0
        _note_losses(message, state.not_stored)
        encoded = self._store(self._log, message) if self._log else None
        if encoded is None and self._log:
            state.not_stored += len(message.events)
            _note_losses(message, state.not_stored)
            for event in message.events:
                event.seq, event.durable = None, False
                _note_unstored(event, state)
        else:
            state.seq += len(message.events)
        faults = list(message.faults)
        if state.failing:
            faults.append("store_failing")
        elif self._log and self._reserve.spent:
            faults.append("disk_full")
        events = encoded or [(topic(event), encode(event)) for event in message.events]
        return Published(events=events, seq=state.seq, so_far=message.so_far, faults=faults)

    def _store(self, log: Log, report: Report) -> list[tuple[str, bytes]] | None:
        """Return the events as stored, or None if they could not be."""
        if due := time.monotonic() - self._progress_s >= PROGRESS_EVERY_S:
            self._progress_s = time.monotonic()
            with suppress(OSError):
                free_mb = shutil.disk_usage(log.folder).free >> 20
                self._room_for_crops = self._config.store.crops and free_mb > self._config.store.min_free_mb // 2
                self._reserve.renew(free_mb)
        if self._room_for_crops:  # before the events, so that no kill leaves a stored defect without its picture
            with suppress(OSError):  # pictures are the first thing to give up
                for defect_id, picture in report.pictures:
                    write_crop(log.folder, defect_id, picture)
        if not report.events and not due:
            return []
        started = next((event for event in report.events if isinstance(event, CoilStarted)), None)
        config = encode(structs.replace(self._config, recipe=started.recipe)) if started else None
        log.db.execute(f"PRAGMA busy_timeout = {0 if self._state.failing else round(self._patience_s * 1000)}")
        while True:
            try:
                encoded = log.write(report.events, report.so_far, config, self._model, self._state.unstored_ends)
                break
            except sqlite3.Error as error:
                self._room_for_crops = False
                if error.sqlite_errorname.startswith("SQLITE_BUSY") or not self._reserve.spend():
                    self._state.failing = True
                    return None
        self._state.failing, self._unsynced = False, True
        self._state.unstored_open, self._state.unstored_ends = set(), []
        return encoded

    def flush(self) -> None:
        if self._log and self._unsynced:
            self._unsynced = False
            try:
                self._log.sync()
            except OSError:  # the disk is failing, and alarms must still go out
                self._state.failing = True

    def checkpoint(self) -> bytes:
        return pack(self._state)

    def restore(self, state: bytes) -> None:
        self._state = unpack(state, State)

    def close(self) -> None:
        if self._log:
            self._log.close()


def _note_unstored(event: StoredEvent, state: State) -> None:
    """Keep the ends that the store is owed, or a later recovery would report those defects a second time."""
    if isinstance(event, Alarm) or (isinstance(event, GapEvent) and event.open):
        state.unstored_open.add(event.id)
    elif isinstance(event, Defect | GapEvent):
        ids = {event.id, *event.merged_ids} if isinstance(event, Defect) else {event.id}
        if ids - state.unstored_open:
            state.unstored_ends = [*state.unstored_ends, event][:MAX_OWED]
        state.unstored_open -= ids


def _note_losses(report: Report, not_stored: int) -> None:
    for totals in *report.events, report.so_far:
        if isinstance(totals, CoilEnded) and not_stored:
            totals.events_not_stored = not_stored
            totals.withhold("some events could not be stored")
