"""A coil as one HTML file that needs nothing else, runs no script, and prints."""

import base64
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from stripscan.stages.messages import Range
from stripscan.stages.publish.log import now
from stripscan.stages.recipe import SEVERITIES
from stripscan.tools.report import chart
from stripscan.tools.report.coil import CoilRecord
from stripscan.tools.report.compare import PLUMBING, Comparison, flatten, shown
from stripscan.tools.report.panels import render
from stripscan.tools.store.table import count_by_severity, worst

WORST, WORST_COMPARED, LONGEST_GAPS = 24, 8, 100
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def as_html(coil: CoilRecord, comparison: Comparison | None = None) -> Iterator[bytes]:
    records = coil.table.records
    longest = sorted(coil.gaps, key=lambda gap: gap.rows[0] - gap.rows[1])[:LONGEST_GAPS]
    classes = Counter(dict(zip(coil.table.classes, np.bincount(records["class"]).tolist(), strict=False)))
    settings = flatten(coil.store.settings(coil.inspection))
    page = _TEMPLATES.get_template("page.html").render(
        coil=coil,
        comparison=comparison,
        counts=count_by_severity,
        classes=[(name, count) for name, count in classes.most_common() if name],
        verdicts=Counter(review.verdict for review in coil.reviews.values()),
        gaps=sorted(longest, key=lambda gap: gap.rows, reverse=coil.from_tail),
        settings=[(key, shown(value)) for key, value in settings if not key.startswith(PLUMBING)],
        chart=chart,
        cards=_cards,
        by_side=_by_side,
        length=_length,
        position=_position,
        severities=SEVERITIES,
        worst=WORST,
        worst_compared=WORST_COMPARED,
        made=now(),
        version=version("stripscan"),
    )
    yield page.encode()


def _by_side(coil: CoilRecord, records: np.ndarray) -> dict[str, np.ndarray]:
    sides = coil.store.sides(coil.inspection)
    return {side: records[records["bottom"] == (side == "bottom")] for side in sides} or {"": records}


def _cards(coil: CoilRecord, records: np.ndarray, count: int) -> Iterator[dict[str, Any]]:
    for number in worst(records, count)["number"].tolist():
        jpeg = render(coil.pictures(number), "card", 360, ".jpg")
        yield {
            "number": number,
            "defect": coil.store.defect(coil.inspection, number),
            "review": coil.reviews.get(number),
            "jpeg": jpeg and base64.b64encode(jpeg).decode(),
        }


def _length(coil: CoilRecord, rows: int) -> str:
    return f"{rows * coil.scale.mm_per_row / 1000:,.3f} m" if coil.scale.mm_per_row else f"{rows:,} rows"


def _position(coil: CoilRecord, rows: Range, from_tail: bool) -> str:
    """Of the end that comes first when the coil is unwound that way."""
    return _length(coil, (coil.reversed(rows) if from_tail else rows)[0])
