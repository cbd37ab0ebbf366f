"""Several cameras from one config."""

import json
import time
from contextlib import closing

import numpy as np
import psutil
import pytest
import tomli_w

from stripscan.stages.publish.client import Client
from stripscan.stages.publish.crops import read_crops
from stripscan.stages.publish.database import connect
from stripscan.tools.generate import Coil, Planted, match
from tests.camera import Camera
from tests.system.plant.support import LIGHT, frozen, running, stored
from tests.system.running import complaint, free_endpoint, of_type, read_lines, stripscan, wait_until

IN_THE_OVERLAP = (
    Planted("pit", (700, 712), (590, 602), -0.5),
    Planted("pit", (800, 812), (590, 602), -0.5),  # as like the first as a misplaced copy would be
    Planted("inclusion", (1180, 1260), (492, 510)),
    Planted("crease", (1700, 1706), (150, 1050)),
    Planted("patch", (2150, 2600), (620, 1000)),  # begins in one camera's view alone
    Planted("scratch", (3000, 4200), (640, 644), 0.4),
)
COIL = Coil(width=1200, rows=6000, seed=4, defects=IN_THE_OVERLAP).with_defects(10, ("pit", "inclusion", "hole"))
WIDE = COIL.render(0, COIL.rows)
LEFT, RIGHT, RIGHT_COL = WIDE[:, :700], WIDE[:, 500:], 500


def write_config(folder, *lanes):
    (folder / "line.toml").write_text(tomli_w.dumps({"camera": {"name": "line"}, "lanes": lanes}))
    return folder / "line.toml"


def camera_lane(name, camera, **keys):
    return {"name": name, "source": {"path": camera.source}, "camera": camera.settings, **keys}


def file_lane(folder, name, pixels, **keys):
    np.save(folder / f"{name}.npy", pixels)
    return {"name": name, "source": {"path": f"{name}.npy"}, **keys}


def boxes(events, side=None):
    return np.array(sorted([*e["rows"], *e["cols"]] for e in of_type(events, "defect") if side in (None, e["side"])))


def assert_alike(found, wanted):
    assert len(found) == len(wanted)
    assert np.abs(found[:, None] - wanted[None]).max(axis=2).min(axis=0).max() <= 4


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """The events of one test camera that sees it all."""
    folder = tmp_path_factory.mktemp("wide")
    camera = Camera(folder / "WIDE", WIDE, line_rate_hz=2000)
    with running(folder, "run", *camera.arguments, "--out", folder, *LIGHT):
        camera.wait_for_rows(COIL.rows)
    events = stored(folder)
    assert len(match(COIL.defects, [(e["rows"], e["cols"]) for e in of_type(events, "defect")]).once) == 16
    return events


def test_two_overlapping_cameras_give_the_defects_of_one_wide_one(tmp_path, wide):
    left, right = Camera(tmp_path / "L", LEFT, line_rate_hz=2000), Camera(tmp_path / "R", RIGHT, line_rate_hz=2000)
    config = write_config(tmp_path, camera_lane("left", left), camera_lane("right", right, col_offset=RIGHT_COL))
    store = tmp_path / "store"
    with running(tmp_path, "run", "--config", config, "--out", store, "--coil=C1", *LIGHT):
        left.wait_for_rows(COIL.rows)
        right.wait_for_rows(COIL.rows)
    events = stored(store, "line")
    assert_alike(boxes(events), boxes(wide))
    assert sorted(e["id"] for e in of_type(events, "alarm")) == sorted(e["id"] for e in of_type(events, "defect"))
    assert sum(e["lanes"] == ["left", "right"] for e in of_type(events, "defect")) >= len(IN_THE_OVERLAP)
    for key in "rows_total", "rows_inspected", "defects", "grade", "image_width_px":
        assert events[-1][key] == wide[-1][key]
    for name in "line", "left", "right":
        own = stored(store, name)
        assert [(e["seq"], e["coil"]) for e in own] == [(seq, "C1") for seq in range(1, len(own) + 1)]
    for defect in of_type(events, "defect"):
        assert any(p.row0 < defect["rows"][1] and p.col0 < defect["cols"][1] for p in read_crops(store, defect["id"]))


def test_offsets_a_mirror_and_the_other_side(tmp_path, wide):
    config = write_config(
        tmp_path,
        file_lane(tmp_path, "left", LEFT),
        file_lane(tmp_path, "right", RIGHT[70:, ::-1], col_offset=RIGHT_COL, row_offset=70, mirror=True),
        file_lane(tmp_path, "under", WIDE, side="bottom", recipe={"min_area_px": 3000}),
    )
    done = stripscan("run", "--config", config, "--events=-", "--summary", tmp_path / "summary.json", *LIGHT)
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert_alike(boxes(events, "top"), boxes(wide))
    assert_alike(boxes(events, "bottom"), boxes([e for e in of_type(wide, "defect") if e["area_px"] >= 3000]))
    (gap,) = of_type(events, "gap")
    assert (gap["rows"], gap["cols"][0], gap["lanes"]) == ([0, 70], RIGHT_COL, ["right"])
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["rows_total"], summary["rows_uninspected"]) == (6000, 70)
    assert summary["stages"]["under/tile"]["messages"] == 30


