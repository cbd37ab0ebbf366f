"""A run's totals over all its coils, in constant memory."""

from collections import Counter, deque

from stripscan.stages.events import CoilEnded, CoilStarted, Defect, GapEvent, Published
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
        self.gap_causes: dict[str, str] = {}  # each with its first detail
        self.by_severity: Counter[str] = Counter()
        #: The last few of each severity, so that a storm of minor defects cannot bury a critical one.
        self.latest: dict[str, deque[Defect]] = {severity: deque(maxlen=3) for severity in SEVERITIES}
        #: Why the input could not be inspected in full, if it could not.
        self.damage: str | None = None
        self._closed = dict.fromkeys(COUNTS, 0)

    def add(self, batch: Published) -> None:
        self.coil, self.faults = batch.so_far, batch.faults
        for event in batch.decoded:
            if isinstance(event, Defect):
                self.by_severity[event.severity] += 1
                self.latest[event.severity].append(event)
            elif isinstance(event, CoilStarted):
                self.rows_expected = event.rows_expected
            elif isinstance(event, CoilEnded):
                self._closed = {name: count + getattr(event, name) for name, count in self._closed.items()}
                self.coil_faults.update(event.faults)
            elif isinstance(event, GapEvent):
                self.gap_causes.setdefault(event.cause, event.detail)
                if event.cause in ("damaged_input", "crash") and not self.damage:
                    reason = event.detail or "a stage crashed on them every time; please report the log above"
                    self.damage = f"rows {event.rows[0]} to {event.rows[1]} were not inspected: {reason}"

    def totals(self) -> dict[str, int]:
        coil = self.coil
        return {name: count + (getattr(coil, name) if coil else 0) for name, count in self._closed.items()}
