"""A coil as CSV and as JSON."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

from stripscan.stages.events import Defect
from stripscan.stages.messages import Range
from stripscan.stages.publish.database import split_id
from stripscan.tools.report.coil import CoilRecord
from stripscan.tools.report.compare import Comparison
from stripscan.tools.report.text import cell

VERSION = 1
_MEASURES = (  # a defect's own fields
    *("side", "from_left_edge_mm", "from_right_edge_mm", "length_mm", "width_mm", "area_px", "area_mm2"),
    *("contrast", "score", "severity", "degraded", "position_estimated"),
)
COLUMNS = (
    *("type", "id", "coil", "camera", "row0", "row1", "from_head_m", "from_tail_m", "col0", "col1", *_MEASURES),
    *("class", "review", "reviewed_class", "cause", "period_rows", "diameter_mm", "roll", "grade", "reasons"),
    "comparison",
)


def as_csv(coil: CoilRecord, comparison: Comparison | None = None) -> Iterator[bytes]:
    """One line for the coil, then one for each gap, roll mark and defect, so that no defects never reads as clean."""
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, COLUMNS)
    buffer.write("\ufeff")  # without it, Excel does not read UTF-8
    writer.writeheader()
    lines = _lines(coil, comparison)
    while batch := list(islice(lines, 5000)):
        writer.writerows(batch)
        yield buffer.getvalue().encode()
        buffer.seek(0)
        buffer.truncate()


def as_json(coil: CoilRecord, comparison: Comparison | None = None) -> Iterator[bytes]:
    """Defects and gaps are their events, exactly as published."""
    store, inspection = coil.store, coil.inspection
    head = {
        "version": VERSION,
        "coil": inspection.coil,
        **_verdict(coil),
        "others_not_passed": list(map(_verdict, coil.others_not_passed)),
        "totals": coil.totals,
        "settings": store.settings(inspection),
        "reviews": list(coil.reviews.values()),
        "comparison": comparison and comparison.summary(),
    }
    yield msgspec.json.encode(head)[:-1]
    for table in "gaps", "defects":
        yield f',\n"{table}":['.encode()
        for index, body in enumerate(store.bodies(inspection, table)):
            yield (b",\n" if index else b"\n") + body
        yield b"]"
    yield b"}\n"


def _verdict(coil: CoilRecord) -> dict[str, Any]:
    return {
        "camera": coil.inspection.camera,
        "inspection": coil.inspection.id,
        "started": coil.inspection.started,
        "ended": coil.inspection.ended,
        "grade": coil.grade,
        "reasons": coil.reasons,
    }


def _lines(coil: CoilRecord, comparison: Comparison | None) -> Iterator[dict[str, Any]]:
    for kind, one in ("coil", coil), *(("other_inspection", other) for other in coil.others_not_passed):
        whole = _line(one, kind, one.inspection.id, (0, one.length_rows))
        yield whole | {"grade": one.grade, "reasons": cell("; ".join(one.reasons))}
    for gap in coil.gaps:
        yield _line(coil, "gap", gap.id, gap.rows) | {"cause": gap.cause}
    for mark in coil.totals.roll_marks:
        fit = {"period_rows": mark.period_rows, "diameter_mm": mark.diameter_mm, "roll": cell(mark.roll)}
        yield _line(coil, "periodic", mark.id, mark.rows) | {"col0": mark.cols[0], "col1": mark.cols[1]} | fit
    new = set(comparison.only_this["number"].tolist()) if comparison else set()
    for number, line in _defects(coil):
        yield line | {"comparison": comparison and ("only_this" if number in new else "both")}
    if comparison:
        lost = set(comparison.only_other["number"].tolist())
        for number, line in _defects(comparison.other):
            if number in lost:
                yield line | {"type": "other_defect", "comparison": "only_other"}


def _defects(coil: CoilRecord) -> Iterator[tuple[int, dict[str, Any]]]:
    for defect in map(coil.store.decode, coil.store.bodies(coil.inspection, "defects")):
        line = _line(coil, "defect" if isinstance(defect, Defect) else "alarm", defect.id, defect.rows)
        line |= {name: getattr(defect, name) for name in _MEASURES}
        line |= {"col0": defect.cols[0], "col1": defect.cols[1], "class": cell(defect.class_)}
        if review := coil.reviews.get(number := split_id(defect.id)[1]):
            line |= {"review": review.verdict, "reviewed_class": cell(review.class_)}
        yield number, line


def _line(coil: CoilRecord, kind: str, id: str, rows: Range) -> dict[str, Any]:
    line: dict[str, Any] = {"type": kind, "id": cell(id), "row0": rows[0], "row1": rows[1]}
    line["coil"], line["camera"] = cell(coil.inspection.coil), cell(coil.inspection.camera)
    if mm := coil.scale.mm_per_row:
        line["from_head_m"] = round(rows[0] * mm / 1000, 4)
        line["from_tail_m"] = round(coil.reversed(rows)[0] * mm / 1000, 4)
        line["length_mm"] = round((rows[1] - rows[0]) * mm, 3)
    return line
