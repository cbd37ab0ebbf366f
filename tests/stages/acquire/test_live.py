"""Faults on a moving line: every row that the camera sent is in its place, or in a gap."""

import time
from contextlib import closing

import numpy as np
import pytest

from stripscan.pipeline.errors import UserError
from stripscan.stages.events import CoilEnded, CoilStarted
from stripscan.stages.messages import CoilEnd, CoilStart, Gap
from stripscan.stages.publish.log import Log
from stripscan.stages.recipe import Recipe
from tests.stages.acquire.support import bands, drain, gaps, joined, total_rows

either_way = pytest.mark.parametrize("encoder", [False, True], ids=["ids", "encoder"])


def notices(line):
    return [message for message in line.messages if isinstance(message, Gap) and not message.rows]


@either_way
def test_lost_and_incomplete_frames_across_a_wrap(rig, encoder):
    line = rig(encoder=encoder, id_limit=65535, first_id=65520, first_count=2**32 - 6000)
    line.read_rows()
    line.camera.drop(20)
    line.read_rows(3000)
    line.camera.incomplete(2)
    line.read_rows()
    assert line.finish_exactly() == {"lost_frames": 2000, "incomplete_frame": 200}


def test_a_camera_whose_frames_nothing_counts_is_refused(rig):
    line = rig(id_limit=1)
    with pytest.raises(UserError, match="does not number its frames"):
        line.read_rows(5000)
    assert all(gap.estimated for gap in gaps(line.messages))
    assert line.messages[-1].stopped


def test_a_link_that_spoils_every_frame_shows_while_it_lasts(rig):
    line = rig()
    line.read_rows()
    line.camera.incomplete(10**6)
    line.read_rows(3000)
    line.camera.resume()
    line.read_rows()
    assert set(line.finish_exactly()) == {"incomplete_frame"}


@pytest.mark.parametrize(("buffer_s", "causes"), [(5, set()), (0.01, {"lost_frames"})])
def test_a_stall_is_buffered_or_counted(rig, buffer_s, causes):
    line = rig(settings={"buffer_s": buffer_s})
    line.read_rows()
    time.sleep(0.3)
    line.read_rows()
    assert set(line.finish_exactly()) == causes


@either_way
def test_a_stopped_line_is_inspected_to_its_last_row_and_is_no_fault(rig, encoder):
    line = rig(encoder=encoder)
    line.read_rows()
    line.camera.halt()
    line.read_rows(0)
    line.spend(0.3)
    seam = len(line.messages)
    line.camera.resume()
    line.read_rows()
    assert (line.finish_exactly(), notices(line), line.restarts) == ({}, [], 0)
    assert line.messages[seam].above == 32


def test_a_free_running_camera_that_falls_silent_is_a_fault(rig):
    line = rig(settings={"features": [["TriggerSelector", "LineStart"], ["TriggerMode", "Off"]]})
    line.read_rows()
    line.camera.drop(10**6)
    line.read_until(lambda: notices(line))
    assert "no frames arrive" in notices(line)[0].detail


def test_the_encoder_tells_of_frames_lost_just_before_a_stop(rig):
    line = rig(encoder=True)
    line.read_rows()
    line.camera.drop(10**6)
    line.spend(0.05)
    line.camera.halt()
    line.read_rows(0)
    assert set(line.finish_exactly()) == {"lost_frames"}


def test_reversed_steel_counts_once(rig):
    line = rig(encoder=True)
    for rows in (35, 730, 4000):
        line.read_rows()
        line.camera.reverse(rows)
    line.read_rows()
    assert line.finish_exactly() == {}


@pytest.mark.parametrize(("encoder", "lost"), [(False, {}), (True, {"lose_ids": True}), (True, {"lose_encoder": True})])
def test_an_unplugged_camera_comes_back_with_an_exact_gap(rig, encoder, lost):
    line = rig(encoder=encoder)
    line.read_rows()
    line.camera.unplug()
    line.read_until(lambda: line.restarts and len(notices(line)) >= 3)
    line.camera.replug(**lost)
    line.read_rows()
    assert set(line.finish_exactly()) == {"camera_offline"}
    assert line.restarts == 1


@pytest.mark.parametrize("comes_back", [True, False])
def test_with_no_counter_left_the_gap_is_estimated(rig, comes_back):
    line = rig(encoder=True)
    line.read_rows(8000)
    line.camera.unplug()
    line.read_until(lambda: line.restarts)
    if comes_back:
        line.camera.replug(lose_ids=True, lose_encoder=True)
        line.read_rows(8000)
    (gap,) = gaps(line.finish())
    assert (gap.cause, gap.estimated) == ("camera_offline", True)
    assert total_rows(line.messages) == pytest.approx(line.camera.rows_sent, abs=0.4 * gap.rows)


