"""Keeps a store within its limits by shedding recordings, then crops, oldest first."""

import logging
import os
import re
import shutil
import sqlite3
import threading
from collections.abc import Iterable
from contextlib import AbstractContextManager, closing, suppress
from datetime import UTC, datetime, timedelta
from itertools import chain
from pathlib import Path

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire.recording import is_recording, recorded_coil
from stripscan.stages.publish import crops
from stripscan.stages.publish.database import FILE, connect, transaction
from stripscan.stages.publish.settings import StoreSettings
from stripscan.tools.background import in_background

log = logging.getLogger(__name__)
SWEEP_EVERY_S = 2.0
INSPECTION = re.compile(r"\w[\w-]*")  # one from another computer must not name a path


class Retention:
    """It touches only what a run wrote, since the store's folder may hold its user's files too. ``spare`` names what
    is being replayed."""

    def __init__(self, store: Path, settings: StoreSettings, spare: Iterable[str] = ()) -> None:
        self._store, self._settings = store, settings
        self._spare = {Path(name).resolve() for name in spare}
        self._sizes: dict[Path, tuple[float, int]] = {}  # of folders that may still grow, with their times
        self._settled: dict[str, int] = {}  # the crops of each ended inspection, oldest first
        self._open: dict[str, None] = {}
        self._last_row = 0

    def sweep(self) -> None:
        with closing(connect(self._store)) as db:
            self._expire_records(db)
            self._settle(db)
            recordings = self._measure(filter(is_recording, self._store.glob("recordings/*")))
            growing = self._measure(part for name in self._open for part in self._crops(name).glob("[0-9]*"))
            self._sizes = recordings | growing
            used = sum(path.stat().st_size for path in self._store.glob(f"{FILE}*")) + sum(self._settled.values())
            used += sum(size for _, size in self._sizes.values())
            # A tenth more than the least, as the recorder pauses when it reaches that.
            short = (self._settings.min_free_mb << 20) * 11 // 10 - shutil.disk_usage(self._store).free
            excess = max(used - (self._settings.max_mb << 20), short)
            if excess <= 0:
                return
            coils = {coil for (coil,) in db.execute("SELECT coil FROM protected")}
            inspections = {name for (name,) in db.execute("SELECT inspection FROM coils JOIN protected USING (coil)")}
        spared = {f for f in recordings if f.resolve() in self._spare or (coils and recorded_coil(f) in coils)}
        for folder, size in chain(
            ((folder, size) for folder, (_, size) in recordings.items() if folder not in spared),
            ((self._crops(name), size) for name, size in list(self._settled.items()) if name not in inspections),
            ((folder, size) for folder, (_, size) in growing.items() if folder.parent.name not in inspections),
        ):
            if excess <= 0:
                break
            log.warning("shedding %s to keep the store within its limits", folder)
            shutil.rmtree(folder, ignore_errors=True)
            self._settled.pop(folder.name, None)
            excess -= size

    def _crops(self, inspection: str) -> Path:
        return self._store / crops.FOLDER / inspection

    def _settle(self, db: sqlite3.Connection) -> None:
        """Measure a coil's crops for the last time when it ends, and note the size, so that history costs nothing."""
        for row, name in db.execute("SELECT rowid, inspection FROM coils WHERE rowid > ?", (self._last_row,)):
            self._last_row = row
            if INSPECTION.fullmatch(name):
                self._open[name] = None
        for name in list(self._open):
            if db.execute("SELECT 1 FROM coils WHERE inspection = ? AND ended IS NULL", (name,)).fetchone():
                continue
            del self._open[name]
            if not (folder := self._crops(name)).is_dir():
                continue
            try:
                self._settled[name] = int((folder / "size").read_text())
            except (OSError, ValueError):
                self._settled[name] = sum(map(_size, folder.glob("[0-9]*")))
                with suppress(OSError):
                    (folder / "size").write_text(str(self._settled[name]))

    def _measure(self, folders: Iterable[Path]) -> dict[Path, tuple[float, int]]:
        """Each folder's time and size, oldest first. One that has gained no file since it was measured is not listed
        again, so a recording's size may lag by a chunk."""
        found = {}
        for folder in folders:
            with suppress(FileNotFoundError, NotADirectoryError):
                changed_s, known = folder.stat().st_mtime, self._sizes.get(folder)
                found[folder] = known if known and known[0] == changed_s else (changed_s, _size(folder))
        return dict(sorted(found.items(), key=lambda item: item[1]))

    def _expire_records(self, db: sqlite3.Connection) -> None:
        if self._settings.keep_records_days is None:
            return
        cutoff = (datetime.now(UTC) - timedelta(days=self._settings.keep_records_days)).isoformat()
        query = "SELECT inspection, camera, first_seq FROM coils WHERE ended < ? AND coil NOT IN protected LIMIT 1"
        while row := db.execute(query, (cutoff,)).fetchone():
            with transaction(db):
                db.execute(
                    "DELETE FROM events WHERE inspection = ?1 AND camera = ?2 AND seq >= ?3 AND seq < coalesce("
                    "(SELECT min(first_seq) FROM coils WHERE camera = ?2 AND first_seq > ?3), 1 << 62)",
                    row,
                )
                for table in "defects", "gaps", "coils":
                    db.execute(f"DELETE FROM {table} WHERE inspection = ?", row[:1])
            if INSPECTION.fullmatch(row[0]):
                shutil.rmtree(self._crops(row[0]), ignore_errors=True)
            self._settled.pop(row[0], None)
            self._last_row = 0  # SQLite may reuse the row's number


def retaining(store: Path, settings: StoreSettings, spare: Iterable[str] = ()) -> AbstractContextManager[None]:
    """Sweep in the background while a run lasts, and once more at its end."""
    retention = Retention(store, settings, spare)

    def sweep(done: threading.Event) -> None:
        last = False
        while not last:
            last = done.is_set()
            # The publish stage reports a failing disk; a later sweep may still relieve it.
            with suppress(OSError, sqlite3.Error, UserError):
                retention.sweep()
            done.wait(SWEEP_EVERY_S)

    return in_background("retention", sweep)


def _size(folder: Path) -> int:
    return sum(entry.stat().st_blocks * 512 for entry in os.scandir(folder) if entry.is_file())
