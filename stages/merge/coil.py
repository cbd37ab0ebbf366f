"""The books of one coil: every row is entered as inspected or as part of a gap."""

from statistics import median_low

from msgspec import Struct, field, structs

from stripscan.stages.events import Alarm, Defect, GapEvent
from stripscan.stages.merge.books import Books
from stripscan.stages.merge.defects import Changes, Defects
from stripscan.stages.merge.measure import describe, place
from stripscan.stages.merge.periodic import Repeats
from stripscan.stages.messages import Findings, Gap, Span

ANNOUNCE_GAP_NS = 1_000_000_000
CONTRAST_BANDS = 5  # the smallest detectable contrast is a median over this many, so one rough band is no fault
PICTURE_FAULTS = {"lighting", "saturated"}
# These come as many short gaps, none open for long, so each drops health for a second.
STUTTERS = {"overload", "lost_frames", "incomplete_frame"}


class OpenGap(Struct):
    gap: Gap  # grows; its arrived_ns stays that of its first rows
    number: int
    announced: bool = False


class Coil(Books, kw_only=True):
    """The same spans always give the same events, as it reads no clock."""

    defects: Defects = field(default_factory=Defects)
    repeats: Repeats = field(default_factory=Repeats)
    gap: OpenGap | None = None
    stutter: Gap | None = None
    estimated: bool = False
    width_sum_px: float = 0
    width_rows: int = 0
    contrasts: list[float] = []

    def add(self, span: Findings | Gap) -> None:
        self._check_follows(span)
        if self.stutter and span.arrived_ns - self.stutter.arrived_ns >= ANNOUNCE_GAP_NS:
            self.stutter = None
        if isinstance(span, Gap):
            self._add_gap(span, span.arrived_ns)
            self._report(self.defects.add(Findings(row0=span.row0, rows=span.rows, width=0), self.recipe))
            return
        self.totals.image_width_px = span.width
        self.totals.tiles += span.tiles
        self.totals.tiles_analysed += span.tiles_analysed
        for gap in span.gaps:
            self._add_inspected(gap.row0, span)
            self._add_gap(gap, span.arrived_ns)
        self._add_inspected(span.row0 + span.rows, span)
        self._report(self.defects.add(span, self.recipe))
        if span.min_contrast is not None:
            self.contrasts = [*self.contrasts[1 - CONTRAST_BANDS :], span.min_contrast]
            if len(self.contrasts) == CONTRAST_BANDS:
                self._note_contrast()

    def end(self, *, interrupted: bool) -> None:
        self._report(self.defects.close())
        self._end_gap()
        if self.contrasts:
            self._note_contrast()
        self.close(interrupted=interrupted)

    @property
    def faults(self) -> list[str]:
        """What is wrong at this moment."""
        faults = ["low_sensitivity"] if self.contrasts and self._contrast > self.recipe.contrast_limit else []
        if self.gap and (self.gap.announced or self.gap.gap.cause in PICTURE_FAULTS):
            faults.append(f"gap:{self.gap.gap.cause}")
        elif self.stutter:
            faults.append(f"gap:{self.stutter.cause}")
        return faults

    @property
    def _contrast(self) -> float:
        return median_low(self.contrasts)

    def _check_follows(self, span: Span) -> None:
        """The last line of defence: rows that no stage accounted for become a gap."""
        missing = span.row0 - self.totals.rows_total
        if missing < 0:
            raise ValueError(f"rows {span.row0} to {self.totals.rows_total} came twice")
        if missing:
            self._add_gap(Gap(row0=self.totals.rows_total, rows=missing, cause="crash"), span.arrived_ns)

    def _add_inspected(self, up_to_row: int, span: Findings) -> None:
        if (rows := up_to_row - self.totals.rows_total) <= 0:
            return
        self._end_gap()
        self.totals.rows_total += rows
        self.totals.rows_inspected += rows
        self.totals.rows_degraded += rows * span.degraded
        left, right = span.edges
        if left is not None and right is not None:
            self.width_sum_px += (right - left) * rows
            self.width_rows += rows
            self.totals.strip_width_px = round(self.width_sum_px / self.width_rows, 1)

    def _add_gap(self, gap: Gap, now_ns: int) -> None:
        if self.gap and self.gap.gap.cause != gap.cause:
            self._end_gap()
        if self.gap is None:
            self.totals.gaps += 1
            self.gap = OpenGap(structs.replace(gap, rows=0, arrived_ns=now_ns), self.totals.gaps)
        self.gap.gap.rows += gap.rows
        self.estimated |= gap.estimated
        self.totals.rows_total += gap.rows
        self.totals.rows_uninspected += gap.rows
        if gap.cause in STUTTERS:
            self.stutter = structs.replace(gap, arrived_ns=now_ns, detail="")
        if gap.cause in PICTURE_FAULTS:
            self.note_fault(f"gap:{gap.cause}")
        if not self.gap.announced and now_ns - self.gap.gap.arrived_ns >= ANNOUNCE_GAP_NS:
            self.gap.announced = True
            self._report_gap(self.gap, still_open=True)

    def _end_gap(self) -> None:
        if self.gap and (self.gap.gap.rows or self.gap.announced):
            self._report_gap(self.gap, still_open=False)
        elif self.gap:  # a camera that was away for a moment while the line stood
            self.totals.gaps -= 1
        self.gap = None

    def _report_gap(self, entry: OpenGap, *, still_open: bool) -> None:
        gap = entry.gap
        self.grader.note_gap(gap.rows, still_open=still_open)
        self.events.append(
            GapEvent(
                id=self.id(f"g{entry.number}"),
                cause=gap.cause,
                detail=gap.detail,
                open=still_open,
                position_estimated=self.estimated,
                **place((gap.row0, gap.row0 + gap.rows), (0, self.totals.image_width_px), self.recipe),
            )
        )

    def _report(self, changes: Changes) -> None:
        for defect in changes.alarmed:
            fields = describe(defect, self.recipe)
            self.events.append(Alarm(id=self.id(defect.number), position_estimated=self.estimated, **fields))
        ended = []
        for defect in changes.ended:
            fields = describe(defect, self.recipe) | {"merged_ids": list(map(self.id, defect.merged))}
            ended.append(Defect(id=self.id(defect.number), position_estimated=self.estimated, **fields))
        if ended:
            self.add_defects(ended, self.repeats)
        self.pictures += [(self.id(number), picture) for number, picture in changes.pictures]

    def _note_contrast(self) -> None:
        self.totals.min_contrast = round(max(self.totals.min_contrast or 0, self._contrast), 4)
        if self._contrast > self.recipe.contrast_limit:
            self.note_fault("low_sensitivity")
