"""Two inspections of one recording, defect by defect."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from stripscan.pipeline.errors import UserError
from stripscan.tools.report.coil import CoilRecord

SLACK_PX = 8  # boxes this close are the same defect
_CELL_PX = 256
PLUMBING = ("output.", "store.", "plc.", "mqtt.", "batch.")  # settings that cannot change what is found
_MAX_LIST = 12  # a calibration lists every column


class Comparison:
    def __init__(self, this: CoilRecord, other: CoilRecord) -> None:
        widths = this.totals.image_width_px, other.totals.image_width_px
        if all(widths) and widths[0] != widths[1]:
            raise UserError(
                "the two inspections are {} and {} pixels wide; compare two of one recording".format(*widths)
            )
        self.this, self.other = this, other
        ours, theirs = this.table.records, other.table.records
        mine, yours = touching(ours, theirs)
        self.only_this, self.only_other = np.delete(ours, mine), np.delete(theirs, yours)
        self.both = len(ours) - len(self.only_this)
        severity_before = np.full(len(ours), -1)
        np.maximum.at(severity_before, mine, theirs["severity"][yours])
        self.regraded = int(((severity_before >= 0) & (severity_before != ours["severity"])).sum())

    @property
    def same_length(self) -> bool:
        return self.this.length_rows == self.other.length_rows

    @property
    def lost_in_gaps(self) -> int:
        """How many of the other's lone defects lie where this inspection did not look."""
        end = self.this.length_rows
        starts, ends = np.array([*(gap.rows for gap in self.this.gaps), (end, np.inf)]).T
        rows = self.only_other["row0"]
        gap = np.searchsorted(starts, rows, side="right") - 1
        return int(((gap >= 0) & (rows < ends[gap])).sum())

    def reviewed(self, side: str, verdict: str) -> int:
        coil, records = (self.this, self.only_this) if side == "this" else (self.other, self.only_other)
        numbers = [number for number, review in coil.reviews.items() if review.verdict == verdict]
        return int(np.isin(records["number"], numbers).sum())

    def changed_settings(self) -> dict[str, tuple[str, str]]:
        """Each key's value in the other inspection, then in this one."""
        before, after = (dict(flatten(coil.store.settings(coil.inspection))) for coil in (self.other, self.this))
        return {
            key: (shown(before.get(key)), shown(after.get(key)))
            for key in before | after
            if before.get(key) != after.get(key) and not key.startswith((*PLUMBING, "source.coil", "source.path"))
        }

    def summary(self) -> dict[str, Any]:
        this, other = self.this.inspection.id, self.other.inspection.id
        return {
            "other": other,
            "other_grade": self.other.grade,
            "same_length": self.same_length,
            "both": self.both,
            "severity_changed": self.regraded,
            "only_this": [f"{this}-{number}" for number in self.only_this["number"].tolist()],
            "only_other": [f"{other}-{number}" for number in self.only_other["number"].tolist()],
            "only_other_in_gaps": self.lost_in_gaps,
            "changed_settings": self.changed_settings(),
        }


def touching(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Index pairs of boxes within SLACK_PX on one side; a pair may recur. Only those in one grid cell are tried."""
    (cells_a, boxes_a), (cells_b, boxes_b) = _cells(a, SLACK_PX), _cells(b, 0)
    order = np.argsort(cells_b)
    first, last = np.searchsorted(cells_b[order], cells_a), np.searchsorted(cells_b[order], cells_a, side="right")
    entry, nth = _spread(last - first)
    i, j = boxes_a[entry], boxes_b[order[first[entry] + nth]]
    near = a["bottom"][i] == b["bottom"][j]
    for start, end in ("row0", "row1"), ("col0", "col1"):
        near &= (a[start][i] < b[end][j] + SLACK_PX) & (b[start][j] < a[end][i] + SLACK_PX)
    return i[near], j[near]


def _cells(boxes: np.ndarray, slack_px: int) -> tuple[np.ndarray, np.ndarray]:
    """Each cell that a box reaches, and that box."""
    row0, col0 = (np.maximum(boxes[name].astype(np.int64) - slack_px, 0) // _CELL_PX for name in ("row0", "col0"))
    row1, col1 = ((boxes[name].astype(np.int64) + slack_px) // _CELL_PX + 1 for name in ("row1", "col1"))
    box, nth = _spread((row1 - row0) * (col1 - col0))
    down, across = np.divmod(nth, (col1 - col0)[box])
    return (row0[box] + down) << 20 | (col0[box] + across), box


def _spread(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each index as often as its count, with 0, 1, 2… beside its copies."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield from ((f"{prefix}{key}[{index}]", rule) for index, rule in enumerate(value))
        else:
            yield prefix + key, value


def shown(value: Any) -> str:
    """A setting as it would be written in a config."""
    if isinstance(value, dict):
        return ", ".join(f"{key} = {shown(inner)}" for key, inner in value.items() if inner or key == "max_count")
    if isinstance(value, list) and len(value) > _MAX_LIST:
        return f"{len(value)} values"
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)
