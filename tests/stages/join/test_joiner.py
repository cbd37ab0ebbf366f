"""The joiner, fed by the real merge stage from a strip whose truth is known."""

import random
from itertools import pairwise

import numpy as np
import pytest

from stripscan.stages.config import Config
from stripscan.stages.events import Alarm, CoilEnded, CoilStarted, Defect, GapEvent, Periodic
from stripscan.stages.join.coil import Layout
from stripscan.stages.join.coverage import Uninspected
from stripscan.stages.join.joiner import Joiner
from stripscan.stages.join.lane import Down, Start
from stripscan.stages.join.settings import LaneSettings
from stripscan.stages.join.soundings import Soundings, proven_lags
from stripscan.stages.merge.stage import Merge
from stripscan.stages.messages import CoilEnd, CoilStart, Findings, Gap, Piece
from stripscan.stages.recipe import Recipe

WIDTH, BAND = 500, 200
PAIR = LaneSettings(name="a"), LaneSettings(name="b", col_offset=400)


def pieces(lane, boxes, first, last, base):
    """What a camera sees of solid boxes between two of the line's rows."""
    for row0, row1, col0, col1 in boxes:
        rows = max(row0, first) - base, min(row1, last) - base
        cols = max(col0 - lane.col_offset, 0), min(col1 - lane.col_offset, WIDTH)
        if rows[0] < rows[1] and cols[0] < cols[1]:
            cols = (WIDTH - cols[1], WIDTH - cols[0]) if lane.mirror else cols
            area_px = (rows[1] - rows[0]) * (cols[1] - cols[0])
            yield Piece(rows=rows, cols=cols, area_px=area_px, contrast=-0.1, score=2, head=[cols], tail=[cols])


def sounding(time_ms, rows, afresh=False):
    return Soundings(entries=[(time_ms * 10**6, time_ms * 10**6, rows, rows)], afresh=afresh)


def speech(lane, cuts, boxes=(), gaps=(), failure=None, faults=None, late_rows=None):
    """What a lane's pipeline says, span by span, of coils between these rows of the line. It runs at 1000 rows/s.
    With ``late_rows`` it is a camera, which was opened that much after the others."""
    merge, said = Merge(Config()), []
    for number, (base, end) in enumerate(pairwise(cuts)):
        messages = [CoilStart(coil=str(number), recipe=Recipe(), faults=(faults or {}).get(number, []))]
        stops = {*range(base, end, BAND), end, *(row for gap in gaps for row in gap if base < row < end)}
        for first, last in pairwise(sorted(stops)):
            span = {"row0": first - base, "rows": last - first, "arrived_ns": last * 10**6}
            if any(gap[0] <= first < gap[1] for gap in gaps):
                messages.append(Gap(**span, cause="lost_frames"))
            else:
                messages.append(Findings(**span, width=WIDTH, pieces=list(pieces(lane, boxes, first, last, base))))
        for report in map(merge.process, messages + [CoilEnd()] * (not failure or end != cuts[-1])):
            items = [Start(e, number) if isinstance(e, CoilStarted) else e for e in report.events]
            said.append([item for item in (*items, report.so_far) if item and not isinstance(item, Periodic)])
            if late_rows is not None and report.so_far:
                said[-1].append(sounding(base + report.so_far.rows_total + late_rows, report.so_far.rows_total))
    return [*said, [Down(failure)]]


def join(lanes, speeches, seed=0, live=False):
    """Feed the lanes in a random order, and return the line's coils, each as its events."""
    joiner, shuffle = Joiner(Layout("line", lanes, 256, live, lambda _: [])), random.Random(seed)
    turns = [index for index, said in enumerate(speeches) for _ in said]
    shuffle.shuffle(turns)
    speeches, reports = list(map(iter, speeches)), []
    for index in turns:
        joiner.add(index, next(speeches[index]))
        reports += joiner.take_reports()
    coils = []
    for event in (event for report in reports + joiner.finish() for event in report.events):
        coils += [[]] if isinstance(event, CoilStarted) else []
        coils[-1].append(event)
    assert all(isinstance(coil[-1], CoilEnded) and len({e.inspection for e in coil}) == 1 for coil in coils)
    return coils


