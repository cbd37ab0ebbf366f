"""Keeps a store within its limits by shedding recordings, then crops, oldest first."""

import logging
import os
import shutil
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from stripscan.pipeline.errors import UserError
from stripscan.stages.publish import crops
from stripscan.stages.publish.database import connect, transaction
from stripscan.stages.publish.settings import StoreSettings

log = logging.getLogger(__name__)
SWEEP_EVERY_S = 2.0


class Retention:
    def __init__(self, store: Path, settings: StoreSettings) -> None:
        self._store, self._settings = store, settings
        self._sizes: dict[Path, tuple[float, int]] = {}

    def sweep(self) -> None:
        with closing(connect(self._store)) as db:
            self._expire_records(db)
            recordings = self._measure("recordings/*")
            pictures = self._measure(f"{crops.FOLDER}/*/*")
            self._sizes = recordings | pictures
            used = _size(self._store) + sum(size for _, size in self._sizes.values())
            # A tenth more than the least, as the recorder pauses when it reaches that.
            short = (self._settings.min_free_mb << 20) * 11 // 10 - shutil.disk_usage(self._store).free
            excess = max(used - (self._settings.max_mb << 20), short)
            if excess <= 0:
                return
            coils = {coil for (coil,) in db.execute("SELECT coil FROM protected")}
            inspections = {name for (name,) in db.execute("SELECT inspection FROM coils JOIN protected USING (coil)")}
        spare = [folder for folder in recordings if not coils or _recorded_coil(folder) not in coils]
        spare += [folder for folder in pictures if folder.parent.name not in inspections]
        for folder in spare:
            if excess <= 0:
                break
            log.info("shedding %s to keep the store within its limits", folder)
            shutil.rmtree(folder, ignore_errors=True)
            excess -= self._sizes[folder][1]

    def _measure(self, pattern: str) -> dict[Path, tuple[float, int]]:
        """Each folder's time and size, oldest first. A folder that has long been still is not listed again."""
        found = {}
        recent_s = datetime.now(UTC).timestamp() - 600
        for folder in self._store.glob(pattern):
            with suppress(FileNotFoundError, NotADirectoryError):
                changed_s = folder.stat().st_mtime
                known = self._sizes.get(folder)
                fresh = known and known[0] == changed_s and (changed_s < recent_s or folder.parts[-3] == crops.FOLDER)
                found[folder] = known if known and fresh else (changed_s, _size(folder))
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
            shutil.rmtree(self._store / crops.FOLDER / row[0], ignore_errors=True)


@contextmanager
def retaining(store: Path, settings: StoreSettings) -> Iterator[None]:
    """Sweep in the background while a run lasts, and once more at its end."""
    retention, done = Retention(store, settings), threading.Event()

    def sweep() -> None:
        last = False
        while not last:
            last = done.is_set()
            # The publish stage reports a failing disk; a later sweep may still relieve it.
            with suppress(OSError, sqlite3.Error, UserError):
                retention.sweep()
            done.wait(SWEEP_EVERY_S)

    thread = threading.Thread(target=sweep, name="retention", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _size(folder: Path) -> int:
    return sum(entry.stat().st_blocks * 512 for entry in os.scandir(folder) if entry.is_file())


def _recorded_coil(folder: Path) -> str | None:
    from stripscan.stages.acquire.recording import recorded_coil

    try:
        return recorded_coil(folder)
    except (OSError, UserError):
        return None
