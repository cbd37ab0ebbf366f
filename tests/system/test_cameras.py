"""Both test cameras through `stripscan run`, in real processes."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from stripscan.tools.generate import Coil, match
from tests.camera import VIKY_CTI, Camera

COIL = Coil(width=800, rows=8000, seed=5, bits=12).with_defects(12, ("pit", "scratch", "patch"))


@contextmanager
def running(folder, *arguments):
    """Runs until the block ends; then the process must end well."""
    folder.mkdir()
    files = ["--out", folder, "--events", folder / "events.jsonl", "--summary", folder / "summary.json"]
    command = [Path(sys.executable).with_name("stripscan"), "run", *arguments, *files, "--bind", "tcp://127.0.0.1:*"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
            errors = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 0, errors
    assert "Traceback" not in errors, errors


def events(folder, kind):
    lines = (folder / "events.jsonl").read_text().split("\n")[:-1]
    return [event for event in map(json.loads, lines) if event["type"] == kind]


def places(folder, kind):
    return [(event["rows"], event["cols"]) for event in events(folder, kind)]


def findings(folder, kind):
    keys = ("coil", "rows", "cols", "rows_mm", "area_px", "contrast", "score", "severity", "cause")
    return [{key: event.get(key) for key in keys} for event in events(folder, kind)]


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def wait_until(condition):
    deadline_s = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.02)


@pytest.mark.skipif(not VIKY_CTI.exists(), reason="this genicam wheel has no viky.cti")
def test_viky_runs_end_to_end(tmp_path):
    with running(tmp_path / "out", "genicam:2", "--cti", VIKY_CTI, "--duration", "1"):
        pass
    totals = summary(tmp_path / "out")
    assert totals["rows_inspected"] + totals["rows_uninspected"] == totals["rows_total"] > 0
    assert totals["rows_total"] % 400 == 0


def test_a_live_run_finds_the_defects_and_its_recording_finds_the_same(tmp_path):
    strip = COIL.render(0, COIL.rows)
    camera = Camera(tmp_path / "SN1", strip, pixel_format="Mono12p", padding=4, line_rate_hz=4000, encoder=True)
    live, replay = tmp_path / "live", tmp_path / "replay"
    settings = ["source.record=true", "camera.mm_per_count=0.05", "camera.backlog_s=30", "screen.degrade_after_s=30"]
    with running(live, *camera.arguments, *(f"--set={setting}" for setting in settings)) as process:
        camera.wait_for_rows(2000)
        camera.reverse(450)
        camera.wait_for_rows(4000)
        camera.drop(2)
        camera.wait_for_rows(COIL.rows)
        process.send_signal(signal.SIGTERM)
    assert (summary(live)["rows_total"], summary(live)["rows_uninspected"]) == (COIL.rows, 200)
    (((first, last), _),) = places(live, "gap")
    seen = [defect for defect in COIL.defects if defect.rows[1] <= first or defect.rows[0] >= last]
    assert match(seen, places(live, "defect")).once == seen
    assert match(COIL.defects, places(live, "defect")).false == []

    (recording,) = (live / "recordings").iterdir()
    with running(replay, recording):
        pass
    for kind in ("defect", "gap"):
        assert findings(replay, kind) == findings(live, kind)


def test_an_unplugged_camera_comes_back_by_itself(tmp_path):
    camera, out = (
        Camera(tmp_path / "SN1", COIL.render(0, COIL.rows), pixel_format="Mono12", line_rate_hz=2000, loop=True),
        tmp_path / "out",
    )
    with running(out, *camera.arguments, "--set=camera.backlog_s=30") as process:
        camera.wait_for_rows(1000)
        camera.unplug()
        wait_until(lambda: events(out, "gap"))
        camera.replug()
        wait_until(lambda: len(events(out, "gap")) == 2)
        camera.halt(short_frame=False)
        process.send_signal(signal.SIGINT)
    opened, closed = events(out, "gap")
    assert (opened["open"], closed["open"], closed["id"], closed["cause"]) == (
        True,
        False,
        opened["id"],
        "camera_offline",
    )
    assert summary(out)["rows_total"] == camera.rows_sent
    assert summary(out)["rows_uninspected"] == closed["rows"][1] - closed["rows"][0]