def only(events, kind):
    return [event for event in events if isinstance(event, kind)]


def boxes_of(events, origin=0):
    return sorted((e.rows[0] + origin, e.rows[1] + origin, *e.cols) for e in only(events, Defect))


@pytest.mark.parametrize("seed", range(40))
def test_each_defect_is_one_and_alarms_once(seed):
    draw = random.Random(seed)
    lanes = [LaneSettings(name=str(n), col_offset=400 * n, mirror=draw.random() < 0.5) for n in range(3)]
    boxes, row = [], 0
    while row < 9000:
        col, length = draw.randrange(1280), draw.choice([5, 40, 700])
        boxes.append((row, row + length, col, min(1300, col + draw.choice([4, 60, 300, 1200]))))
        row += length + draw.randrange(30, 300)
    (coil,) = join(lanes, [speech(lane, [0, 10_000], boxes) for lane in lanes], seed)
    assert boxes_of(coil) == boxes
    assert sorted(e.id for e in only(coil, Alarm)) == sorted(e.id for e in only(coil, Defect))
    assert all(e.area_px == np.ptp(e.rows) * np.ptp(e.cols) for e in only(coil, Defect))


@pytest.mark.parametrize("seed", range(60))
def test_every_row_that_any_lane_missed_is_in_a_gap_of_the_right_coil(seed):
    """Lanes stand apart, cut coils at different rows, lose rows, and may die. Small defects stay in their places."""
    draw, length = random.Random(seed), 12_000
    lanes = [LaneSettings(name=side, side=side, row_offset=draw.choice([0, -900, 150])) for side in ("top", "bottom")]
    orders = sorted(draw.sample(range(2000, 10_000, 500), 3))
    seen, speeches, boxes = np.zeros((2, length), bool), [], []
    for index, lane in enumerate(lanes):
        cuts = [lane.row_offset, *(row + lane.row_offset + draw.randrange(200) for row in orders), length]
        failure = "dead" if index and seed % 3 == 0 else None
        cuts = [*cuts[: (last := draw.randrange(1, 4))], cuts[last] - 7] if failure else cuts
        gaps = [(row, row + draw.choice([1, 100, 2500])) for row in draw.sample(range(length), 3)]
        seen[index, max(0, cuts[0]) : cuts[-1]] = True
        for first, last in gaps:
            seen[index, first:last] = False
        boxes.append([(row, row + 1, 9, 19) for row in draw.sample(range(0, length, 50), 30) if seen[index, row]])
        speeches.append(speech(lane, cuts, boxes[-1], gaps, failure))
    coils, origin = join(lanes, speeches, seed), 0
    assert [coil[0].coil for coil in coils] == ["0", "1", "2", "3"]
    declared, found = np.zeros((2, length), bool), [[], []]
    for coil in coils:
        end, whole = coil[-1], seen.all(axis=0)[origin : origin + coil[-1].rows_total]
        assert (end.rows_inspected, end.rows_uninspected) == (whole.sum(), (~whole).sum())
        assert end.grade != "pass" or whole.all()
        for gap in {gap.id: gap for gap in only(coil, GapEvent)}.values():
            assert not gap.open
            assert gap.rows[1] <= end.rows_total
            declared[int(gap.side == "bottom"), origin + gap.rows[0] : origin + gap.rows[1]] = True
        for index, lane in enumerate(lanes):
            found[index] += boxes_of([e for e in only(coil, Defect) if e.side == lane.side], origin)
        origin += end.rows_total
    assert origin == length
    assert (declared == ~seen).all()
    assert found == list(map(sorted, boxes))


@pytest.mark.parametrize("seed", range(8))
def test_cameras_out_of_step_still_alarm_once(seed):
    boxes = [(1000, 1010, 440, 450), (3000, 3008, 100, 800)]
    late = [(row0 + 130, row1 + 130, *cols) for row0, row1, *cols in boxes]
    (coil,) = join(PAIR, [speech(PAIR[0], [0, 5000], boxes), speech(PAIR[1], [0, 5000], late)], seed)
    assert boxes_of(coil) == [(1000, 1140, 440, 450), (3000, 3138, 100, 800)]


