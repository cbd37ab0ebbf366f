"""Taking over a store: one writer per camera, and an honest end to what a crash left open."""

import fcntl
import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import takewhile
from pathlib import Path

import msgspec
from msgspec import structs

from stripscan.pipeline.errors import UserError
from stripscan.stages.events import Alarm, CoilEnded, Defect, GapEvent, StoredEvent
from stripscan.stages.publish.database import connect
from stripscan.stages.publish.log import Log, now


@contextmanager
def exclusive(store: Path, camera: str) -> Iterator[None]:
    """The kernel drops the lock when the process ends, however it ends."""
    with (store / f".lock-{hashlib.sha256(camera.encode()).hexdigest()[:12]}").open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"another run is storing camera {camera!r} in {store}; stop it, or change --out or camera.name"
            ) from None
        yield


def close_interrupted(log: Log) -> list[tuple[str, bytes]]:
    """End each open alarm, gap and coil of an earlier run. How much steel passed unseen is unknown, so a last gap
    marks the place and the coil is marked interrupted. Returns the events, stored."""
    events: list[StoredEvent] = []
    query = "SELECT inspection, coil, totals FROM coils WHERE camera = ? AND ended IS NULL ORDER BY first_seq"
    for inspection, coil, progress in log.db.execute(query, (log.camera,)).fetchall():
        totals = msgspec.json.decode(progress, type=CoilEnded) if progress else CoilEnded()
        closing: list[StoredEvent] = []
        for body in _still_open(log, "defects", inspection):
            closing.append(Defect(**structs.asdict(msgspec.json.decode(body, type=Alarm)), interrupted=True))
            totals.defects += 1
        for body in _still_open(log, "gaps", inspection):
            gap = msgspec.json.decode(body, type=GapEvent)
            closing.append(structs.replace(gap, open=False, rows=(gap.rows[0], totals.rows_total), rows_mm=None))
        listed = log.db.execute("SELECT total(row1 - row0) FROM gaps WHERE inspection = ? AND NOT open", (inspection,))
        in_gaps = int(listed.fetchone()[0]) + sum(e.rows[1] - e.rows[0] for e in closing if isinstance(e, GapEvent))
        totals.gaps += 1
        closing.append(
            GapEvent(
                id=f"{inspection}-g{totals.gaps}",
                # From the start of a gap too young to have been announced, if there was one.
                rows=(totals.rows_total - max(0, totals.rows_uninspected - in_gaps), totals.rows_total),
                cols=(0, totals.image_width_px),
                cause="crash",
                detail="the run ended without warning; the rest of the coil was not inspected",
                position_estimated=True,
            )
        )
        totals.interrupt()
        closing.append(totals)
        events += [structs.replace(event, coil=coil, camera=log.camera, inspection=inspection) for event in closing]
    if not events:
        return []
    for seq, event in enumerate(events, log.last_seq + 1):
        event.seq, event.time = seq, now()
    encoded = log.write(events)
    log.sync()
    return encoded


def interrupted_coils(store: Path, camera: str) -> list[str]:
    """The IDs of the camera's last inspections, back to one that ran to its end. There are several if the run was
    restarted again before the line named a coil."""
    query = (
        "SELECT coil, json_extract(totals, '$.interrupted') FROM coils WHERE camera = ? AND ended IS NOT NULL "
        "ORDER BY first_seq DESC LIMIT 1000"
    )
    try:
        with closing(connect(store)) as db:
            return [coil for coil, _ in takewhile(lambda row: row[1], db.execute(query, (camera,)).fetchall())]
    except (UserError, sqlite3.Error):  # there is no store yet, or the publish stage will report it
        return []


def _still_open(log: Log, table: str, inspection: str) -> list[str]:
    query = (
        f"SELECT body FROM {table} t JOIN events e ON e.camera = ? AND e.seq = t.seq WHERE t.inspection = ? AND open"
    )
    return [body for (body,) in log.db.execute(query, (log.camera, inspection))]
