"""Makes one defect of what several cameras saw of it. Rows here count from the start of the line's coil."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

from msgspec import structs

from stripscan.stages.events import Alarm, Defect, Sighting
from stripscan.stages.join.lane import Lane
from stripscan.stages.merge.defects import OpenDefect
from stripscan.stages.merge.measure import describe
from stripscan.stages.messages import Range
from stripscan.stages.recipe import SEVERITIES, Recipe

# A neighbour's open defect may prove to reach into the overlap, so an alarm and a defect's end wait this long for it.
ALARM_WAIT_ROWS, END_WAIT_ROWS = 2000, 5000


class Part(NamedTuple):
    """One camera's defect. It is still passing while its latest event is the alarm."""

    lane: Lane
    event: Sighting
    row_shift: int  # from the lane's rows to these


@dataclass(eq=False)
class Group:
    """One defect of the line."""

    parts: dict[str, Part] = field(default_factory=dict)
    numbers: list[int] = field(default_factory=list)  # of its alarms, in order
    pictured: tuple[Range, Range] | None = None  # the box of which the line has pictures already

    @property
    def lanes(self) -> set[Lane]:
        return {part.lane for part in self.parts.values()}

    def fields(self, recipe: Recipe) -> dict[str, Any]:
        """What its alarm and its defect event share."""
        by_lane: dict[Lane, list[OpenDefect]] = {}
        for part in self.parts.values():
            by_lane.setdefault(part.lane, []).append(_measured(part.event))
        seen = {lane: reduce(_absorbed, parts) for lane, parts in by_lane.items()}
        # An outline is least sure at the image's border, so a camera that sees the whole defect measures it alone.
        first, last = min(view.cols[0] for view in seen.values()), max(view.cols[1] for view in seen.values())
        clear = [seen[lane] for lane in seen if min(first - lane.view[0], lane.view[1] - last) > recipe.join_px]
        views = sorted(clear or seen.values(), key=lambda view: view.cols)
        seen_twice_px = sum(_shared_area_px(*pair) for pair in pairwise(views))
        largest_px = max(view.area_px for view in views)
        whole = reduce(_absorbed, views)
        area_px = max(largest_px, round(whole.area_px - seen_twice_px))
        whole.contrast_px, whole.area_px = whole.contrast_px * area_px / max(1, whole.area_px), area_px
        fields, events = describe(whole, recipe), [part.event for part in self.parts.values()]
        return fields | {
            "severity": max(fields["severity"], *(event.severity for event in events), key=SEVERITIES.index),
            "side": events[0].side,
            "lanes": sorted(lane.name for lane in by_lane),
            "position_estimated": any(event.position_estimated for event in events),
        }


