"""What the PLC's tags mean. It lives in the supervisor's process, so a restart of the servers forgets nothing."""

import logging
import math
import re
import threading
import time
from collections.abc import Callable
from typing import Literal

import msgspec
from msgspec import Struct

from stripscan.pipeline.errors import UserError
from stripscan.stages.events import Alarm, CoilEnded, CoilStarted, Defect, GapEvent, Published, Sighting
from stripscan.stages.messages import RECIPE_REFUSED, START_UNSEEN
from stripscan.stages.naming import unnamed_coil
from stripscan.stages.publish.plant.tags import FAULTS, GRADES, INPUTS, SIDES, Values, Write
from stripscan.stages.publish.requests import StartCoil
from stripscan.stages.recipe import SEVERITIES, Severity

log = logging.getLogger(__name__)

GAP_SHOWN_S = 1.0  # a gap may be over before it is known, and a PLC that polls must still see it
SPEED_TOLERANCE = 0.02
MAX_SPEED_M_S = 100
_STORE_FAULTS = {"store_failing": "store", "disk_full": "store"}

Obey = Callable[[StartCoil, list[str]], None]  # takes an order and its coil's faults, or raises UserError
Speed = Callable[[], float | None]  # in m/s, at which the scale is right; None if the speed has no bearing on it


class Raised(Struct):
    number: int
    tags: Values


class Latch(Struct):
    """The latest alarm of each severity that has not been acknowledged."""

    version: Literal[1] = 1
    count: int = 0
    pending: dict[Severity, Raised] = {}
    acknowledge: bool = False  # as last written, or a stuck bit would seem to rise at the start of every run

    def set(self, event: Sighting) -> None:
        self.count += 1
        tags: Values = {
            "Alarm": True,
            "Severity": SEVERITIES.index(event.severity) + 1,
            "Side": SIDES.index(event.side),
            "PositionRow": event.rows[0],
            "PositionCol": sum(event.cols) // 2,
            "PositionAlong": event.rows_mm[0] / 1000 if event.rows_mm else -1.0,
            "PositionAcross": sum(event.cols_mm) / 2 if event.cols_mm else -1.0,
        }
        self.pending[event.severity] = Raised(self.count, tags)

    def clear(self, up_to: int) -> None:
        self.pending = {severity: raised for severity, raised in self.pending.items() if raised.number > up_to}

    @property
    def tags(self) -> Values:
        return self.pending[max(self.pending, key=SEVERITIES.index)].tags if self.pending else {}


class Panel:
    """``add`` is called by the run, and the rest from another thread."""

    def __init__(self, min_severity: Severity, obey: Obey, latch: Latch, scale_speed: Speed = lambda: None) -> None:
        self._least, self._obey, self._latch = SEVERITIES.index(min_severity), obey, latch
        self._lock = threading.Lock()
        self._inputs: dict[str, Values] = {}  # by server, so that one's idle zeros make no edges of another's ones
        self._unwritten: Values = {tag.name: tag.zero for tag in INPUTS} | {"Acknowledge": latch.acknowledge}
        self._passing: dict[str, int] = {}  # the severity at which each open defect alarmed
        self._coil: CoilEnded | None = None
        self._last_grade = self._coils = 0
        self._gap_s = -math.inf
        self._scale_speed = scale_speed
        self._speed_changed = self._order_refused = False

    def add(self, batch: Published) -> None:
        with self._lock:
            for event in batch.decoded:
                if isinstance(event, GapEvent):
                    self._gap_s = time.monotonic()
                elif isinstance(event, CoilStarted):
                    self._coils += 1
                elif isinstance(event, Alarm | Defect | CoilEnded):
                    self._note(event)
            before, now = self._coil, batch.so_far
            if before and now and now.rows_uninspected > before.rows_uninspected:  # too young to be announced
                self._gap_s = time.monotonic()
            self._coil = now or self._coil

    def write(self, write: Write) -> None:
        before = self._inputs.get(write.server, self._unwritten)
        now = self._inputs[write.server] = before | write.values
        with self._lock:
            self._latch.acknowledge = any(inputs["Acknowledge"] for inputs in self._inputs.values())
            if now["Acknowledge"] and not before["Acknowledge"]:
                self._latch.clear(write.alarms_shown)
        speed_m_s = float(now["LineSpeed"])
        if now["CoilStart"] and not before["CoilStart"]:
            faults = [START_UNSEEN] if write.start_unseen or not self._coil else []  # with no coil, no camera is open
            self._start_coil(str(now["CoilId"]).strip(), str(now["Recipe"]).strip(), speed_m_s, faults)
        elif speed_m_s != before["LineSpeed"] and (scale_m_s := self._scale_speed()):
            self._speed_changed |= not math.isclose(speed_m_s, scale_m_s, rel_tol=SPEED_TOLERANCE)

    def read(self, faults: list[str]) -> tuple[Values, Latch]:
        """The outputs but for the heartbeat, and a copy of the latch. A tag that is left out is zero."""
        names = {_STORE_FAULTS.get(name, name) for name in (re.split("[:@]", fault)[0] for fault in faults)}
        with self._lock:
            names |= set() if self._coil else {"starting"}
            names |= {"gap"} if time.monotonic() - self._gap_s < GAP_SHOWN_S else set()
            names |= {"order"} if self._order_refused else set()
            values = self._latch.tags | {
                "Healthy": not names,
                "Fault": min((FAULTS.index(name if name in FAULTS else "other") + 1 for name in names), default=0),
                "AlarmCount": self._latch.count,
                "LastGrade": self._last_grade,
                "CoilCount": self._coils,
                "SpeedChanged": self._speed_changed,
            }
            if coil := self._coil:
                values |= {
                    "DefectCount": coil.defects + len(self._passing),
                    "GapRows": coil.rows_uninspected,
                    "Grade": GRADES.index(coil.grade),
                    "ActiveCoil": coil.coil,
                }
            return values, msgspec.structs.replace(self._latch, pending=dict(self._latch.pending))

    def _note(self, event: Alarm | Defect | CoilEnded) -> None:
        if isinstance(event, CoilEnded):
            self._coil, self._last_grade = event, GRADES.index(event.grade)
            self._passing.clear()
            return
        rank = SEVERITIES.index(event.severity)
        if isinstance(event, Alarm):
            self._passing[event.id], known = rank, -1
        else:  # it sets the alarm again only if it has ended worse than it began
            known = max(self._passing.pop(part, rank) for part in (event.id, *event.merged_ids))
        if rank > known and rank >= self._least:
            self._latch.set(event)

    def _start_coil(self, coil: str, recipe: str, speed_m_s: float, faults: list[str]) -> None:
        """Whatever is wrong with the order, the coil starts, or its steel would be booked to the one before."""
        known_m_s = speed_m_s if 0.001 <= speed_m_s <= MAX_SPEED_M_S else None
        self._speed_changed = self._order_refused = False
        order = StartCoil(coil[:200] or unnamed_coil(), recipe or None, known_m_s)
        try:
            self._obey(order, faults)
        except UserError as error:
            log.warning("the PLC started coil %r, which keeps the last recipe and is held: %s", order.coil, error)
            self._order_refused = True
            self._obey(msgspec.structs.replace(order, recipe=None), [*faults, RECIPE_REFUSED])
