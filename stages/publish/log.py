"""One camera's event log in a store."""

import secrets
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from stripscan.stages.events import Alarm, CoilEnded, CoilStarted, Defect, Event, GapEvent, StoredEvent
from stripscan.stages.publish.database import FILE, connect, split_id, transaction
from stripscan.stages.publish.disk import sync

encode = msgspec.json.Encoder().encode


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def topic(event: Event) -> str:
    return str(event.__struct_config__.tag)


class Log:
    """Writing an event twice under one seq changes nothing, so work can be redone after a crash."""

    def __init__(self, folder: Path, camera: str) -> None:
        self.folder, self.camera = folder, camera
        self.db = connect(folder, create=True)
        query = "SELECT stream FROM streams WHERE camera = ?"
        if not self.db.execute(query, (camera,)).fetchone():
            self.db.execute("INSERT OR IGNORE INTO streams VALUES (?, ?, 0)", (camera, secrets.token_hex(8)))
        self.stream: str = self.db.execute(query, (camera,)).fetchone()[0]

    @property
    def last_seq(self) -> int:
        return int(self.db.execute("SELECT seq FROM streams WHERE camera = ?", (self.camera,)).fetchone()[0])

    def write(
        self,
        events: Sequence[StoredEvent],
        so_far: CoilEnded | None = None,
        config: bytes | None = None,
        model: str | None = None,
        ended: Sequence[Defect | GapEvent] = (),
    ) -> list[tuple[str, bytes]]:
        """Store numbered events and the open coil's progress, all or none, and return each event's topic and JSON.
        ``config`` and ``model`` go with a coil's start. ``ended`` went unstored, and only close what is open."""
        encoded = [(topic(event), encode(event)) for event in events]
        with transaction(self.db):
            for end in ended:
                _close(self.db, end)
            for event, (kind, body) in zip(events, encoded, strict=True):
                self.db.execute(
                    "INSERT OR REPLACE INTO events VALUES (?, ?, ?, ?, ?)",
                    (self.camera, event.seq, kind, event.inspection, body.decode()),
                )
                _apply(self.db, event, config, model)
            if events:
                self.db.execute("UPDATE streams SET seq = ? WHERE camera = ?", (events[-1].seq, self.camera))
            if so_far:
                _set_totals(self.db, so_far, ended=None)
        return encoded

    def announce(self, endpoint: str, keys: str | None) -> None:
        """Note where this camera's events are published, so that a console finds them."""
        if endpoint.startswith("ipc://") and not endpoint.startswith("ipc://@"):
            endpoint = f"ipc://{Path(endpoint.removeprefix('ipc://')).absolute()}"
        row = self.camera, endpoint, keys and str(Path(keys).absolute())
        with suppress(sqlite3.Error):  # a full disk must not stop inspection
            self.db.execute("INSERT OR REPLACE INTO outlets VALUES (?, ?, ?)", row)

    def sync(self) -> None:
        """Make everything written so far survive a power cut."""
        sync(self.folder / f"{FILE}-wal")

    def read(self, after: int, up_to: int, limit: int) -> list[bytes]:
        query = "SELECT CAST(body AS BLOB) FROM events WHERE camera = ? AND seq > ? AND seq <= ? ORDER BY seq LIMIT ?"
        return [body for (body,) in self.db.execute(query, (self.camera, after, up_to, limit))]

    def close(self) -> None:
        self.db.close()


def _apply(db: sqlite3.Connection, event: StoredEvent, config: bytes | None, model: str | None) -> None:
    if isinstance(event, CoilStarted):
        row = event.inspection, event.camera, event.coil, event.time, event.seq, config and config.decode(), model
        db.execute("INSERT OR REPLACE INTO coils VALUES (?, ?, ?, ?, NULL, ?, ?, ?, NULL)", row)
    elif isinstance(event, CoilEnded):
        _set_totals(db, event, ended=event.time)
    elif isinstance(event, GapEvent):
        gap = event.inspection, event.id, event.seq, event.open, *event.rows, event.cause
        db.execute("INSERT OR REPLACE INTO gaps VALUES (?, ?, ?, ?, ?, ?, ?)", gap)
    elif isinstance(event, Alarm | Defect):
        where = *split_id(event.id), event.seq, isinstance(event, Alarm), *event.rows, *event.cols
        what = event.severity, event.class_, event.area_px, event.contrast, event.score
        db.execute("INSERT OR REPLACE INTO defects VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", (*where, *what))
        if isinstance(event, Defect) and event.merged_ids:
            db.executemany("DELETE FROM defects WHERE inspection = ? AND number = ?", map(split_id, event.merged_ids))


def _close(db: sqlite3.Connection, end: Defect | GapEvent) -> None:
    if isinstance(end, GapEvent):
        db.execute(
            "UPDATE gaps SET open = 0, row1 = ? WHERE inspection = ? AND id = ?", (end.rows[1], end.inspection, end.id)
        )
    else:
        ids = map(split_id, [end.id, *end.merged_ids])
        db.executemany("UPDATE defects SET open = 0 WHERE inspection = ? AND number = ?", ids)


def _set_totals(db: sqlite3.Connection, totals: CoilEnded, ended: str | None) -> None:
    # The row is missing only if the disk was full at the coil's start.
    db.execute(
        "INSERT INTO coils SELECT ?1, ?2, ?3, ?4, ?5, seq, NULL, NULL, ?6 FROM streams WHERE camera = ?2 "
        "ON CONFLICT (inspection) DO UPDATE SET ended = ?5, totals = ?6",
        (totals.inspection, totals.camera, totals.coil, now(), ended, encode(totals).decode()),
    )
