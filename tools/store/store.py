"""Look-ups in a store. They only read, so they never make the pipeline wait."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from stripscan.pipeline.errors import UserError
from stripscan.stages.events import Alarm, CoilEnded, Defect
from stripscan.stages.messages import Range
from stripscan.stages.publish.database import connect

_COLUMNS = "inspection, camera, coil, started, ended, totals"
_NEWEST_FIRST = "ORDER BY started DESC, rowid DESC"
_decode_sighting = msgspec.json.Decoder(Alarm | Defect).decode


class NotFound(UserError):
    """The store holds no such thing."""


class Inspection(Struct):
    """One camera's pass over one coil."""

    id: str
    camera: str
    coil: str
    started: str
    ended: str | None
    totals: CoilEnded

    @classmethod
    def of(cls, id: str, camera: str, coil: str, started: str, ended: str | None, totals: str | None) -> "Inspection":
        return cls(
            id, camera, coil, started, ended, msgspec.json.decode(totals, type=CoilEnded) if totals else CoilEnded()
        )


class Scale(Struct):
    """The part of a recipe that positions and headings need."""

    name: str = ""
    mm_per_row: float | None = None
    mm_per_col: float | None = None


class StoredGap(Struct):
    id: str
    seq: int
    open: bool
    rows: Range
    cause: str


class Store:
    def __init__(self, folder: Path, db: sqlite3.Connection) -> None:
        self.folder, self.db = folder, db

    def cameras(self) -> list[str]:
        return [name for (name,) in self.db.execute("SELECT camera FROM streams ORDER BY camera")]

    def last_seq(self, camera: str) -> int:
        return int(self.db.execute("SELECT total(seq) FROM streams WHERE camera = ?", (camera,)).fetchone()[0])

    def has_live_coils(self) -> bool:
        query = "SELECT 1 FROM coils WHERE json_extract(config, '$.source.path') GLOB 'genicam:*'"
        return bool(self.db.execute(query).fetchone())

    def inspection(self, inspection: str) -> Inspection:
        row = self.db.execute(f"SELECT {_COLUMNS} FROM coils WHERE inspection = ?", (inspection,)).fetchone()
        if row is None:
            raise NotFound(f"{self.folder} has no inspection {inspection!r}; `stripscan report DIR --list` names them")
        return Inspection.of(*row)

    def inspections(
        self,
        *,
        coil: str | None = None,
        camera: str | None = None,
        containing: str | None = None,
        since: str | None = None,
        before: str | None = None,
        limit: int = -1,
        skip: int = 0,
    ) -> list[Inspection]:
        """Newest first. Times are UTC, in ISO 8601."""
        tests = {
            "coil = ?": coil,
            "camera = ?": camera,
            "instr(lower(coil), lower(?))": containing,
            "started >= ?": since,
            "started < ?": before,
        }
        tests = {test: value for test, value in tests.items() if value is not None}
        query = f"SELECT {_COLUMNS} FROM coils WHERE {' AND '.join(tests) or 1} {_NEWEST_FIRST} LIMIT ? OFFSET ?"
        return [Inspection.of(*row) for row in self.db.execute(query, (*tests.values(), limit, skip))]

    def inspections_from(self, camera: str, seq: int) -> list[tuple[str, bool]]:
        """The IDs of the one that holds this seq and of all later ones, newest first, and whether each has ended."""
        query = (
            "SELECT inspection, ended IS NOT NULL FROM coils WHERE camera = ?1 AND first_seq >= (SELECT "
            f"ifnull(max(first_seq), 0) FROM coils WHERE camera = ?1 AND first_seq <= ?2) {_NEWEST_FIRST}"
        )
        return self.db.execute(query, (camera, seq)).fetchall()

    def coils_stamp(self) -> object:
        """It changes whenever an inspection starts."""
        return self.db.execute("SELECT inspection FROM coils ORDER BY rowid DESC LIMIT 1").fetchone()

    def scale(self, inspection: Inspection) -> Scale:
        query = (
            "SELECT json_extract(body, '$.recipe') FROM coils c JOIN events e ON e.camera = c.camera "
            "AND e.seq = first_seq WHERE c.inspection = ?"
        )
        (recipe,) = self.db.execute(query, (inspection.id,)).fetchone() or (None,)
        return msgspec.json.decode(recipe or "{}", type=Scale)

    def settings(self, inspection: Inspection) -> dict[str, Any]:
        """The config that it ran under, with the SHA-256 of its model."""
        query = "SELECT config, model FROM coils WHERE inspection = ?"
        config, model = self.db.execute(query, (inspection.id,)).fetchone()
        return {**json.loads(config or "{}"), "model_sha256": model}

    def lanes(self, inspection: Inspection) -> dict[str, str]:
        """If it is a line's joined inspection, the line's cameras, each with the side that it sees."""
        return {lane["name"]: lane["side"] for lane in self.settings(inspection).get("lanes", ())}

    def sides(self, inspection: Inspection) -> list[str]:
        """The sides that a line's cameras see, top first."""
        return sorted(set(self.lanes(inspection).values()), reverse=True)

    def gaps(self, inspection: Inspection, after_seq: int = 0) -> list[StoredGap]:
        """In order. One that is still growing reaches to the last row so far."""
        query = "SELECT id, seq, open, row0, row1, cause FROM gaps WHERE inspection = ? AND seq > ? ORDER BY row0, seq"
        return [
            StoredGap(id, seq, bool(growing), (row0, max(row1, growing * inspection.totals.rows_total)), cause)
            for id, seq, growing, row0, row1, cause in self.db.execute(query, (inspection.id, after_seq))
        ]

    def defect(self, inspection: Inspection, number: int) -> Alarm | Defect:
        """Its latest event."""
        for body in self.bodies(inspection, "defects", "AND number = ?", number):
            return self.decode(body)
        raise NotFound(f"there is no defect {number} in this inspection; it may have merged with another")

    def bodies(self, inspection: Inspection, table: str, test: str = "", *values: object) -> Iterator[bytes]:
        """The latest event of each of its defects or gaps, as JSON, in order along the coil."""
        query = (
            f"SELECT CAST(body AS BLOB) FROM {table} t CROSS JOIN events e ON e.camera = ? AND e.seq = t.seq "
            f"WHERE t.inspection = ? {test} ORDER BY row0, t.seq"
        )
        return (body for (body,) in self.db.execute(query, (inspection.camera, inspection.id, *values)))

    @staticmethod
    def decode(body: bytes) -> Alarm | Defect:
        sighting: Alarm | Defect = _decode_sighting(body)
        return sighting


@contextmanager
def reading(folder: Path) -> Iterator[Store]:
    """The store as it is at one moment, even while a run adds to it."""
    with closing(connect(folder)) as db:
        try:
            db.execute("BEGIN")
            yield Store(folder, db)
        except sqlite3.Error as error:
            raise UserError(f"cannot read the store in {folder} ({error}); check its disk, or restore it") from error
