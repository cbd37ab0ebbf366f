"""A run's totals over all its coils, in constant memory."""

import json
from collections import Counter, deque
from typing import Any

from stripscan.stages.events import CoilEnded, Published
from stripscan.stages.recipe import SEVERITIES

COUNTS = (
    "rows_total",
    "rows_inspected",
    "rows_uninspected",
    "rows_degraded",
    "tiles",
    "tiles_analysed",
    "defects",
    "gaps",
    "events_not_stored",
)


class Tally:
    def __init__(self) -> None:
        self.coil: CoilEnded | None = None
        self.rows_expected: int | None = None
        self.faults: list[str] = []
        self.coil_faults: set[str] = set()
        self.by_severity: Counter[str] = Counter()
        #: The last few of each severity, so that a storm of minor defects cannot bury a critical one.
        self.latest: dict[str, deque[dict[str, Any]]] = {severity: deque(maxlen=3) for severity in SEVERITIES}
        #: Why the input could not be inspected in full, if it could not.
        self.damage: str | None = None
        self._closed = dict.fromkeys(COUNTS, 0)

    def add(self, batch: Published) -> None:
        self.coil, self.faults = batch.so_far, batch.faults
        for kind, body in batch.events:
            if kind == "alarm":
                continue
            event = json.loads(body)
            if kind == "defect":
                self.by_severity[event["severity"]] += 1
                self.latest[event["severity"]].append(event)
            elif kind == "coil_start":
                self.rows_expected = event["rows_expected"]
            elif kind == "coil_end":
                self._closed = {name: count + event[name] for name, count in self._closed.items()}
                self.coil_faults.update(event["faults"])
            elif kind == "gap" and event["cause"] in ("damaged_input", "crash") and not self.damage:
                reason = event["detail"] or "a stage crashed on them every time; please report the log above"
                self.damage = f"rows {event['rows'][0]} to {event['rows'][1]} were not inspected: {reason}"

    def totals(self) -> dict[str, int]:
        coil = self.coil
        return {name: count + (getattr(coil, name) if coil else 0) for name, count in self._closed.items()}