def test_a_coil_start_brings_live_cameras_into_step():
    """The second camera was opened 1000 rows late, and its own rows count from then."""
    first = speech(PAIR[0], [0, 3000, 6000], [(4000, 4010, 440, 450)], late_rows=0)
    second = speech(PAIR[1], [0, 2000, 5000], [(3000, 3010, 440, 450)], late_rows=1000)
    before, coil = join(PAIR, [first, second], live=True)
    assert [(gap.rows, gap.lanes) for gap in only(before, GapEvent)] == [((2000, 3000), ["b"])]
    assert (before[-1].rows_total, before[-1].rows_inspected, before[-1].grade) == (3000, 2000, "hold")
    assert boxes_of(coil) == [(1000, 1010, 440, 450)]
    assert (coil[-1].rows_total, coil[-1].grade) == (3000, "pass")


@pytest.mark.parametrize("seed", range(10))
def test_a_coil_start_that_reaches_the_cameras_far_apart_moves_nothing(seed):
    draw, boxes = random.Random(seed), [(8000, 8010, 440, 450)]
    speeches = [speech(lane, [0, draw.randrange(2000, 6000), 9000], boxes, late_rows=0) for lane in PAIR]
    before, coil = join(PAIR, speeches, seed, live=True)
    assert [(end.coverage, end.grade) for end in (before[-1], coil[-1])] == [(1, "pass")] * 2
    assert boxes_of(coil, before[-1].rows_total) == boxes


def test_frames_lost_over_a_coil_start_count_once():
    """The second camera cuts 1000 rows short, and only its next frame shows it the loss."""
    boxes = [(5000, 5010, 440, 450)]
    lossy = speech(PAIR[1], [0, 2000, 6000], boxes, gaps=[(2000, 3000)])
    lossy[10].append(sounding(3000, 2000))
    lossy[13].append(sounding(3000, 1000, afresh=True))
    before, coil = join(PAIR, [speech(PAIR[0], [0, 3000, 6000], boxes, late_rows=0), lossy], live=True)
    assert [(end.rows_total, end.rows_inspected) for end in (before[-1], coil[-1])] == [(3000, 2000), (3000, 3000)]
    assert boxes_of(coil, 3000) == boxes


def test_a_camera_that_loses_its_trigger_is_a_fault_and_a_gap_but_a_slow_pipeline_is_not():
    joiner = Joiner(Layout("line", PAIR, 256, True, lambda _: []))

    def faults_at(now_s, *lanes):
        for index, (time_ms, rows) in enumerate(lanes):
            totals = CoilEnded(rows_total=rows, rows_inspected=rows, image_width_px=WIDTH)
            joiner.add(index, [totals, sounding(time_ms, rows)])
        return joiner.watch(now_s)

    for index in 0, 1:
        joiner.add(index, [Start(CoilStarted(recipe=Recipe()), 0)])
    assert not faults_at(6, (6000, 6000), (4000, 4000))
    assert faults_at(7, (7000, 7000), (6000, 4000)) == ["gap:behind@b"]
    for index in 0, 1:
        joiner.add(index, [Down()])
    end = joiner.finish()[0].events[-1]
    assert (end.rows_total, end.rows_inspected, end.grade) == (7000, 4000, "hold")


@pytest.mark.parametrize(("lost_rows", "lags"), [(0, [0, 0]), (800, [0, 600])])
def test_frames_that_were_only_late_are_no_lag(lost_rows, lags):
    """At 20 rows a millisecond, in frames of 200."""
    times_ms = np.arange(0, 3000, 5)
    steady = times_ms // 10 * 200
    late = np.where(times_ms < 540, np.minimum(steady, 10_000), steady - lost_rows)
    lanes = [np.column_stack([times_ms, times_ms, rows, rows + 200]) for rows in (steady, late)]
    assert proven_lags(lanes) == proven_lags([lanes[0][:300], lanes[1]]) == lags


