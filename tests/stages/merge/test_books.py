"""Defects across bands, and the account of rows."""

import numpy as np
import pytest
from scipy import ndimage

from stripscan.stages.config import Config
from stripscan.stages.events import Alarm, CoilEnded, Defect, GapEvent
from stripscan.stages.merge.stage import Merge
from stripscan.stages.messages import CoilEnd, CoilStart, Findings, Gap, Piece
from stripscan.stages.recipe import Recipe, SeverityRule

SECOND = 10**9


def merged(spans, recipe=None):
    """The reports on a coil, from a stage that is replaced by its checkpoint after every message."""
    reports, state = [], Merge(Config()).checkpoint()
    for message in CoilStart(coil="c", recipe=recipe or Recipe()), *spans, CoilEnd():
        stage = Merge(Config())
        stage.restore(state)
        reports.append(stage.process(message))
        state = stage.checkpoint()
    return reports


def events(reports, kind):
    return [event for report in reports for event in report.events if isinstance(event, kind)]


def piece(rows, cols, **fields):
    area_px = (rows[1] - rows[0]) * (cols[1] - cols[0])
    ends = {"head": [cols] * (rows[0] % 200 < 24), "tail": [cols] * ((rows[1] - 1) % 200 >= 176)}
    return Piece(**{"rows": rows, "cols": cols, "area_px": area_px, "contrast": -0.2, "score": 2.0} | ends | fields)


def band(index, *pieces, **fields):
    return Findings(row0=200 * index, rows=200, width=1000, pieces=list(pieces), **fields)


@pytest.mark.parametrize("seed", range(20))
def test_defects_are_the_connected_parts_of_the_whole_picture(seed):
    random = np.random.default_rng(seed)
    # Blocks of 4 px, so that parts either touch or are further apart than join_px.
    picture = np.kron(random.random((30, 25)) < 0.35, np.ones((4, 4), bool))
    spans, cuts = [], [0, *sorted(4 * random.choice(np.arange(1, 30), 9, replace=False)), 120]
    for row0, row1 in zip(map(int, cuts), map(int, cuts[1:]), strict=False):
        labels, _ = ndimage.label(picture[row0:row1], np.ones((3, 3)))
        pieces = []
        for label, (rows, cols) in enumerate(ndimage.find_objects(labels), 1):
            head, tail = ([(int(c), int(c) + 1) for c in np.flatnonzero(labels[row] == label)] for row in (0, -1))
            box = (row0 + rows.start, row0 + rows.stop), (cols.start, cols.stop)
            pieces.append(piece(*box, area_px=int((labels == label).sum()), head=head, tail=tail))
        spans.append(Findings(row0=row0, rows=row1 - row0, width=100, pieces=pieces))
    reports = merged(spans, Recipe(join_px=1))
    labels, _ = ndimage.label(picture, np.ones((3, 3)))
    assert sorted((d.rows, d.cols, d.area_px) for d in events(reports, Defect)) == sorted(
        ((rows.start, rows.stop), (cols.start, cols.stop), (labels == label).sum())
        for label, (rows, cols) in enumerate(ndimage.find_objects(labels), 1)
    )
    ids = [name for defect in events(reports, Defect) for name in (defect.id, *defect.merged_ids)]
    assert sorted(ids) == sorted(alarm.id for alarm in events(reports, Alarm))


def test_an_endless_scratch_alarms_at_once_and_its_state_does_not_grow():
    stage, sizes, kinds = Merge(Config()), [], []
    stage.process(CoilStart(coil="c", recipe=Recipe()))
    for index in range(3000):
        report = stage.process(band(index, piece((200 * index, 200 * index + 200), (50, 54))))
        kinds += [(index, type(event)) for event in report.events]
        sizes.append(len(stage.checkpoint()))
    assert kinds == [(0, Alarm)]
    assert sizes[-1] <= sizes[400] + 16
    assert events([stage.process(CoilEnd())], Defect)[0].rows == (0, 600_000)


