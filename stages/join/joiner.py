"""Follows the lanes through their coils, and gives the line one boundary between each coil and the next.

The boundary lies where the foremost lane cut. The coil before it ends once every lane that can see has passed it;
until then, events beyond it are held.
"""

from collections import deque
from collections.abc import Iterable

from msgspec import structs

from stripscan.stages.events import CoilEnded, CoilStarted, GapEvent, Report, Sighting
from stripscan.stages.join.coil import JoinedCoil, Layout
from stripscan.stages.join.lane import Down, Item, Lane, Start
from stripscan.stages.join.soundings import Soundings, proven_lags

BEHIND = "this camera gave fewer rows than the others; check its trigger, and start with the line at rest"
WATCH_EVERY_S = 0.2


class Joiner:
    """A lane's count runs on through a coil's start, wherever it cut. Only one that is proved behind is moved up."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._lanes = [Lane(settings) for settings in layout.lanes]
        self._coil: JoinedCoil | None = None
        self._number = -1  # of the latest coil that the lanes have been let into
        self._boundaries: deque[tuple[int, CoilStarted]] = deque()
        self._held: list[tuple[Lane, Sighting | GapEvent, int]] = []
        self._interrupted = False
        self._reports: list[Report] = []
        self._watch_s = 0.0

    def add(self, index: int, items: Iterable[Item]) -> None:
        """Take what a lane has said, in its order. A span's totals follow its events."""
        lane = self._lanes[index]
        for item in items:
            lane.inbox.append(item)
            if isinstance(item, CoilEnded):
                lane.width = item.image_width_px or lane.width
        while self._read() or self._cut() or self._pass_boundary():
            pass

    def take_reports(self) -> list[Report]:
        if self._coil:
            seeing = [lane.reached for lane in self._lanes if not lane.in_gap]
            limits = (seeing or [self._front]) + [position for position, _ in self._boundaries]
            self._reports.append(self._coil.report(min(limits)))
        reports, self._reports = self._reports, []
        return reports

    def watch(self, now_s: float) -> list[str]:
        """A fault for each camera that has fallen behind. One that has lost its trigger looks to its own pipeline
        like a stopped line, and only the others can tell."""
        if now_s >= self._watch_s:
            self._watch_s, lags = now_s + WATCH_EVERY_S, self._lags()
            for lane in self._lanes:
                lane.behind = lane in lags and not lane.blind
        return [f"gap:behind@{lane.name}" for lane in self._lanes if lane.behind]

    def finish(self) -> list[Report]:
        """End the last coil, once every lane is down."""
        if self._coil:
            # Cameras are never stopped at the same row, so their coil ends where the first of them stopped seeing.
            cameras, lags = self._lanes if self._layout.live else [], self._lags()
            seeing = [lane.reached for lane in cameras if not lane.ends_in_gap and lane not in lags]
            end = max(min(seeing, default=self._front), self._coil.least_end)
            self._end_coil(self._coil, end, interrupted=self._interrupted)
        return self.take_reports()

    @property
    def _front(self) -> int:
        return max(lane.reached for lane in self._lanes)

    def _lags(self) -> dict[Lane, int]:
        """The rows that each lane lacks, where that is more than the slack."""
        lags = zip(self._lanes, proven_lags([lane.soundings for lane in self._lanes]), strict=True)
        return {lane: rows for lane, rows in lags if rows > self._layout.slack_rows}

    def _read(self) -> bool:
        """Work through each lane's inbox, up to a coil that the line has not begun."""
        busy = False
        for lane in self._lanes:
            while lane.inbox and not (lane.next_start and lane.next_start.number > self._number):
                item, busy = lane.inbox.popleft(), True
                if isinstance(item, Start):
                    self._start(lane, lane.reached if lane.running else self._place_of(lane))
                elif isinstance(item, Down):
                    self._lose(lane, item.failure)
                elif isinstance(item, Soundings):
                    lane.sound(item)
                elif isinstance(item, CoilEnded):
                    assert self._coil
                    self._coil.add_progress(lane, lane.totals, item)
                    lane.totals = item
                    if not item.rows_inspected:
                        lane.note_leading_gap(item.rows_total)
                    self._interrupted |= item.interrupted
                else:
                    if isinstance(item, GapEvent) and not item.open:
                        lane.reported_gap_rows += item.rows[1] - item.rows[0]
                        if not item.rows[0]:
                            lane.note_leading_gap(item.rows[1])
                    self._enter(lane, lane.locate(item))
        return busy

    def _cut(self) -> bool:
        """Fix the next boundary, once every lane that runs has cut."""
        starts = {lane: start for lane in self._lanes if (start := lane.next_start)}
        if not starts or not all(lane in starts or lane.down for lane in self._lanes):
            return False
        number = min(start.number for start in starts.values())
        starts = {lane: start for lane, start in starts.items() if start.number == number}
        if (positions := self._resumptions([lane for lane in starts if lane.running])) is None:
            return False
        self._number = number
        faults = sorted({fault for start in starts.values() for fault in start.event.faults})
        event = structs.replace(next(iter(starts.values())).event, faults=faults)
        for lane, position in positions.items():
            lane.inbox.popleft()
            self._start(lane, position)
            lane.estimated = False
        if self._coil:
            self._boundaries.append((self._front, event))
        else:
            self._begin_coil(0, event, [])
        return True

    def _resumptions(self, cutting: list[Lane]) -> dict[Lane, int] | None:
        """Where each lane's next coil begins, or None if that cannot be told yet."""
        moment, lags, positions = max((lane.moment for lane in cutting), default=0), self._lags(), {}
        for lane in cutting:
            rows = 0
            if lane.away:
                rows = moment - lane.moment
            elif lane in lags:
                # If it lost frames just now, it is about to declare them itself, and they must not count twice.
                if (news := next((item for item in lane.inbox if isinstance(item, Soundings | Down)), None)) is None:
                    return None
                rows = 0 if isinstance(news, Soundings) and news.afresh else lags[lane]
            positions[lane] = lane.reached + rows
        return positions

    def _pass_boundary(self) -> bool:
        if not self._coil or not self._boundaries:
            return False
        position, event = self._boundaries[0]
        if not all(lane.blind or lane.settled >= position for lane in self._lanes):
            return False
        going_on = [gap for _, gap in self._coil.open_gaps.values()]
        self._end_coil(self._coil, position, interrupted=False)
        self._boundaries.popleft()
        self._begin_coil(position, event, going_on)
        return True

    def _begin_coil(self, origin: int, event: CoilStarted, open_gaps: list[GapEvent]) -> None:
        self._coil = JoinedCoil(event, origin, self._lanes, self._layout)
        self._interrupted = False
        for gap in open_gaps:
            self._coil.add_gap(gap)
        held, self._held = self._held, []
        for entry in held:
            self._route(*entry)

    def _end_coil(self, coil: JoinedCoil, position: int, *, interrupted: bool) -> None:
        for lane in self._lanes:
            if lane.down and lane.reached < position and not lane.in_gap:
                coil.add_gap(lane.make_gap((lane.reached, position), "this camera's rows ended before the others'"))
        self._reports.append(coil.end(position, interrupted=interrupted))
        self._coil = None

    def _place_of(self, lane: Lane) -> int:
        """Where a lane is whose pipeline has just begun: at its offset, or after a failure beside the others."""
        if not lane.down:
            return lane.settings.row_offset
        lane.estimated = True
        others = [other.moment for other in self._lanes if not other.down]
        return max(lane.reached, max(others, default=0) + lane.settings.row_offset)

    def _start(self, lane: Lane, position: int) -> None:
        gap = lane.gap
        if gap and gap.open:
            self._enter(lane, structs.replace(gap, open=False, rows=(gap.rows[0], position)))
        elif position > lane.reached and not lane.running:
            self._enter(lane, lane.make_gap((lane.reached, position), "this camera's rows began after the others'"))
        elif position > lane.reached and gap and lane.ends_in_gap:  # it was blind, and could not count
            self._enter(lane, lane.make_gap((lane.reached, position), gap.detail, gap.cause))
        elif position > lane.reached:
            self._enter(lane, lane.make_gap((lane.reached, position), BEHIND, "lost_frames"))
        lane.restart_at(position)
        lane.running, lane.down = True, False

    def _lose(self, lane: Lane, failure: str | None) -> None:
        was_down, lane.running, lane.down = lane.down, False, True
        if self._coil:
            self._coil.lose(lane)
        if failure and not was_down:
            first = lane.settled
            if (gap := lane.gap) and gap.open:
                first = lane.reached
                self._enter(lane, structs.replace(gap, open=False, rows=(gap.rows[0], first)))
            self._enter(lane, lane.make_gap((first, lane.reached), failure, open=True))
            lane.restart_at(lane.reached)

    def _enter(self, lane: Lane, event: Sighting | GapEvent) -> None:
        if isinstance(event, GapEvent):
            lane.gap = event
        self._route(lane, event, lane.base)

    def _route(self, lane: Lane, event: Sighting | GapEvent, row_shift: int) -> None:
        """Give the open coil what lies before the boundary, and hold what lies beyond."""
        first, last = event.rows
        boundary = self._boundaries[0][0] if self._boundaries else None
        if self._coil is None or (boundary is not None and first >= boundary):
            self._held.append((lane, event, row_shift))
            return
        if boundary is not None and last > boundary:
            if not (isinstance(event, GapEvent) and event.open):  # which goes on into the next coil anyway
                self._held.append((lane, event, row_shift))
            event = structs.replace(event, rows=(first, boundary))
        if isinstance(event, GapEvent):
            self._coil.add_gap(event)
        else:
            self._coil.add_sighting(lane, event, row_shift)
