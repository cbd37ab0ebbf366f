"""Frames placed along the strip, on a made-up clock. Each pixel holds the position of the steel that it shows."""

import numpy as np
import pytest

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire.camera.odometer import JITTER_ROWS, Odometer, Reading, Shot
from stripscan.stages.acquire.frames import Frame
from stripscan.stages.acquire.settings import CameraSettings
from stripscan.stages.messages import Gap

HEIGHT, RATE_HZ = 100, 10_000


def new_odometer(**settings):
    return Odometer(CameraSettings(**settings), Reading(height=HEIGHT, recent_rows=RATE_HZ, recent_s=1))


def shot(frame, frame_id, count=None):
    """The frame with this index on a steady line."""
    positions = np.arange(frame * HEIGHT, (frame + 1) * HEIGHT)
    return Shot(Frame(positions[:, None]), frame_id, count, (frame + 1) * HEIGHT / RATE_HZ)


def holes(items):
    """Check that every frame is in its place; return the gaps as (first row, rows, estimated)."""
    row, found = 0, []
    for item in items:
        if isinstance(item, Gap):
            found.append((row, item.rows, item.estimated))
            row += item.rows
        else:
            assert item.pixels[:, 0].tolist() == list(range(row, row + len(item.pixels)))
            row += len(item.pixels)
    return found


def run(odometer, *shots):
    items = []
    for each in shots:
        if each == "away":
            items += odometer.release(None, 0)
            odometer.interrupt("camera_offline")
        else:
            items += odometer.place(each)
    return holes(items + odometer.release(None, 0))


@pytest.mark.parametrize(
    ("shots", "expected"),
    [
        ([(0, 65534), (1, 65535), (2, 1)], []),
        ([(0, 65535), (1, 0), (2, 1)], []),
        ([(0, 65535), (1, 65536)], []),
        ([(0, 65534), (4, 3)], [(100, 300, False)]),
        ([(0, 7), (3, 7), (4, 8)], [(100, 200, True)]),
        ([(0, 7), (3, None), (6, 13), (7, 14)], [(100, 200, True), (400, 200, True)]),
        ([(0, 900), (6, 1)], [(100, 500, True)]),
        ([(0, 10**6), "away", (500, 10**6 + 500)], [(100, 49_900, False)]),
        ([(0, 40), "away", (500, 540)], [(100, 49_900, False)]),
        ([(0, 65_400), "away", (500, 365)], [(100, 49_900, False)]),
        ([(0, 7), "away", (70_000, 70_007 - 65_535)], [(100, 6_999_900, False)]),
        ([(0, 10**6), "away", (500, 1)], [(100, 49_900, True)]),
        ([(0, 65_535), "away", (500, 1)], [(100, 49_900, True)]),
        ([(0, 40), "away", (500, 200)], [(100, 49_900, True)]),
    ],
)
def test_frame_ids(shots, expected):
    assert run(new_odometer(), *(each if each == "away" else shot(*each) for each in shots)) == expected


@pytest.mark.parametrize(
    ("shots", "expected"),
    [
        ([(0, 1, 2**32 - 150), (1, 2, 2**32 - 50), (2, 3, 50)], []),
        ([(0, 1, 1000), (1, 2, 1101), (2, 3, 1199), (3, 4, 1300)], []),
        ([(0, 1, 1000), (3, 2, 1300)], [(100, 200, False)]),
        ([(0, 1, 10**6), (1, 2, 0), (2, 3, 100)], []),
        ([(0, 900, 10**6), "away", (500, 1, 10**6 + 50_000)], [(100, 49_900, False)]),
        ([(0, 10**6, 10**6), "away", (500, 10**6 + 500, 300)], [(100, 49_900, False)]),
        ([(0, 900, 20_000), "away", (500, 1, 300)], [(100, 49_900, True)]),
    ],
    ids=["wrap", "jitter", "missed triggers", "reset", "ids lost", "encoder lost", "both lost"],
)
def test_encoder(shots, expected):
    assert run(new_odometer(), *(each if each == "away" else shot(*each) for each in shots)) == expected


@pytest.mark.parametrize("frame_id", [None, 0])
def test_frames_without_ids_need_an_encoder(frame_id):
    odometer = new_odometer()
    odometer.place(shot(0, frame_id))
    assert odometer.place(shot(1, frame_id))[0].estimated  # even when the clock sees nothing amiss
    with pytest.raises(UserError, match="does not number its frames"):
        [odometer.place(shot(frame, frame_id)) for frame in range(2, 10)]
    counted = [shot(frame, frame_id, 100 * frame) for frame in range(30) if frame != 20]
    assert run(new_odometer(), *counted) == [(2000, 100, False)]


