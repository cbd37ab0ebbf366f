"""The alarms that nobody has acknowledged: defects, gaps and roll marks."""

import math
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from stripscan.stages.recipe import SEVERITIES
from stripscan.tools.console.tables import Tables
from stripscan.tools.store.notes import Notes
from stripscan.tools.store.store import Inspection, NotFound, Store

# In defects read. A large store's backlog is counted over several polls, so that each answers in time.
EFFORT_PER_POLL, EFFORT_PER_COIL = 100_000, 300
SHOWN = 40
# A storm of lesser alarms cannot bury these.
PRIORITY = {"minor": 0, "major": 1, "gap": 2, "periodic": 3, "critical": 4}
Entry = dict[str, Any]


class Waiting(NamedTuple):
    total: int
    shown: list[Entry]  # the most urgent, newest first
    coils_to_count: int = 0  # earlier ones, whose alarms are not in the total yet


class Alarms:
    """One camera's. None expires, so ended coils are counted once, and a poll reads only what is still running."""

    def __init__(self, camera: str, tables: Tables) -> None:
        self._camera, self._tables, self._lock = camera, tables, threading.Lock()
        self._stamp: object = None
        self._ended = Waiting(0, [])
        self._running: list[tuple[int, str]] = []  # each with its age, in coils
        self._counted: dict[str, tuple[object, int, int]] = {}  # by inspection: its stamp, total and top priority

    def waiting(self, store: Store, notes: Notes) -> Waiting:
        """A defect that grows more severe alarms again."""
        with self._lock:
            cleared = notes.cleared(self._camera)
            stamp = cleared, notes.stamp(), store.coils_stamp()
            if stamp != self._stamp or self._ended.coils_to_count:
                self._recount(store, notes, cleared)
                self._stamp = stamp
            total, entries, coils_to_count = self._ended
            for age, id in self._running:
                with suppress(NotFound):  # retention has removed it
                    one = self._of_coil(store, notes, store.inspection(id), age, cleared)
                    total, entries = total + one.total, entries + one.shown
            return Waiting(total, _first(entries), coils_to_count)

    def _recount(self, store: Store, notes: Notes, cleared: int) -> None:
        stamps, effort, coils_to_count = notes.stamps(), 0, 0
        running, counted, urgent = [], {}, []
        for age, (id, ended) in enumerate(store.inspections_from(self._camera, cleared)):
            if not ended:
                running.append((age, id))
                continue
            stamp, known = (cleared, stamps.get(id)), self._counted.get(id)
            if not known or known[0] != stamp:
                if effort >= EFFORT_PER_POLL:
                    coils_to_count += 1
                    continue
                inspection = store.inspection(id)
                effort += EFFORT_PER_COIL + inspection.totals.defects
                total, shown, _ = self._of_coil(store, notes, inspection, age, cleared)
                known = stamp, total, max((PRIORITY[entry["kind"]] for entry in shown), default=0)
            counted[id] = known
            if known[1]:
                urgent.append((-known[2], age, id))
        entries = [
            entry
            for _, age, id in sorted(urgent)[:SHOWN]
            for entry in self._of_coil(store, notes, store.inspection(id), age, cleared).shown
        ]
        self._running, self._counted = running, counted
        self._ended = Waiting(sum(total for _, total, _ in counted.values()), _first(entries), coils_to_count)

    def _of_coil(self, store: Store, notes: Notes, inspection: Inspection, age: int, cleared: int) -> Waiting:
        if inspection.ended and (inspection.totals.seq or math.inf) <= cleared:
            return Waiting(0, [])
        seen = notes.acknowledged(inspection.id)
        found = [one for one in (*_roll_marks(inspection), *_gaps(store, inspection, cleared)) if one["id"] not in seen]
        records, classes, _ = self._tables.get(store, inspection)
        unseen = _unseen(records, seen, cleared)
        total = len(found) + len(unseen)
        found += [_entry(inspection, record, classes) for record in records[_most_urgent(records, unseen)]]
        shared = {"inspection": inspection.id, "coil": inspection.coil, "age": age, "scale": store.scale(inspection)}
        return Waiting(total, [entry | shared for entry in found])


def _first(entries: list[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: (-PRIORITY[entry["kind"]], entry["age"], -entry["rows"][0]))[:SHOWN]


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
