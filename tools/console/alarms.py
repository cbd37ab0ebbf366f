"""The alarms that nobody has acknowledged: defects, gaps and roll marks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stripscan.stages.recipe import SEVERITIES
from stripscan.tools.console.tables import Tables
from stripscan.tools.store.notes import Notes
from stripscan.tools.store.store import Inspection, Store

COILS = 10  # alarms stay on the list for this many coils
SHOWN = 40
# A storm of lesser alarms cannot bury these.
PRIORITY = {"minor": 0, "major": 1, "gap": 2, "periodic": 3, "critical": 4}
Entry = dict[str, Any]


def waiting(store: Store, notes: Notes, tables: Tables, camera: str) -> tuple[int, list[Entry]]:
    """How many there are, and the most urgent, newest first. A defect that grows more severe alarms again."""
    count, cleared = 0, notes.cleared(camera)
    entries: list[Entry] = []
    for age, inspection in enumerate(store.inspections(camera=camera, limit=COILS)):
        seen = notes.acknowledged(inspection.id)
        found = [entry for entry in _roll_marks(inspection) if entry["id"] not in seen]
        if not inspection.ended or (inspection.totals.seq or 0) > cleared:
            found += [entry for entry in _gaps(store, inspection, cleared) if entry["id"] not in seen]
            records, classes, _ = tables.get(store, inspection)
            unseen = _unseen(records, seen, cleared)
            count += max(0, len(unseen) - SHOWN)
            found += [_entry(inspection, record, classes) for record in records[_most_urgent(records, unseen)]]
        count += len(found)
        shared = {"inspection": inspection.id, "coil": inspection.coil, "age": age}
        scale = store.scale(inspection) if found else None
        entries += [entry | shared | {"scale": scale} for entry in found]
    entries.sort(key=lambda entry: (-PRIORITY[entry["kind"]], entry["age"], -entry["rows"][0]))
    return count, entries[:SHOWN]


def _unseen(records: np.ndarray, seen: dict[str, int], cleared: int) -> np.ndarray:
    unseen = records["seq"] > cleared
    for rank in set(seen.values()):
        names = (id.rpartition("-")[2] for id, at in seen.items() if at == rank)
        numbers = [int(name) for name in names if name.isdecimal()]
        unseen &= (records["severity"] > rank) | ~np.isin(records["number"], numbers)
    return np.flatnonzero(unseen)


def _most_urgent(records: np.ndarray, among: np.ndarray) -> np.ndarray:
    if len(among) <= SHOWN:
        return among
    urgency = records["severity"][among] * 2.0**48 + records["row0"][among]
    return among[np.argpartition(urgency, -SHOWN)[-SHOWN:]]


def _entry(inspection: Inspection, record: np.void, classes: list[str | None]) -> Entry:
    return {
        "id": f"{inspection.id}-{record['number']}",
        "kind": SEVERITIES[record["severity"]],
        "rank": int(record["severity"]),
        "number": int(record["number"]),
        "open": bool(record["open"]),
        "rows": (int(record["row0"]), int(record["row1"])),
        "cols": (int(record["col0"]), int(record["col1"])),
        "class": classes[record["class"]],
    }


def _gaps(store: Store, inspection: Inspection, cleared: int) -> Iterator[Entry]:
    for gap in store.gaps(inspection, after_seq=cleared):
        yield {"id": gap.id, "kind": "gap", "rank": 0, "open": gap.open, "rows": gap.rows, "cause": gap.cause}


def _roll_marks(inspection: Inspection) -> Iterator[Entry]:
    for mark in inspection.totals.roll_marks:
        yield {"id": mark.id, "kind": "periodic", "rank": 0, "open": True, "rows": mark.rows, "mark": mark}
