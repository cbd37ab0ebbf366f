"""One lane as the joiner follows it.

A position is a row of the line, counted from the run's start through all its coils. Each lane cuts a coil at a
slightly different row, and these positions are not affected by that.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from msgspec import structs

from stripscan.stages.events import CoilEnded, CoilStarted, GapEvent, Placed, Sighting
from stripscan.stages.join.settings import LaneSettings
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
Item = Start | Down | Sighting | GapEvent | CoilEnded


@dataclass(eq=False)
class Lane:
    settings: LaneSettings
    inbox: deque[Item] = field(default_factory=deque)
    running: bool = False
    down: bool = False  # neither holds until it first starts
    width: int = 0
    base: int = 0  # the position of its coil's row 0
    totals: CoilEnded = field(default_factory=CoilEnded)
    reported_gap_rows: int = 0
    gap: GapEvent | None = None  # the latest
    estimated: bool = False  # its base is a guess
    made_gaps: int = 0

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def reached(self) -> int:
        return self.base + self.totals.rows_total

    @property
    def settled(self) -> int:
        """Up to here, every row is inspected or in a gap that has ended."""
        return self.reached - (self.totals.rows_uninspected - self.reported_gap_rows)

    @property
    def blind(self) -> bool:
        """It has nothing to say of the rows that pass now, so nobody waits for it."""
        return self.down or bool(self.gap and self.gap.open)

    @property
    def next_start(self) -> Start | None:
        return self.inbox[0] if self.inbox and isinstance(self.inbox[0], Start) else None

    @property
    def view(self) -> Range:
        return self.settings.col_offset, self.settings.col_offset + (self.width or MAX_WIDTH)

    def restart_at(self, position: int) -> None:
        self.base, self.totals, self.reported_gap_rows = position, CoilEnded(), 0

    def cols(self, own: Range) -> Range:
        first, last = (self.width - own[1], self.width - own[0]) if self.settings.mirror else own
        return first + self.settings.col_offset, last + self.settings.col_offset

    def locate(self, event: AnyPlaced) -> AnyPlaced:
        """Its event, with positions for rows and the line's columns."""
        event = structs.replace(
            event,
            rows=(self.base + event.rows[0], self.base + event.rows[1]),
            cols=self.cols((0, self.width) if isinstance(event, GapEvent) else event.cols),
            side=self.settings.side,
            lanes=[self.name],
            position_estimated=event.position_estimated or self.estimated,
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