@pytest.mark.parametrize("camera", [{}, {"encoder": True, "ids_restart": True}])
def test_a_killed_process_leaves_an_exact_gap(rig, camera):
    line = rig(**camera)
    line.read_rows()
    line.spend(0.05, idle=True)
    line.read()
    line.kill(dead_s=0.1)
    line.read_rows()
    assert set(line.finish_exactly()) == {"crash"}


def test_a_line_that_stopped_while_the_process_was_dead(rig):
    line = rig(encoder=True)
    line.read_rows()
    line.kill(dead_s=0.1)
    line.camera.halt()
    assert set(line.finish_exactly()) == {"crash"}


def test_overload_sheds_the_oldest_rows_and_recovers(rig):
    line = rig(settings={"backlog_s": 0.2})
    line.read_rows()
    line.spend(0.8, idle=True)
    seam = len(line.messages)
    line.read_rows()
    line.read_until(lambda: bands(line.messages[seam:]))
    oldest = line.messages[seam]
    assert oldest.cause == "overload"
    assert oldest.rows > 1000  # as one gap, not one a band
    assert set(line.finish_exactly()) == {"overload"}


def test_the_backlog_is_bounded(rig):
    line = rig(line_rate_hz=200_000, height=1000, settings={"backlog_s": 60})
    line.read_rows()
    line.spend(0.6, idle=True)
    line.source.stop()
    rest = drain(line.source)
    assert gaps(rest)[0].cause == "overload"
    assert len(bands(rest)) < 400


def test_coil_orders_lose_no_row_and_outlive_the_process(rig):
    line = rig(source={"coil": "A"})
    line.read_rows()
    line.command(CoilStart(coil="B", recipe=Recipe(name="tin")))
    line.read_rows()
    unbroken = joined(line.messages)
    np.testing.assert_array_equal(unbroken, line.strip[np.arange(len(unbroken)) % len(line.strip)])
    line.command(CoilEnd())
    line.kill()
    line.read_rows()
    starts = [message for message in line.finish() if isinstance(message, CoilStart)]
    assert [(start.coil in "AB", start.recipe.name) for start in starts] == [(1, "default"), (1, "tin"), (0, "tin")]
    assert total_rows(line.messages) == line.camera.rows_sent


@pytest.mark.parametrize(
    ("names", "unseen"),
    [
        ([None, "cut", "cut"], [True, True, False]),
        (["cut", "new", "cut"], [True, False, False]),
        (["new", "whole"], [False, False]),
    ],
)
def test_a_coil_that_may_have_begun_before_the_run_has_a_fault(rig, tmp_path, names, unseen):
    with closing(Log(tmp_path / "store", "camera")) as log:
        for seq, coil in enumerate(["new", "whole", "cut", "after a second restart"]):
            where = {"coil": coil, "camera": "camera", "inspection": coil}
            start = CoilStarted(recipe=Recipe(), seq=2 * seq, **where)
            log.write([start, CoilEnded(interrupted=coil != "whole", seq=2 * seq + 1, **where)])
    line = rig(source={"coil": names[0]}, sections={"store": {"dir": str(tmp_path / "store")}})
    line.read_rows(200)
    line.kill()
    for name in names[1:]:
        line.command(CoilStart(coil=name, recipe=Recipe()))
    assert [m.faults == ["start_unseen"] for m in line.finish() if isinstance(m, CoilStart)] == unseen


def test_two_cameras_do_not_disturb_each_other(rig):
    first, second = rig(), rig(height=37)
    first.read_rows(200)
    second.read_rows(200)
    first.camera.drop(1)
    first.read_rows()
    assert (first.finish_exactly(), second.finish_exactly()) == ({"lost_frames": 100}, {})


@pytest.mark.parametrize("seed", range(2))
def test_faults_in_any_order(rig, seed):
    line, random = rig(encoder=True, ids_restart=bool(seed), height=64), np.random.default_rng(seed)
    camera = line.camera
    faults = [
        lambda: camera.drop(int(random.integers(1, 9))),
        lambda: camera.incomplete(int(random.integers(1, 12))),
        lambda: camera.reverse(int(random.integers(1, 900))),
        lambda: line.kill(random.uniform(0, 0.03)),
        camera.halt,
        camera.resume,
    ]
    line.read_rows()
    for _ in range(50):
        faults[random.integers(len(faults))]()
        line.spend(random.uniform(0, 0.03))
    camera.resume()
    line.read_rows()
    assert "crash" in line.finish_exactly()
