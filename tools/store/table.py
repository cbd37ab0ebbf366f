"""All the defects of one inspection as one array, which is what makes a large coil quick to draw."""

import json

import numpy as np

from stripscan.stages.recipe import SEVERITIES
from stripscan.tools.store.store import Inspection, Store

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
        ("bottom", "u1"),  # seen by a camera under the strip
    ],
    align=True,
)
_RANK = " ".join(f"WHEN '{name}' THEN {rank}" for rank, name in enumerate(SEVERITIES))
_INTEGERS = {name: name for name in ("row0", "row1", "seq", "number", "col0", "col1", "area_px", "open")}
_INTEGERS |= {"severity": f"CASE severity {_RANK} END", "contrast": "CAST(round(contrast * 1e4) AS INTEGER)"}
# Whole columns come as text, which NumPy parses several times faster than Python can build rows.
_COLUMNS = ", ".join(["json_group_array(class)", *(f"group_concat({sql})" for sql in _INTEGERS.values())])
# Only a defect's event has its side, so that is read only on a line that has a camera underneath.
_BOTTOM = (
    "SELECT json_group_array(number) FROM defects d WHERE inspection = ?1 AND {} AND "
    "(SELECT json_extract(body, '$.side') FROM events e WHERE e.camera = ?3 AND e.seq = d.seq) = 'bottom'"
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
        passing = self.records["open"] == 1
        numbers = json.dumps(self.records["number"][passing].tolist())
        again = self._read(store, inspection, "number IN (SELECT value FROM json_each(?2))", numbers)
        new = self._read(store, inspection, "number > ?2", self._last_number)
        if len(new) or passing.any():
            kept = self.records[~passing] if passing.any() else self.records
            self.records = np.concatenate([kept, again, new], dtype=RECORD)
            self._last_number = int(new["number"].max(initial=self._last_number))

    def _read(self, store: Store, inspection: Inspection, test: str, value: object) -> np.ndarray:
        query = f"SELECT {_COLUMNS} FROM defects WHERE inspection = ?1 AND {test}"
        names, *columns = store.db.execute(query, (inspection.id, value)).fetchone()
        classes = [self._classes.setdefault(name, len(self._classes)) for name in json.loads(names)]
        records = np.zeros(len(classes), RECORD)
        records["class"] = classes
        for name, column in zip(_INTEGERS, columns, strict=True):
            records[name] = np.fromstring(column or "", np.int64, sep=",")
        records["contrast"] /= 1e4
        if len(records) and "bottom" in store.sides(inspection):
            (numbers,) = store.db.execute(_BOTTOM.format(test), (inspection.id, value, inspection.camera)).fetchone()
            records["bottom"] = np.isin(records["number"], json.loads(numbers))
        return records


def count_by_severity(records: np.ndarray) -> dict[str, int]:
    return dict(zip(SEVERITIES, np.bincount(records["severity"], minlength=len(SEVERITIES)).tolist(), strict=True))


def worst(records: np.ndarray, count: int) -> np.ndarray:
    """By severity, then by area."""
    return records[np.lexsort((-records["area_px"], -records["severity"].astype(int)))[:count]]