class Overlaps:
    """The defects of one coil that some camera may still add to. ``origin`` is the position of its row 0."""

    def __init__(self, lanes: list[Lane], origin: int, join_px: int, slack_rows: int, *, live: bool) -> None:
        self._lanes, self._origin, self._join_px, self._slack_rows = lanes, origin, join_px, slack_rows
        self._live = live
        self._by_part: dict[str, Group] = {}
        self._silent: dict[Group, None] = {}  # those that have not alarmed
        self._shared: dict[Group, None] = {}  # those in reach of a second camera
        self._ended: dict[Group, None] = {}  # those of which no part is passing
        self._passing: dict[str, Part] = {}
        self._alarms = 0

    def add(self, part: Part) -> None:
        """Take in a lane's alarm or defect."""
        event, group = part.event, Group()
        for key in event.id, *(event.merged_ids if isinstance(event, Defect) else ()):
            if known := self._by_part.pop(key, None):
                del known.parts[key]
                self._passing.pop(key, None)
                group = self._unite(known, group)
        group.parts[event.id], self._by_part[event.id] = part, group
        if isinstance(event, Alarm):
            self._passing[event.id] = part
        if self._neighbours(part):
            others = [other for other in self._shared if other is not group]
            touching = [other for other in others if any(self._touch(part, p) for p in other.parts.values())]
            for other in touching or self._twin(part, group, others):
                group = self._unite(other, group)
            self._shared[group] = None
        self._file(group)

    def take_alarms(self, *, everything: bool = False) -> list[Group]:
        """Number and return the groups that must alarm now."""
        due = [
            group
            for group in self._silent
            if everything or len(group.lanes) > 1 or not all(map(self._is_fringe, group.parts.values()))
        ]
        for group in due:
            del self._silent[group]
            self._alarms += 1
            group.numbers.append(self._alarms)
        return due

    def lose(self, lane: Lane) -> None:
        """Its open defects will never be ended."""
        for key in [key for key, part in self._passing.items() if part.lane is lane]:
            del self._passing[key]
            self._file(self._by_part[key])

    def take_finished(self) -> list[Group]:
        ended = [group for group in self._ended if group.numbers]
        return self._take([group for group in ended if not any(map(self._may_grow, group.parts.values()))])

    def take_all(self, end_row: int) -> list[Group]:
        """At the coil's end. A part that is still passing is taken to have gone on as it began."""
        for key, part in self._passing.items():
            (first, last), area_px = part.event.rows, part.event.area_px
            grown = structs.replace(
                part.event,
                rows=(first, max(last, end_row)),
                area_px=area_px * max(last - first, end_row - first) // (last - first),
            )
            self._by_part[key].parts[key] = part._replace(event=grown)
        return self._take(dict.fromkeys(self._by_part.values()))

    def _take(self, groups: Iterable[Group]) -> list[Group]:
        taken = sorted(groups, key=lambda group: max(part.event.rows[1] for part in group.parts.values()))
        for group in taken:
            self._shared.pop(group, None)
            self._ended.pop(group, None)
            for key in group.parts:
                del self._by_part[key]
        return taken

    def _file(self, group: Group) -> None:
        if group.numbers:
            self._silent.pop(group, None)
        else:
            self._silent[group] = None
        if any(key in self._passing for key in group.parts):
            self._ended.pop(group, None)
        else:
            self._ended[group] = None

    def _unite(self, kept: Group, other: Group) -> Group:
        if kept is not other:
            kept.parts |= other.parts
            kept.numbers = sorted(kept.numbers + other.numbers)
            self._by_part |= dict.fromkeys(other.parts, kept)
            self._ended.pop(other, None)
            self._silent.pop(other, None)
            if other in self._shared:
                del self._shared[other]
                self._shared[kept] = None
        return kept

    def _neighbours(self, part: Part) -> list[Lane]:
        others = [lane for lane in self._lanes if lane is not part.lane and lane.settings.side == part.event.side]
        return [lane for lane in others if _distance(lane.view, part.event.cols) <= self._join_px]

    def _rows(self, part: Part) -> Range:
        first, last = part.event.rows
        return first, max(last, part.lane.reached - self._origin) if part.event.id in self._passing else last

    def _touch(self, a: Part, b: Part) -> bool:
        """One camera's own parts are left as that camera has divided them."""
        return (
            a.lane is not b.lane
            and a.event.side == b.event.side
            and _distance(a.event.cols, b.event.cols) <= self._join_px
            and _distance(self._rows(a), self._rows(b)) <= self._join_px
        )

    def _twin(self, part: Part, group: Group, others: list[Group]) -> list[Group]:
        """The nearest defect that another camera alone has seen in the same columns, if it is within the slack."""
        if len(group.parts) > 1:
            return []
        candidates = [
            (_distance(self._rows(part), self._rows(twin)), index)
            for index, other in enumerate(others)
            if part.lane not in other.lanes
            for twin in other.parts.values()
            if twin.event.side == part.event.side and _same_columns(part, twin)
        ]
        return [others[min(candidates)[1]]] if candidates and min(candidates)[0] <= self._slack_rows else []

    def _is_fringe(self, part: Part) -> bool:
        """Whether it runs out of its camera's view, to one that may have alarmed on the rest, or soon will."""
        (first, last), view, row = part.event.cols, part.lane.view, part.event.rows[0]
        if self._live and part.lane.reached - self._origin - row > ALARM_WAIT_ROWS:
            return False
        return any(
            self._awaits(lane, row + 1, ALARM_WAIT_ROWS)
            for lane in self._neighbours(part)
            if (first - view[0] <= self._join_px and lane.view[0] < view[0])
            or (view[1] - last <= self._join_px and lane.view[1] > view[1])
        )

    def _may_grow(self, part: Part) -> bool:
        row = part.event.rows[1] + self._slack_rows + self._join_px
        return any(self._awaits(lane, row, END_WAIT_ROWS) for lane in self._neighbours(part))

    def _awaits(self, lane: Lane, row: int, wait_rows: int) -> bool:
        """Whether the lane has more to tell of the strip before this row."""
        past_rows = lane.reached - self._origin - row
        begun = (other.lane is lane and other.event.rows[0] <= row for other in self._passing.values())
        return not lane.blind and (past_rows < 0 or (past_rows < wait_rows and any(begun)))


def _distance(a: Range, b: Range) -> int:
    """Negative if they overlap, by as much."""
    return max(a[0], b[0]) - min(a[1], b[1])


def _same_columns(a: Part, b: Part) -> bool:
    """Whether they share half of what either has within the other camera's view."""
    widest = max(-_distance(a.event.cols, b.lane.view), -_distance(b.event.cols, a.lane.view))
    return widest > 0 and -_distance(a.event.cols, b.event.cols) >= widest / 2


def _shared_area_px(a: OpenDefect, b: OpenDefect) -> float:
    """An estimate, as if each were spread evenly over its columns."""
    shared_cols = max(0, -_distance(a.cols, b.cols))
    return sum(view.area_px * shared_cols / max(1, view.cols[1] - view.cols[0]) for view in (a, b)) / 2


def _absorbed(whole: OpenDefect, other: OpenDefect) -> OpenDefect:
    whole.absorb(other)
    return whole


def _measured(event: Sighting) -> OpenDefect:
    return OpenDefect(
        rows=event.rows,
        cols=event.cols,
        area_px=event.area_px,
        contrast_px=event.contrast * event.area_px,
        score=event.score,
        confirmed=True,
        degraded=event.degraded,
        class_px={event.class_: event.area_px} if event.class_ else {},
        tail=[],
        edge_px=(event.from_left_edge_px, event.from_right_edge_px),
    )
