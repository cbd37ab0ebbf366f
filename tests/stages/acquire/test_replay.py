"""Bands, orders, pacing and restarts, on input that can wait."""

import time

import numpy as np
import pytest

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire import replay
from stripscan.stages.acquire.stage import Acquire
from stripscan.stages.messages import CoilEnd, CoilStart
from stripscan.stages.recipe import Recipe
from tests.stages.acquire.support import (
    assert_bands_show,
    assert_tiled,
    bands,
    configure,
    drain,
    essence,
    joined,
    noise,
    read_all,
    write_video,
)


def from_arrays(frames, **settings):
    return drain(Acquire(configure(**settings), frames=frames))


@pytest.fixture
def strip_file(tmp_path):
    np.save(tmp_path / "strip.npy", noise(2000))
    return tmp_path / "strip.npy"


@pytest.mark.parametrize("rows", [1, 31, 200, 201, 231, 232, 233, 400, 1017])
def test_bands_tile_the_strip_with_their_context(rows):
    strip = noise(rows, 37)
    messages = from_arrays([strip])
    expected = [(r, min(200, rows - r), min(32, r), max(0, min(32, rows - r - 200))) for r in range(0, rows, 200)]
    assert [(band.row0, band.rows, band.above, band.below) for band in bands(messages)] == expected
    assert_bands_show(messages, strip)
    assert_tiled(messages)


@pytest.mark.parametrize("seed", range(8))
def test_bands_do_not_depend_on_frame_cuts(seed):
    strip = noise(1500, 16, 4095, seed)
    strip[:650] //= 40
    cuts = np.sort(np.random.default_rng(seed).integers(0, 1500, 3**seed))
    assert essence(from_arrays(np.split(strip, cuts))) == essence(from_arrays([strip]))


def test_a_caller_may_reuse_its_buffer():
    strip, buffer = noise(600), np.empty((50, 64), np.uint8)

    def frames():
        for frame in np.split(strip, 12):
            buffer[:] = frame
            yield buffer

    np.testing.assert_array_equal(joined(from_arrays(frames())), strip)


@pytest.mark.parametrize("white", [1023, 4095, 16383, 65535])
def test_white_is_found_ahead_or_rises_after_a_long_dark_start(white, monkeypatch):
    strip = noise(1000, 16, white)
    strip[:500] //= 100
    assert {band.white for band in bands(from_arrays(np.split(strip, 10)))} == {white}
    monkeypatch.setattr(replay, "LOOK_AHEAD_PX", 450 * 16)
    for frames in ([strip], np.split(strip, 4)):
        assert [band.white for band in bands(from_arrays(frames))] == [1023, 1023, white, white, white]


def test_white_can_be_set():
    assert {band.white for band in bands(from_arrays([noise(white=300)], bits=12))} == {4095}


def test_colour_rides_along_only_if_the_detector_wants_it():
    rgb = np.dstack([noise(300, 16, 4095, seed) for seed in range(3)])
    assert bands(from_arrays([rgb]))[0].colour is None
    band = bands(from_arrays([rgb], sections={"detector": {"name": "sun", "model": "any"}}))[0]
    assert band.colour.dtype == np.uint8
    np.testing.assert_allclose(band.colour, rgb[:232] * (255 / 4095), atol=0.51)
    np.testing.assert_allclose(band.pixels, rgb[:232] @ [0.299, 0.587, 0.114], atol=1)


@pytest.mark.parametrize(
    ("direction", "turn"),
    [("up", lambda a: a[::-1]), ("right", lambda a: a.T), ("left", lambda a: a.T[:, ::-1])],
)
def test_strip_may_travel_in_any_direction(direction, turn, tmp_path):
    strip = noise(640)
    assert essence(from_arrays(map(turn, np.split(strip, 4)), direction=direction)) == essence(from_arrays([strip]))
    np.save(tmp_path / "a.npy", turn(strip))
    np.testing.assert_array_equal(joined(read_all(tmp_path / "a.npy", direction=direction)), strip)


def test_separate_pictures_are_coils_of_any_width():
    messages = from_arrays([noise(250, 40), noise(100, 60)], separate_frames=True, coil="lot")
    assert_tiled(messages)
    assert [message.coil for message in messages if isinstance(message, CoilStart)] == ["lot/1", "lot/2"]
    assert [(b.row0, b.pixels.shape) for b in bands(messages)] == [(0, (232, 40)), (200, (82, 40)), (0, (100, 60))]


@pytest.mark.parametrize("second", [noise(300, 65), noise(300, 64, 4095)])
def test_a_change_of_width_or_depth_is_refused_after_the_rows_before_it(second):
    source = Acquire(configure(), frames=[noise(300), second])
    messages = [source.read() for _ in range(4)]
    np.testing.assert_array_equal(joined(messages), noise(300))
    assert messages[-1] == CoilEnd(stopped=True)
    with pytest.raises(UserError, match=r"change from 64 pixels wide.*row 300"):
        source.read()


def test_orders_start_coils_and_lose_no_row(strip_file):
    source, recipe = Acquire(configure(strip_file)), Recipe(name="tin")
    messages = [source.read() for _ in range(3)]
    source.command(CoilStart(coil="B", recipe=recipe))
    messages += [source.read() for _ in range(5)]
    source.command(CoilEnd())
    messages += drain(source)
    assert_tiled(messages)
    np.testing.assert_array_equal(joined(messages), noise(2000))
    first, second, third = (message for message in messages if isinstance(message, CoilStart))
    assert (first.coil, first.rows_expected, second.coil, third.recipe) == ("strip", 2000, "B", recipe)
    assert third.coil not in ("", "B")
    assert bands(messages)[-1].recipe == recipe
    assert all(band.above == 0 for band in bands(messages) if band.row0 == 0)


@pytest.mark.parametrize("video", [False, True])
def test_a_successor_resumes_at_any_message(strip_file, video):
    path = write_video(strip_file.with_suffix(".mkv"), noise(2000), 125) if video else strip_file

    def run(restart):
        source, messages = Acquire(configure(path)), []
        while len(messages) < 2 or not isinstance(messages[-1], CoilEnd) or len(messages) < 10:
            if (message := source.read()) is None:
                continue
            messages.append(message)
            if len(messages) == 4:
                source.command(CoilStart(coil="B", recipe=Recipe()))
            if restart:
                state, source = source.checkpoint(), Acquire(configure(path))
                source.restore(state)
        assert drain(source) == []
        return essence(messages)

    assert run(restart=True) == run(restart=False)


def test_stop_hands_out_what_was_read(strip_file):
    source = Acquire(configure(strip_file))
    messages = [source.read(), source.read()]
    source.stop()
    messages += drain(source)
    assert messages[-1] == CoilEnd(stopped=True)
    np.testing.assert_array_equal(joined(messages), noise(2000)[:400])


def test_a_paced_replay_is_never_early_and_loses_nothing(strip_file):
    start_ns = time.monotonic_ns()
    messages = read_all(strip_file, line_rate_hz=10_000)
    np.testing.assert_array_equal(joined(messages), noise(2000))
    assert all(band.arrived_ns - start_ns >= (band.row0 + band.rows) * 100_000 for band in bands(messages))


def test_duration_ends_a_replay(strip_file):
    messages = read_all(strip_file, line_rate_hz=100, duration_s=0.1)
    assert messages[-1] == CoilEnd(stopped=True)
    assert len(joined(messages)) < 2000
