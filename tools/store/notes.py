"""What people add to a store: reviews and acknowledgements.

They have a SQLite file of their own, so that writing one can never hold a lock that the pipeline needs.
"""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, field

from stripscan.pipeline.errors import UserError
from stripscan.stages.messages import Picture
from stripscan.stages.publish.database import transaction
from stripscan.stages.publish.log import now

FILE = "notes.db"
FORMAT = 1
SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS reviews (
    inspection TEXT NOT NULL, number INTEGER NOT NULL, coil TEXT NOT NULL, verdict TEXT NOT NULL, class TEXT,
    user TEXT, time TEXT NOT NULL, pictures BLOB NOT NULL, PRIMARY KEY (inspection, number));
CREATE TABLE IF NOT EXISTS acknowledged (
    inspection TEXT NOT NULL, id TEXT NOT NULL, rank INTEGER NOT NULL, user TEXT, time TEXT NOT NULL,
    PRIMARY KEY (inspection, id));
CREATE TABLE IF NOT EXISTS cleared (
    camera TEXT NOT NULL, seq INTEGER NOT NULL, user TEXT, time TEXT NOT NULL, PRIMARY KEY (camera, seq));
PRAGMA user_version = {FORMAT};
COMMIT;
"""
Verdict = Literal["real", "false"]
_REVIEW = "inspection, number, coil, verdict, class, user, time"


class Review(Struct):
    inspection: str
    number: int
    coil: str
    verdict: Verdict
    class_: str | None = field(name="class")
    user: str | None
    time: str


class Notes:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def reviews(self, inspection: str | None = None) -> list[Review]:
        test, values = ("WHERE inspection = ?", [inspection]) if inspection else ("", [])
        query = f"SELECT {_REVIEW} FROM reviews {test} ORDER BY inspection, number"
        return [Review(*row) for row in self._db.execute(query, values)]

    def tally(self) -> list[tuple[Verdict, str | None, int]]:
        return self._db.execute("SELECT verdict, class, count(*) FROM reviews GROUP BY 1, 2 ORDER BY 2").fetchall()

    def pictures(self, inspection: str, number: int) -> list[Picture]:
        query = "SELECT pictures FROM reviews WHERE inspection = ? AND number = ?"
        row = self._db.execute(query, (inspection, number)).fetchone()
        return msgspec.msgpack.decode(row[0], type=list[Picture]) if row else []

    def review(self, review: Review, pictures: Sequence[Picture]) -> None:
        """The pictures are copied in, so that retention cannot shed what someone has labelled."""
        row = *msgspec.structs.astuple(review), msgspec.msgpack.encode(pictures)
        self._db.execute("INSERT OR REPLACE INTO reviews VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def withdraw(self, inspection: str, number: int) -> None:
        self._db.execute("DELETE FROM reviews WHERE inspection = ? AND number = ?", (inspection, number))

    def acknowledged(self, inspection: str) -> dict[str, int]:
        """For each alarm, the rank of the severity at which it was acknowledged."""
        return dict(self._db.execute("SELECT id, rank FROM acknowledged WHERE inspection = ?", (inspection,)))

    def stamp(self) -> int:
        """It rises with each acknowledgement."""
        return int(self._db.execute("SELECT max(rowid) FROM acknowledged").fetchone()[0] or 0)

    def stamps(self) -> dict[str, int]:
        """The stamp of each inspection's last acknowledgement."""
        return dict(self._db.execute("SELECT inspection, max(rowid) FROM acknowledged GROUP BY 1"))

    def acknowledge(self, ranks: Mapping[str, int], user: str | None) -> None:
        rows = [(id.rpartition("-")[0], id, rank, user, now()) for id, rank in ranks.items()]
        with transaction(self._db):
            self._db.executemany("INSERT OR REPLACE INTO acknowledged VALUES (?, ?, ?, ?, ?)", rows)

    def cleared(self, camera: str) -> int:
        """The seq up to which all of a camera's alarms are acknowledged."""
        return int(self._db.execute("SELECT max(seq) FROM cleared WHERE camera = ?", (camera,)).fetchone()[0] or 0)

    def clear(self, camera: str, seq: int, user: str | None) -> None:
        self._db.execute("INSERT OR IGNORE INTO cleared VALUES (?, ?, ?, ?)", (camera, seq, user, now()))


@contextmanager
def notes_of(store: Path, *, write: bool = False) -> Iterator[Notes]:
    """The file is made by the first note."""
    path = store / FILE
    try:
        with closing(
            sqlite3.connect(path if write or path.exists() else ":memory:", timeout=10, isolation_level=None)
        ) as db:
            (found,) = db.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise UserError(f"{path} has format {found}, from a newer stripscan; upgrade to open it")
            if found < FORMAT:
                db.executescript(SCHEMA)
            yield Notes(db)
    except sqlite3.Error as error:
        raise UserError(f"cannot use the store in {store} ({error}); check its permissions and free space") from error