def test_a_fault_of_a_coils_start_holds_that_coil_alone():
    lanes = PAIR[0], LaneSettings(name="late", side="bottom", row_offset=-1000)
    cuts = [0, 2000, 4000, 6000], [-1000, 1000, 3000, 6000]
    speeches = [speech(lane, own, faults={1: ["recipe_refused"]}) for lane, own in zip(lanes, cuts, strict=True)]
    ends = [(coil[-1].grade, coil[-1].faults) for coil in join(lanes, speeches)]
    assert ends == [("pass", []), ("hold", ["recipe_refused"]), ("pass", [])]


def test_a_camera_that_is_away_over_a_coil_start_comes_back_in_step():
    """Its pipeline cannot count while it is away, and then books the whole outage to the new coil."""
    away = speech(PAIR[1], [0, 1000, 6000], [(5000, 5010, 440, 450)], gaps=[(1000, 4000)])
    lost = GapEvent(id="away", rows=(1000, 1000), cols=(0, WIDTH), cause="camera_offline")
    away[6].insert(0, lost)  # with the end of its first coil
    before, after = join(PAIR, [speech(PAIR[0], [0, 3000, 6000], [(5000, 5010, 440, 450)]), away], live=True)
    assert [(end.rows_total, end.rows_inspected) for end in (before[-1], after[-1])] == [(3000, 1000), (3000, 2000)]
    assert boxes_of(after) == [(2000, 2010, 440, 450)]
    assert only(after, GapEvent)[-1].rows == (0, 1000)


@pytest.mark.parametrize(("live", "rows", "grade"), [(True, 2700, "pass"), (False, 3000, "hold")])
def test_a_stop_ends_the_coil_at_the_last_row_that_all_saw_but_a_short_file_is_a_gap(live, rows, grade):
    (coil,) = join(PAIR, [speech(PAIR[0], [0, 3000]), speech(PAIR[1], [0, 2700])], live=live)
    assert (coil[-1].rows_total, coil[-1].rows_inspected, coil[-1].grade) == (rows, 2700, grade)


def test_a_defect_across_a_boundary_is_on_both_coils():
    scratch = [(1000, 3000, 20, 24)]
    coils = join(PAIR, [speech(PAIR[0], [0, 1900, 4000], scratch), speech(PAIR[1], [0, 2000, 4000])])
    assert [coil[-1].rows_total for coil in coils] == [2000, 2000]
    assert (boxes_of(coils[0])[0][0], boxes_of(coils[0])[-1][1]) == (1000, 2000)
    assert boxes_of(coils[1]) == [(0, 1000, 20, 24)]


def test_a_defect_that_a_late_camera_is_still_seeing_reaches_the_boundary():
    lanes = PAIR[0], LaneSettings(name="late", side="bottom", row_offset=-1000)
    before, after = join(
        lanes, [speech(lanes[0], [0, 2000, 5000]), speech(lanes[1], [-1000, 1000, 5000], [(1100, 4000, 20, 24)])]
    )
    assert (boxes_of(before), boxes_of(after)) == ([(1100, 2000, 20, 24)], [(0, 2000, 20, 24)])
    assert only(before, Defect)[0].severity == "major"  # which its first band alone is not


def test_columns_that_no_camera_sees_hold_the_coil():
    lanes = PAIR[0], LaneSettings(name="b", col_offset=WIDTH + 30)
    (coil,) = join(lanes, [speech(lane, [0, 1000]) for lane in lanes])
    assert (coil[-1].grade, coil[-1].faults) == ("hold", ["gap:columns_500_to_530@top"])


def test_a_roll_mark_in_the_overlap_is_reported_once():
    marks = [(row, row + 20, 440, 460) for row in range(500, 7000, 777)]
    (coil,) = join(PAIR, [speech(lane, [0, 7000], marks) for lane in PAIR])
    assert [(event.period_rows, event.side) for event in only(coil, Periodic)] == [(777, "top")]
    assert boxes_of(coil) == marks


@pytest.mark.parametrize("seed", range(20))
def test_the_union_of_ranges(seed):
    draw, union, truth = random.Random(seed), Uninspected(), np.zeros(600, bool)
    ranges = [(first, first + draw.randrange(40)) for first in draw.choices(range(500), k=24)]
    for index, (first, last) in enumerate(ranges):
        truth[first:last] = True
        if index < 20:
            union.add((first, last))
    assert union.rows(400, ranges[20:]) == truth[:400].sum()