def test_weak_and_small_pieces_extend_a_defect_but_never_alarm_alone():
    weak = piece((150, 200), (10, 20), confirmed=False), piece((150, 200), (500, 520), confirmed=False)
    spans = band(0, *weak, piece((50, 55), (800, 805))), band(1, piece((205, 215), (10, 20)))
    assert [(d.rows, d.cols) for d in events(merged(spans, Recipe(min_area_px=200)), Defect)] == [
        ((150, 215), (10, 20))
    ]


def test_millimetres_class_and_severity():
    rules = SeverityRule(severity="major", min_length_mm=20), SeverityRule(severity="critical", classes=("hole",))
    pieces = [
        piece((40, 50), (300, 340)),
        piece((40, 80), (500, 540), class_px={"hole": 100, "stain": 1500}),
        piece((40, 50), (700, 740), class_px={"hole": 400}),
    ]
    reports = merged([band(0, *pieces, edges=(100.0, None))], Recipe(mm_per_row=0.5, mm_per_col=0.25, severity=rules))
    first, *_ = defects = events(reports, Defect)
    assert [(d.class_, d.severity) for d in defects] == [(None, "minor"), ("stain", "major"), ("hole", "critical")]
    assert (first.rows_mm, first.length_mm, first.width_mm, first.area_mm2) == ((20, 25), 5, 10, 50)
    assert (first.from_left_edge_mm, first.from_right_edge_mm) == (50, None)


def test_every_row_is_inspected_or_in_one_gap_even_if_a_stage_forgot_it():
    spans = [
        band(0, gaps=[Gap(row0=150, rows=50, cause="no_strip")]),
        band(1, gaps=[Gap(row0=200, rows=30, cause="no_strip")], degraded=True),
        Gap(row0=400, rows=200, cause="lost_frames", estimated=True),
        band(4),
    ]
    reports = merged(spans)
    assert [(g.rows, g.cause, g.position_estimated) for g in events(reports, GapEvent)] == [
        ((150, 230), "no_strip", False),
        ((400, 600), "lost_frames", True),
        ((600, 800), "crash", True),
    ]
    (end,) = events(reports, CoilEnded)
    assert (end.rows_total, end.rows_inspected, end.rows_uninspected, end.rows_degraded) == (1000, 520, 480, 170)


def test_a_gap_still_growing_after_a_second_is_announced_and_drops_health():
    away = [Gap(row0=0, rows=0, cause="camera_offline", arrived_ns=n * SECOND * 6 // 10) for n in range(1, 5)]
    reports = merged([*away, Gap(row0=0, rows=200, cause="camera_offline", arrived_ns=3 * SECOND), band(1)])
    opened, ended = events(reports, GapEvent)
    assert (opened.open, ended.open, opened.id, ended.rows) == (True, False, ended.id, (0, 200))
    assert [bool(report.faults) for report in reports] == [False, False, False, True, True, True, False, False]


def test_short_gaps_one_after_another_keep_health_down():
    spans = [band(i, arrived_ns=i * SECOND // 4) for i in range(14)]
    spans[0:10:2] = [Gap(row0=s.row0, rows=200, arrived_ns=s.arrived_ns, cause="overload") for s in spans[0:10:2]]
    assert [report.faults for report in merged(spans)[1:-1]] == [["gap:overload"]] * 12 + [[]] * 2


def test_a_stretch_too_rough_to_inspect_is_a_fault_but_one_band_is_not():
    def end(contrasts):
        return events(merged([band(i, min_contrast=c) for i, c in enumerate(contrasts)]), CoilEnded)[0]

    limit = Recipe().contrast_limit
    assert end([0.1, 0.1, 2 * limit, 0.1, 0.1, 0.1]).faults == []
    rough = end([0.1] * 5 + [2 * limit] * 4 + [0.1] * 5)
    assert (rough.faults, rough.min_contrast) == (["low_sensitivity"], 2 * limit)
