"""The books of one coil of the line. A row counts as inspected only if every lane inspected it."""

import secrets
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import structs

from stripscan.stages.events import Alarm, CoilEnded, CoilStarted, Defect, GapEvent, Report, Sighting
from stripscan.stages.join.coverage import Uninspected
from stripscan.stages.join.lane import Lane, unseen_columns
from stripscan.stages.join.overlap import Group, Overlaps, Part
from stripscan.stages.join.settings import LaneSettings
from stripscan.stages.merge.books import Books
from stripscan.stages.merge.measure import place
from stripscan.stages.merge.periodic import Repeats
from stripscan.stages.messages import START_FAULTS, Picture, Range

SAME_BOX_PX = 8


class Layout(NamedTuple):
    """The line."""

    camera: str
    lanes: Sequence[LaneSettings]
    slack_rows: int
    live: bool
    pictures: Callable[[str], list[Picture]]  # of a lane's defect, by its id


class JoinedCoil:
    """It takes events by position, and gives them by rows from ``origin``."""

    def __init__(self, start: CoilStarted, origin: int, lanes: list[Lane], layout: Layout) -> None:
        self.origin, self._lanes, self._recipe, self._pictures_of = origin, lanes, start.recipe, layout.pictures
        self.totals = CoilEnded(coil=start.coil, camera=layout.camera, inspection=secrets.token_hex(6))
        self.totals.faults = start.faults
        started = CoilStarted(recipe=start.recipe, rows_expected=start.rows_expected, faults=start.faults)
        self._books = Books(totals=self.totals, recipe=start.recipe, events=[started])
        self.open_gaps: dict[str, tuple[int, GapEvent]] = {}  # each with its number, by the lane's id
        self._overlaps = Overlaps(lanes, origin, start.recipe.join_px, layout.slack_rows, live=layout.live)
        self._uninspected, self._last_row = Uninspected(), 0
        self._repeats = {"top": Repeats(), "bottom": Repeats(found=1000)}  # which keeps the marks' ids apart

    @property
    def least_end(self) -> int:
        """The position up to which it has reported rows or defects."""
        return self.origin + max(self.totals.rows_total, self._last_row)

    def add_sighting(self, lane: Lane, event: Sighting, row_shift: int) -> None:
        first, last = self._rows(event.rows)
        part = Part(lane, structs.replace(event, rows=(first, max(last, first + 1))), row_shift - self.origin)
        self._last_row = max(self._last_row, part.event.rows[1])
        self._overlaps.add(part)
        self._alarm(self._overlaps.take_alarms())

    def add_gap(self, gap: GapEvent) -> None:
        known, rows = self.open_gaps.pop(gap.id, None), self._rows(gap.rows)
        if not known and not gap.open and gap.rows[1] <= self.origin and gap.rows[0] < self.origin:
            return  # it lies wholly in the coil before, which has it
        self.totals.gaps += not known
        number = known[0] if known else self.totals.gaps
        if gap.open:
            self.open_gaps[gap.id] = number, gap
            if gap.cause == "camera_offline":
                self._books.note_fault(f"gap:{gap.cause}@{gap.lanes[0]}")
        else:
            self._uninspected.add(rows)
        self._books.grader.note_gap(rows[1] - rows[0], still_open=gap.open)
        self._books.grader.gap_open = bool(self.open_gaps)
        first, last = gap.cols  # a camera that has never sent a row has no known width
        cols = first, last if last > first else max(first, self.totals.image_width_px)
        self._books.events.append(
            structs.replace(gap, id=self._books.id(f"g{number}"), **place(rows, cols, self._recipe))
        )

    def add_progress(self, lane: Lane, before: CoilEnded, now: CoilEnded) -> None:
        totals = self.totals
        totals.tiles += now.tiles - before.tiles
        totals.tiles_analysed += now.tiles_analysed - before.tiles_analysed
        totals.rows_degraded += now.rows_degraded - before.rows_degraded
        totals.min_contrast = max(totals.min_contrast or 0, now.min_contrast or 0) or None
        totals.strip_width_px = now.strip_width_px or totals.strip_width_px
        if lane.width:
            totals.image_width_px = max(totals.image_width_px, lane.view[1])
        # A lane starts its next coil before the line does, so the faults of a start come with the line's own.
        own = [f"{fault}@{lane.name}" for fault in now.faults if fault not in START_FAULTS]
        for fault in *own, *unseen_columns(self._lanes):
            self._books.note_fault(fault)

    def lose(self, lane: Lane) -> None:
        self._overlaps.lose(lane)

    def report(self, position: int) -> Report:
        """What has happened since the last call, the lanes having reached ``position``."""
        self._alarm(self._overlaps.take_alarms())
        self._finish(self._overlaps.take_finished())
        self.totals.rows_total = max(self.totals.rows_total, position - self.origin)
        growing = [(gap.rows[0], position) for _, gap in self.open_gaps.values()]
        growing += [(lane.settled, lane.reached) for lane in self._lanes]
        self._count_rows([self._rows(rows) for rows in growing])
        return self._hand_over(still_open=True)

    def end(self, position: int, *, interrupted: bool = False) -> Report:
        self.totals.rows_total = position - self.origin
        for _, gap in list(self.open_gaps.values()):
            self.add_gap(structs.replace(gap, open=False, rows=(min(gap.rows[0], position), position)))
        self._alarm(self._overlaps.take_alarms(everything=True))
        self._finish(self._overlaps.take_all(self.totals.rows_total))
        self._count_rows([])
        self._books.close(interrupted=interrupted)
        return self._hand_over(still_open=False)

    def _rows(self, positions: Range) -> Range:
        return max(0, positions[0] - self.origin), max(0, positions[1] - self.origin)

    def _alarm(self, groups: list[Group]) -> None:
        for group in groups:
            self._books.events.append(Alarm(id=self._books.id(group.numbers[0]), **group.fields(self._recipe)))
            self._picture(group)

    def _finish(self, groups: list[Group]) -> None:
        for group in groups:
            first, *merged = map(self._books.id, group.numbers)
            defect = Defect(id=first, merged_ids=merged, **group.fields(self._recipe))
            self._books.add_defects([defect], self._repeats[defect.side or "top"])
            self._picture(group)

    def _picture(self, group: Group) -> None:
        """Give the defect the pictures of each part that shows something new."""
        for lane, event, row_shift in group.parts.values():
            if group.pictured and all(map(_within, (event.rows, event.cols), group.pictured)):
                continue
            group.pictured = group.pictured or (event.rows, event.cols)
            for picture in self._pictures_of(event.id):
                (panels_px,) = struct.unpack(">I", picture.png[16:20].rjust(4, b"\0"))  # the PNG's width
                cols = lane.cols((picture.col0, picture.col0 + panels_px // 3 * picture.step))
                moved = structs.replace(picture, row0=picture.row0 + row_shift, col0=cols[0])
                self._books.pictures.append((self._books.id(group.numbers[0]), moved))

    def _count_rows(self, growing: list[Range]) -> None:
        totals = self.totals
        totals.rows_uninspected = self._uninspected.rows(totals.rows_total, growing)
        totals.rows_inspected = totals.rows_total - totals.rows_uninspected

    def _hand_over(self, *, still_open: bool) -> Report:
        for event in self._books.events:
            event.durable = True  # whatever became of the lane's own copy
        return self._books.hand_over(unseen_columns(self._lanes), still_open=still_open)


def _within(inner: Range, outer: Range) -> bool:
    return outer[0] - SAME_BOX_PX <= inner[0] and inner[1] <= outer[1] + SAME_BOX_PX
