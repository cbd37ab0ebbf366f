import math

import numpy as np
import pytest

from stripscan.stages.config import Config
from stripscan.stages.events import Periodic
from stripscan.stages.merge.stage import Merge
from stripscan.stages.messages import CoilEnd, CoilStart
from stripscan.stages.recipe import Recipe, Roll
from tests.stages.merge.marks import WIDTH, bands, inspect, piece, roll_mark, scattered


def periodic(events):
    return [event for event in events if isinstance(event, Periodic)]


@pytest.mark.parametrize("seed", range(40))
def test_found_within_six_repeats_among_unrelated_defects(seed):
    random = np.random.default_rng([1, seed])
    period = math.exp(random.uniform(math.log(300), math.log(6000)))
    rows = round(21 * period) + 3000
    marks = roll_mark(random, period, 20, first_row=2500)
    events = inspect(bands(marks + scattered(random, 40, rows), rows))
    (found,) = periodic(events)
    assert sum(mark.rows[0] < found.rows[1] for mark in marks) <= 6
    assert found.period_rows == pytest.approx(period, rel=0.01)
    assert found.cols[0] < 908 < found.cols[1]
    (whole,) = events[-1].roll_marks
    assert whole.id == found.id
    assert whole.rows[1] == pytest.approx(marks[-1].rows[1], abs=2)
    assert whole.period_rows == pytest.approx(period, rel=0.002)


@pytest.mark.parametrize(
    ("coils", "count", "cols"), [(100, 100, (100, 1900)), (3, 3000, (100, 1900)), (5, 300, (80, 84))]
)
def test_random_defects_raise_none(coils, count, cols):
    for seed in range(coils):
        pieces = scattered(np.random.default_rng([2, seed]), count, 40_000, cols)
        assert not periodic(inspect(bands(pieces, 40_000)))


def test_an_even_spacing_in_different_lanes_is_none():
    assert not periodic(inspect(bands([piece(700 * turn, 100 + 110 * turn) for turn in range(15)], 11_000)))


def test_a_period_that_proves_to_be_half_is_published_again():
    marks = [piece(100 + 800 * turn, 900) for turn in (0, 2, 4, 6, 7, 8, 9, 10)]
    first, second = periodic(inspect(bands(marks, 9000)))
    assert (first.period_rows, second.period_rows, second.id) == (1600, 800, first.id)


def test_a_stray_between_repeats_does_not_divide_the_period():
    marks = [piece(100 + 900 * turn, 900) for turn in (0, 1, 1.25, 2, 3, 4, 5, 6, 6.5, 7, 8)]
    assert [event.period_rows for event in periodic(inspect(bands(marks, 9000)))] == [900]


def test_two_rolls_are_told_apart_and_named():
    rolls = Roll(name="pinch", diameter_mm=200), Roll(name="stand 4", diameter_mm=400, elongation=1.25)
    periods = {300: math.pi * 203 / 0.5, 900: math.pi * 500 / 0.5, 1500: math.pi * 300 / 0.5}
    marks = [piece(50 + turn * period, col) for col, period in periods.items() for turn in range(6)]
    events = inspect(bands(marks, 17_000), Recipe(mm_per_row=0.5, mm_per_col=0.5, rolls=rolls))
    found = {event.cols[0]: (event.roll, round(event.diameter_mm)) for event in periodic(events)}
    assert found == {300: ("pinch", 203), 900: ("stand 4", 400), 1500: (None, 300)}
    assert (events[-1].grade, events[-1].reasons) == ("hold", ["3 roll marks"])


def test_a_mark_that_wanders_with_the_strip():
    def left(row):
        return 100 + 45 * math.sin(row // 200 * 200 / 700)

    marks = [piece(row, left(row) + 500) for row in range(50, 12_000, 1500)]
    (found,) = periodic(inspect(bands(marks, 12_000, edges=lambda row: (left(row), WIDTH - 100.0))))
    assert (found.period_rows, found.repeats) == (1500, 4)


def test_a_busy_lane_elsewhere_does_not_hide_it():
    random = np.random.default_rng(3)
    marks = roll_mark(random, 4000, 8, missing=0) + scattered(random, 2000, 33_000, (100, 110))
    assert [round(event.period_rows, -1) for event in periodic(inspect(bands(marks, 33_000)))] == [4000]


def test_a_storm_keeps_the_state_small_and_a_restart_changes_nothing():
    random = np.random.default_rng(4)
    storm = [piece(20_000 + one.rows[0], one.cols[0]) for one in scattered(random, 3000, 10_000)]
    merge, sizes = Merge(Config()), []
    merge.process(CoilStart(coil="C", recipe=Recipe()))
    state = merge.checkpoint()
    for span in [*bands(roll_mark(random, 1234.5, 24) + storm, 30_000), CoilEnd()]:
        successor = Merge(Config())
        successor.restore(state)
        report = merge.process(span)
        assert successor.process(span) == report
        sizes.append(len(state := successor.checkpoint()))
    assert max(sizes) < 7000
    assert report.events[-1].roll_marks[0].period_rows == pytest.approx(1234.5, rel=0.01)