def test_a_failed_camera_is_a_gap_for_its_lane_alone(tmp_path):
    strip = Coil(width=400, rows=2000, seed=1, drift=0, wander_px=0, defects=(Planted("pit", (900, 906), (200, 206)),))
    pixels = strip.render(0, strip.rows)
    top, bottom = (Camera(tmp_path / name, pixels, line_rate_hz=2000, loop=True) for name in "TB")
    config = write_config(tmp_path, camera_lane("top", top), camera_lane("bottom", bottom, side="bottom"))
    store, endpoint, file = tmp_path / "store", free_endpoint(), tmp_path / "events.jsonl"
    command = ["run", "--config", config, "--out", store, "--events", file, "--coil=absent", *LIGHT, "--bind", endpoint]
    command.append("--set=recipe.grading.roll_mark=pass")  # the strip loops

    def alarms(coil, side):
        return [e for e in of_type(read_lines(file), "alarm") if (e["coil"], e["side"]) == (coil, side)]

    def faults():
        with Client(endpoint) as watcher:
            return next(e for e in watcher.events(heartbeats=True, timeout_s=20) if e["type"] == "heartbeat")["faults"]

    bottom.unplug()  # it is not even there at the start
    with running(tmp_path, *command), Client(endpoint) as client:
        wait_until(lambda: alarms("absent", "top"))
        wait_until(lambda: faults() == ["gap:camera_offline@bottom"], 20)
        bottom.replug()
        wait_until(lambda: alarms("absent", "bottom"), 120)
        client.start_coil("whole")
        wait_until(lambda: alarms("whole", "top") and alarms("whole", "bottom"), 20)
        wait_until(lambda: not faults(), 20)
        client.start_coil("unplugged")
        wait_until(lambda: alarms("unplugged", "bottom"), 20)
        bottom.unplug()
        seen = len(alarms("unplugged", "top"))
        wait_until(lambda: len(alarms("unplugged", "top")) > seen + 2, 20)
        assert any(fault.endswith("@bottom") for fault in faults())
        client.start_coil("blind")
        wait_until(lambda: alarms("blind", "top"), 30)
        time.sleep(1.5)
    events = stored(store, "line")
    ends = {end["coil"]: end for end in of_type(events, "coil_end")}
    assert {coil: end["grade"] for coil, end in ends.items()} == {
        "absent": "hold",
        "whole": "pass",
        "unplugged": "hold",
        "blind": "hold",
    }
    assert ends["blind"]["rows_inspected"] == 0
    assert {(*gap["lanes"], gap["side"]) for gap in of_type(events, "gap")} == {("bottom", "bottom")}
    assert [(e["coil"], e["coverage"]) for e in of_type(stored(store, "top"), "coil_end")] == [(c, 1) for c in ends]
    with closing(connect(store)) as db:
        assert db.execute("SELECT count(*) FROM gaps WHERE open").fetchone() == (0,)


def test_a_late_coil_start_holds_nothing_but_a_lost_trigger_does(tmp_path):
    pixels = Coil(width=400, rows=2000, seed=1, drift=0, wander_px=0).render(0, 2000)
    top, bottom = (Camera(tmp_path / name, pixels, line_rate_hz=5000, loop=True) for name in "TB")
    config = write_config(tmp_path, camera_lane("top", top), camera_lane("bottom", bottom, side="bottom"))
    store, endpoint = tmp_path / "store", free_endpoint()
    command = ["run", "--config", config, "--out", store, *LIGHT, "--bind", endpoint, "--set=camera.buffer_s=3"]
    with running(tmp_path, *command) as process, Client(endpoint) as client:

        def reach(coil, rows, fault=None):
            beats = (e for e in client.events(heartbeats=True, timeout_s=60) if e["type"] == "heartbeat")
            next(
                e
                for e in beats
                if coil in (None, e["coil"]) and e["rows_total"] > rows and fault in (None, *e["faults"])
            )

        reach(None, 2000)
        client.start_coil("before")  # which brings them into step, as each simulator began to move when it was opened
        reach("before", 1000)
        children = psutil.Process(process.pid).children()
        with frozen(next(c for c in children if any(m.path == str(bottom.cti) for m in c.memory_maps()))):
            client.start_coil("after")
            time.sleep(0.3)
        reach("after", 1000)
        client.start_coil("untriggered")
        reach("untriggered", 1000)
        bottom.halt()
        time.sleep(0.2)
        bottom.resume()
        reach("untriggered", 0, "gap:behind@bottom")
        client.start_coil("last")
        reach("last", 1000)
    grades = {end["coil"]: end["grade"] for end in of_type(stored(store, "line"), "coil_end")}
    assert [grades[coil] for coil in ("before", "after", "untriggered")] == ["pass", "pass", "hold"]


def test_a_damaged_file_ends_its_lane_and_fails_the_run(tmp_path):
    config = write_config(tmp_path, file_lane(tmp_path, "top", LEFT), file_lane(tmp_path, "under", LEFT, side="bottom"))
    with (tmp_path / "under.npy").open("r+b") as file:
        file.truncate(700 * 3000)
    assert "under.npy" in complaint("run", "--config", config, "--out", tmp_path / "store", *LIGHT)
    events = stored(tmp_path / "store", "line")
    assert (events[-1]["rows_total"], events[-1]["rows_inspected"]) == (6000, 2999)
    assert boxes(events, "top")[-1, 0] > 3000
    (tmp_path / "under.npy").unlink()
    assert "lane 'under'" in complaint("run", "--config", config, *LIGHT)
