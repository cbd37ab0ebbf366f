"""All the defects of one inspection as one array, which is what makes a large coil quick to draw."""

import json

import numpy as np

from stripscan.stages.recipe import SEVERITIES
from stripscan.tools.report.store import Inspection, Store

# The console's defects.js reads this layout. Rows are floats, as JavaScript has no quick 64-bit integers.
RECORD = np.dtype(
    [
        ("row0", "<f8"),
        ("row1", "<f8"),
        ("seq", "<f8"),
        ("number", "<u4"),
        ("col0", "<u4"),
        ("col1", "<u4"),
        ("area_px", "<f4"),
        ("severity", "u1"),  # its place in SEVERITIES
        ("open", "u1"),
        ("class", "<u2"),  # its place in ``classes``
        ("contrast", "<f4"),
    ],
    align=True,
)
_RANK = " ".join(f"WHEN '{name}' THEN {rank}" for rank, name in enumerate(SEVERITIES))
_SELECT = (
    f"SELECT row0, row1, seq, number, col0, col1, area_px, CASE severity {_RANK} END, open, "
    "CASE WHEN class IS NULL THEN 0 ELSE class_number(class) END, contrast FROM defects WHERE inspection = ?"
)


class DefectTable:
    def __init__(self) -> None:
        self.records = np.empty(0, RECORD)
        self._classes: dict[str | None, int] = {None: 0}
        self._last_number = 0

    @classmethod
    def of(cls, store: Store, inspection: Inspection) -> "DefectTable":
        table = cls()
        table.refresh(store, inspection)
        return table

    @property
    def classes(self) -> list[str | None]:
        return list(self._classes)

    def refresh(self, store: Store, inspection: Inspection) -> None:
        """Read only what can have changed: new defects, and those that were open, which may have merged away."""
        store.db.create_function("class_number", 1, lambda name: self._classes.setdefault(name, len(self._classes)))
        passing = self.records["open"] == 1
        numbers = json.dumps(self.records["number"][passing].tolist())
        again = store.db.execute(f"{_SELECT} AND number IN (SELECT value FROM json_each(?))", (inspection.id, numbers))
        new = store.db.execute(f"{_SELECT} AND number > ?", (inspection.id, self._last_number))
        fresh = [np.fromiter(rows, RECORD) for rows in (again, new)]
        if len(fresh[1]) or passing.any():
            kept = self.records[~passing] if passing.any() else self.records
            self.records = np.concatenate([kept, *fresh], dtype=RECORD)
            self._last_number = int(fresh[1]["number"].max(initial=self._last_number))


def count_by_severity(records: np.ndarray) -> dict[str, int]:
    return dict(zip(SEVERITIES, np.bincount(records["severity"], minlength=len(SEVERITIES)).tolist(), strict=True))


def worst(records: np.ndarray, count: int) -> np.ndarray:
    """By severity, then by area."""
    return records[np.lexsort((-records["area_px"], -records["severity"].astype(int)))[:count]]
