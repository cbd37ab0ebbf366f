"""The defects of the inspections that are being looked at, kept in memory and brought up to date cheaply."""

import threading

import numpy as np

from stripscan.tools.store.store import Inspection, Store
from stripscan.tools.store.table import DefectTable

MAX_DEFECTS, MAX_TABLES = 3_000_000, 200  # about 170 MB


class Tables:
    def __init__(self) -> None:
        self._tables: dict[str, tuple[DefectTable, int]] = {}  # least recently used first, each with its seq
        self._lock = threading.Lock()

    def get(self, store: Store, inspection: Inspection) -> tuple[np.ndarray, list[str | None], int]:
        """Its records, its classes, and the camera's seq that they are true of."""
        seq = store.last_seq(inspection.camera)
        with self._lock:
            table, known = self._tables.pop(inspection.id, (DefectTable(), -1))
            # A request that began earlier sees an older store, and must not undo what a later one read.
            if known < min(seq, (inspection.ended and inspection.totals.seq) or seq):
                table.refresh(store, inspection)
                known = seq
            while self._tables and (len(self._tables) >= MAX_TABLES or self._held() > MAX_DEFECTS):
                del self._tables[next(iter(self._tables))]
            self._tables[inspection.id] = table, known
            return table.records, table.classes, known

    def _held(self) -> int:
        return sum(len(table.records) for table, _ in self._tables.values())