@pytest.mark.parametrize("counts_per_row", [1, -4, 2.5])
@pytest.mark.parametrize("seed", range(6))
def test_steel_counts_once_however_the_strip_turns(seed, counts_per_row):
    random = np.random.default_rng(seed)
    lengths = [2000, *(random.integers(*bounds) for _ in range(15) for bounds in ((120, 700), (120, 1200))), 50, 9000]
    # In fives, since a turn in a frame's very last row cannot be told from jitter.
    steps = np.concatenate([np.full(length // 5 * 5, (-1) ** index) for index, length in enumerate(lengths)])
    position = np.cumsum(steps) - steps
    shown, dropping = position - (steps < 0), seed % 2
    odometer, items = new_odometer(counts_per_row=counts_per_row), []
    frames = len(steps) // HEIGHT
    for index in range(frames):
        if not (dropping and 10 < index < frames - 5 and random.random() < 0.1):
            frame = Frame(shown[index * HEIGHT :][:HEIGHT, None])
            count = round(position[index * HEIGHT] * counts_per_row) % 2**32
            items += odometer.place(Shot(frame, index + 1, count, (index + 1) * HEIGHT / RATE_HZ))
    found = holes(items + odometer.release(None, 0))
    assert odometer.reading.mark == shown[frames * HEIGHT - 1] + 1
    assert dropping or sum(rows for _, rows, _ in found) < 0.1 * odometer.reading.mark


def test_a_short_reversal_between_two_stops_is_not_new_steel():
    odometer = new_odometer()
    items = odometer.place(shot(0, 1, 5000)) + odometer.pause(5100, 1)
    items += odometer.place(Shot(Frame(np.arange(99, 69, -1)[:, None]), 2, 5100, 2)) + odometer.pause(5070, 3)
    items += odometer.place(Shot(Frame(np.arange(70, 170)[:, None]), 3, 5070, 4)) + odometer.pause(5170, 5)
    assert (holes(items), odometer.reading.mark) == ([], 170)


def test_nor_is_one_that_triggers_no_rows():
    odometer = new_odometer()
    items = odometer.place(shot(0, 1, 5000)) + odometer.place(shot(1, 2, 5100))
    items += odometer.pause(5200, 1) + odometer.pause(5140, 2)
    items += odometer.place(Shot(Frame(np.arange(140, 240)[:, None]), 3, 5140, 3)) + odometer.pause(5240, 4)
    assert (holes(items), odometer.reading.mark) == ([], 240)


@pytest.mark.parametrize("counts", [0, 25, -100, 400])
def test_an_encoder_that_never_agrees_is_refused(counts):
    with pytest.raises(UserError, match=f"gives {counts / 100:g} counts a row"):
        run(new_odometer(), *(Shot(Frame(np.zeros((100, 1))), i, 10**6 + i * counts, i / 100) for i in range(1, 12)))


def test_an_encoder_that_sticks_is_not_passed_in_silence():
    odometer = new_odometer()
    items = [item for i in range(20) for item in odometer.place(shot(i, i + 1, 100 * min(i, 5)))]
    assert "encoder stands still" in items[-1].detail


def test_the_rate_of_a_slow_line_is_learnt():
    odometer = new_odometer()
    for second in range(1, 20):
        odometer.place(Shot(shot(0, 0).frame, second, None, second))
        odometer.pause(None, second + 0.5)
    assert odometer.reading.rate_hz == pytest.approx(100, rel=0.05)


@pytest.mark.parametrize("away_frames", [0, 5])
@pytest.mark.parametrize("rows_into_frame", [0, 1, 2, 3, 27])
def test_a_stop_just_inside_a_frame_is_no_gap_and_shifts_nothing(rows_into_frame, away_frames):
    odometer, items, resumed = new_odometer(), [], 100 + away_frames
    for frame in range(100):
        items += odometer.place(shot(frame, frame + 1, frame * HEIGHT))
    if away_frames:
        items += odometer.release(None, 0)
        odometer.interrupt("camera_offline")
    items += odometer.pause(resumed * HEIGHT + rows_into_frame, resumed * HEIGHT / RATE_HZ)
    for frame in range(resumed, resumed + 3):
        items += odometer.place(shot(frame, frame + 1, frame * HEIGHT))
    gaps = [(100 * HEIGHT, away_frames * HEIGHT + rows_into_frame, False)] if away_frames else []
    assert holes(items) == gaps


@pytest.mark.parametrize(
    ("stop_row", "gap_rows"),
    [(1001, 100), (1098, 100), (1099, 100), (1100, 100), (1101, 101), (1102, 102), (1103, 103)],
)
def test_nor_does_one_in_or_just_after_a_lost_frame(stop_row, gap_rows):
    odometer = new_odometer()
    items = [item for frame in range(10) for item in odometer.place(shot(frame, frame + 1, frame * HEIGHT))]
    items += odometer.pause(stop_row, 0.11)
    items += [item for frame in range(11, 15) for item in odometer.place(shot(frame, frame + 1, frame * HEIGHT))]
    assert holes(items) == [(10 * HEIGHT, gap_rows, False)]


@pytest.mark.parametrize("stops_to_turn", [False, True])
def test_no_steel_is_passed_over_when_the_line_stops_just_after_a_reversal(stops_to_turn):
    random = np.random.default_rng(0)
    for _ in range(400):
        ahead, back = random.integers(2000, 2100), random.integers(5, 300)
        steps = np.repeat([1, -1, 1], [ahead, back, 1000])
        position = np.cumsum(steps) - steps
        stops = [ahead, ahead + back] * stops_to_turn + [ahead + back + random.integers(5, 200)]
        odometer, items = new_odometer(), []
        for index in range(len(steps) // HEIGHT):
            rows, time_s = slice(index * HEIGHT, (index + 1) * HEIGHT), (index + 1) * HEIGHT / RATE_HZ
            for stop in stops:  # the camera keeps the unfinished frame
                items += odometer.pause(int(position[stop]), time_s) if stop // HEIGHT == index else []
            frame = Frame((position - (steps < 0))[rows, None])
            items += odometer.place(Shot(frame, index + 1, int(position[rows.start]), time_s))
        end = 0  # of the steel that has been shown or declared
        for item in items:
            assert isinstance(item, Gap) or item.pixels.min() <= end + JITTER_ROWS
            end = end + item.rows if isinstance(item, Gap) else max(end, item.pixels.max() + 1)
        assert end > 2400
        assert -JITTER_ROWS <= odometer.reading.mark - end < HEIGHT
