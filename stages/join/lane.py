"""One lane as the joiner follows it.

A position is a row of the line, counted from the run's start through all its coils. Each lane cuts a coil at a
slightly different row, and these positions are not affected by that.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec import structs

from stripscan.stages.events import CoilEnded, CoilStarted, GapEvent, Placed, Sighting
from stripscan.stages.join.settings import LaneSettings
from stripscan.stages.join.soundings import NONE, Soundings, extended
from stripscan.stages.messages import MAX_WIDTH, GapCause, Range

AnyPlaced = TypeVar("AnyPlaced", bound=Placed)


class Start(NamedTuple):
    """The lane's pipeline begins a coil."""

    event: CoilStarted
    number: int  # of the coil in the run; the same in every lane


class Down(NamedTuple):
    """The lane's pipeline has ended."""

    failure: str | None = None


#: A CoilEnded is its coil's totals, final or so far.
Item = Start | Down | Sighting | GapEvent | CoilEnded | Soundings


@dataclass(eq=False)
class Lane:
    settings: LaneSettings
    inbox: deque[Item] = field(default_factory=deque)
    running: bool = False
    down: bool = False  # neither holds until it first starts
    width: int = 0
    began: int = 0  # the position at which its coil began
    skipped_rows: int = 0  # that passed while its camera was away in earlier coils, and that it has yet to count
    base: int = 0  # the position of its coil's row 0, which is earlier by those that it has counted since
    totals: CoilEnded = field(default_factory=CoilEnded)
    reported_gap_rows: int = 0
    gap: GapEvent | None = None  # the latest
    estimated: bool = False  # its base is a guess
    soundings: np.ndarray = field(default_factory=NONE.copy)  # with moments for rows
    behind: bool = False  # by more than the slack
    made_gaps: int = 0

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def reached(self) -> int:
        return self.base + self.totals.rows_total

    @property
    def moment(self) -> int:
        """How far the line has run, by this lane's count. Lanes that are in step agree on it."""
        return self.reached - self.settings.row_offset

    @property
    def settled(self) -> int:
        """Up to here, every row is inspected or in a gap that has ended."""
        return max(self.began, self.reached - (self.totals.rows_uninspected - self.reported_gap_rows))

    @property
    def blind(self) -> bool:
        """It has nothing to say of the rows that pass now, so nobody waits for it."""
        return self.down or self.in_gap

    @property
    def in_gap(self) -> bool:
        return self.gap is not None and self.gap.open

    @property
    def next_start(self) -> Start | None:
        return self.inbox[0] if self.inbox and isinstance(self.inbox[0], Start) else None

    @property
    def view(self) -> Range:
        return self.settings.col_offset, self.settings.col_offset + (self.width or MAX_WIDTH)

    @property
    def ends_in_gap(self) -> bool:
        return self.gap is not None and self.gap.rows[1] >= self.reached

    @property
    def away(self) -> bool:
        """Its camera is offline, so it cannot count."""
        return self.running and self.ends_in_gap and self.gap is not None and self.gap.cause == "camera_offline"

    def sound(self, news: Soundings) -> None:
        self.soundings = extended(self.soundings, news, self.base - self.settings.row_offset)

    def restart_at(self, position: int) -> None:
        if position != self.reached:
            self.soundings, self.behind = NONE, False
        uncounted = 0 if self.totals.rows_inspected else self.skipped_rows - (self.began - self.base)
        self.skipped_rows = uncounted + position - self.reached if self.away else 0
        self.began, self.base, self.totals, self.reported_gap_rows = position, position, CoilEnded(), 0

    def note_leading_gap(self, rows: int) -> None:
        """A camera that comes back declares its whole outage, though the line has booked some of it already."""
        self.base = self.began - min(self.skipped_rows, rows)

    def cols(self, own: Range) -> Range:
        first, last = (self.width - own[1], self.width - own[0]) if self.settings.mirror else own
        return first + self.settings.col_offset, last + self.settings.col_offset

    def locate(self, event: AnyPlaced) -> AnyPlaced:
        """Its event, with positions for rows and the line's columns."""
        event = structs.replace(
            event,
            rows=(max(self.began, self.base + event.rows[0]), self.base + event.rows[1]),
            cols=self.cols((0, self.width) if isinstance(event, GapEvent) else event.cols),
            side=self.settings.side,
            lanes=[self.name],
            position_estimated=event.position_estimated or self.estimated or self.behind,
        )
        if isinstance(event, Sighting) and self.settings.mirror:
            event.from_left_edge_px, event.from_right_edge_px = event.from_right_edge_px, event.from_left_edge_px
        return event

    def make_gap(self, rows: Range, detail: str, cause: GapCause = "camera_offline", *, open: bool = False) -> GapEvent:
        """A gap between these positions that its pipeline knows nothing of."""
        self.made_gaps += 1
        gap = GapEvent(
            id=f"{self.name}/{self.made_gaps}", rows=rows, cols=(0, 0), cause=cause, detail=detail, open=open
        )
        return structs.replace(self.locate(gap), rows=rows)


def unseen_columns(lanes: list[Lane]) -> list[str]:
    """A fault for each stretch between two cameras of one side that neither sees."""
    faults: list[str] = []
    seen_to: dict[str, int] = {}
    for lane in sorted(lanes, key=lambda lane: lane.view):
        (first, last), side = lane.view, lane.settings.side
        if first > seen_to.setdefault(side, first):
            faults.append(f"gap:columns_{seen_to[side]}_to_{first}@{side}")
        seen_to[side] = max(seen_to[side], last)
    return faults
