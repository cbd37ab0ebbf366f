"""The store's SQLite file.

``events`` is the log, exactly as published. The other tables are its current state, for look-up.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from stripscan.pipeline.errors import UserError

FILE = "stripscan.db"
FORMAT = 1

SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS streams (camera TEXT PRIMARY KEY, stream TEXT NOT NULL, seq INTEGER NOT NULL DEFAULT 0);
CREATE TABLE IF NOT EXISTS events (
    camera TEXT NOT NULL, seq INTEGER NOT NULL, type TEXT NOT NULL, inspection TEXT NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (camera, seq));
CREATE TABLE IF NOT EXISTS coils (
    inspection TEXT PRIMARY KEY, camera TEXT NOT NULL, coil TEXT NOT NULL, started TEXT NOT NULL, ended TEXT,
    first_seq INTEGER NOT NULL, config TEXT, model TEXT, totals TEXT);
CREATE INDEX IF NOT EXISTS coils_by_id ON coils (coil);
CREATE INDEX IF NOT EXISTS coils_by_time ON coils (started);
CREATE INDEX IF NOT EXISTS coils_by_camera ON coils (camera, started);
CREATE TABLE IF NOT EXISTS defects (
    inspection TEXT NOT NULL, number INTEGER NOT NULL, seq INTEGER NOT NULL, open INTEGER NOT NULL,
    row0 INTEGER NOT NULL, row1 INTEGER NOT NULL, col0 INTEGER NOT NULL, col1 INTEGER NOT NULL,
    severity TEXT NOT NULL, class TEXT, area_px INTEGER NOT NULL, contrast REAL NOT NULL, score REAL NOT NULL,
    PRIMARY KEY (inspection, number)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS gaps (
    inspection TEXT NOT NULL, id TEXT NOT NULL, seq INTEGER NOT NULL, open INTEGER NOT NULL,
    row0 INTEGER NOT NULL, row1 INTEGER NOT NULL, cause TEXT NOT NULL,
    PRIMARY KEY (inspection, id)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS outlets (camera TEXT PRIMARY KEY, endpoint TEXT NOT NULL, keys TEXT);
CREATE TABLE IF NOT EXISTS protected (coil TEXT PRIMARY KEY);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def default_store() -> Path:
    """Where a camera's run stores when it is given no folder."""
    return platformdirs.user_data_path("stripscan") / "store"


def connect(folder: Path, *, create: bool = False) -> sqlite3.Connection:
    """Open a store. Use the connection from one thread at a time."""
    if not create and not (folder / FILE).is_file():
        raise UserError(f"{folder} holds no store; give the folder that was given to --out")
    try:
        if create:
            folder.mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(folder / FILE, timeout=10, isolation_level=None, check_same_thread=False)
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise UserError(f"the store in {folder} has format {found}, from a newer stripscan; upgrade to open it")
        if found < FORMAT:
            db.execute("PRAGMA journal_mode = WAL")
            db.executescript(SCHEMA)
        db.execute("PRAGMA synchronous = NORMAL")  # the writer syncs the log itself, once for several commits
    except (OSError, sqlite3.Error) as error:
        raise UserError(f"cannot open the store in {folder} ({error}); mend that or choose another folder") from error
    return db


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def split_id(defect_id: str) -> tuple[str, int]:
    """A defect's inspection, and its number in it."""
    inspection, _, number = defect_id.rpartition("-")
    return inspection, int(number)
