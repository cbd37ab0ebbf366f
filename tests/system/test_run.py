import json
import os
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import av
import cv2
import jsonschema
import numpy as np
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from stripscan.tools.api import inspect
from stripscan.tools.generate import Coil, match
from tests.system.running import (
    complaint,
    defects_of,
    events_of,
    free_endpoint,
    free_port,
    is_gone,
    of_type,
    read_lines,
    started,
    stripscan,
    wait_until,
    workers_of,
)

DOCS = Path(__file__).parents[2] / "docs"
COIL = Coil(width=1130, rows=6070, seed=11).with_defects(16)


@pytest.fixture(scope="module")
def strip(tmp_path_factory):
    return COIL.save(tmp_path_factory.mktemp("strip") / "coil.npy")


@pytest.fixture(scope="module")
def events(strip):
    return events_of(strip, "--coil=0042", "--set=recipe.mm_per_col=0.5", "--set=recipe.mm_per_row=0.25")


def test_each_defect_alarms_once_and_every_row_is_inspected(events):
    defects = of_type(events, "defect")
    result = match(COIL.defects, [(event["rows"], event["cols"]) for event in defects])
    assert (len(result.once), result.false) == (len(COIL.defects), [])
    alarmed = sorted(event["id"] for event in of_type(events, "alarm"))
    assert alarmed == sorted(name for event in defects for name in [event["id"], *event["merged_ids"]])
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert {event["coil"] for event in events} == {"0042"}
    assert (events[0]["type"], events[-1]["rows_inspected"], events[-1]["coverage"]) == ("coil_start", COIL.rows, 1)
    assert all(event["rows_mm"] == [row / 4 for row in event["rows"]] for event in defects)
    assert events[-1]["strip_width_mm"] == pytest.approx(0.88 * COIL.width * 0.5, abs=2)


def test_events_follow_the_published_schema(events):
    validator = jsonschema.Draft202012Validator(json.loads((DOCS / "events.schema.json").read_text()))
    for event in events:
        validator.validate(event)
    assert not validator.is_valid(of_type(events, "alarm")[0] | {"rows": [1]})


@pytest.mark.parametrize("option", ["--config=one-process", "--config=process-per-stage", "--set=runtime.workers=3"])
def test_placement_does_not_change_the_defects(strip, events, option):
    assert defects_of(events_of(strip, option)) == defects_of(events)


@pytest.mark.parametrize("height", [1, 77, 200, 4096])
def test_frame_height_does_not_change_the_defects(events, height):
    picture = COIL.render(0, COIL.rows)
    frames = (picture[row : row + height] for row in range(0, COIL.rows, height))
    assert defects_of(list(inspect(frames))) == defects_of(events)


def test_killing_each_process_does_not_change_the_defects(strip, events, tmp_path):
    log, summary = tmp_path / "events.jsonl", tmp_path / "summary.json"
    options = "--bind=", "--set=runtime.delay_ms.solve=100", "--set=runtime.buffer_mb=1", f"--out={tmp_path / 'store'}"
    with started("run", strip, *options, "--events", log, "--summary", summary) as run:
        for count, stage in (3, "solve"), (8, "publish"), (14, "track"):
            wait_until(lambda count=count: len(read_lines(log)) >= count)
            next(child for stages, child in workers_of(run) if stage in stages).kill()
        assert run.wait() == 0
    stages = json.loads(summary.read_text())["stages"]
    assert [stages[name]["restarts"] for name in ("track", "solve", "publish")] == [1, 1, 1]
    assert defects_of(read_lines(log)) == defects_of(events)
    assert [event["seq"] for event in read_lines(log)] == [event["seq"] for event in events]


def test_a_slowed_stage_loses_nothing_and_is_named_by_the_metrics(strip, events, tmp_path):
    port, log, summary = free_port(), tmp_path / "events.jsonl", tmp_path / "summary.json"
    options = "--bind=", "--set=runtime.delay_ms.segment=200", f"--metrics={port}"
    with started("run", strip, *options, "--events", log, "--summary", summary) as run:
        wait_until(lambda: of_type(read_lines(log), "alarm"))
        page = urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
        assert run.wait() == 0
    family = next(f for f in text_string_to_metric_families(page) if f.name == "stripscan_stage_compute_seconds")
    sums = {sample.labels["stage"]: sample.value for sample in family.samples if sample.name.endswith("_sum")}
    figures = json.loads(summary.read_text())
    assert max(sums, key=sums.get) == figures["busiest_stage"] == "segment"
    assert figures["rows_inspected"] == figures["rows_total"] == COIL.rows
    assert defects_of(read_lines(log)) == defects_of(events)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_nothing_behind(strip, tmp_path, number):
    log, scratch = tmp_path / "events.jsonl", Path(f"/tmp/stripscan-test-{os.getpid()}")
    scratch.mkdir(exist_ok=True)
    options = {"start_new_session": True, "env": os.environ | {"TMPDIR": str(scratch)}}
    with started("run", strip, f"--bind={free_endpoint()}", "--line-rate=500", "--events", log, **options) as run:
        wait_until(lambda: of_type(read_lines(log), "alarm"))
        children = psutil.Process(run.pid).children()
        if number == signal.SIGKILL:
            children[0].suspend()
            run.kill()
            wait_until(lambda: all(map(is_gone, children)))
            for folder in scratch.iterdir():
                os.utime(folder, (0, 0))
            stripscan("run", strip, "--bind=", **options)
        else:
            os.killpg(run.pid, number)  # as a terminal or systemd does
            assert run.wait() == 0
            end = read_lines(log)[-1]
            assert end["interrupted"]
            assert 0 < end["rows_inspected"] == end["rows_total"] < COIL.rows
    assert len(children) >= 3
    assert all(map(is_gone, children))
    scratch.rmdir()  # fails unless it is empty


def test_a_run_stopped_before_its_first_row_leaves_no_earlier_results(strip, tmp_path):
    summary, lines, endpoint = tmp_path / "summary.json", tmp_path / "events.jsonl", free_endpoint()
    for path in summary, lines:
        path.write_text('{"rows_total": 9}')
    with started(
        "run", strip, "--bind", endpoint, "--wait-for-subscriber", "--summary", summary, "--events", lines
    ) as run:
        wait_until(lambda: workers_of(run))
        run.terminate()
        assert run.wait() == 0
    assert (json.loads(summary.read_text())["rows_total"], lines.read_text()) == (0, "")


def test_the_last_line_names_the_cause_of_a_gap(tmp_path):
    np.save(tmp_path / "black.npy", np.zeros((400, 500), np.uint8))
    assert (
        "400 rows not inspected (lighting: the picture is too dark"
        in stripscan("run", tmp_path / "black.npy", "--bind=").stderr
    )


def test_bad_input_gets_one_line_and_overwrites_nothing(strip, tmp_path):
    log = tmp_path / "events.jsonl"
    log.write_text("yesterday\n")
    (tmp_path / "empty.png").touch()
    (tmp_path / "noise.mkv").write_bytes(np.random.default_rng(0).bytes(5000))
    for name in "missing.png", "empty.png", "noise.mkv":
        assert name in complaint("run", tmp_path / name, "--bind=", "--events", log)
    assert log.read_text() == "yesterday\n"
    assert "overwritten" in complaint("run", strip, "--events", strip)
    assert "--colour" in complaint("run", strip, "--colour", status=2)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in complaint("run", strip, f"--bind=tcp://127.0.0.1:{taken.getsockname()[1]}")


def test_frames_of_changing_width_end_the_coil_as_interrupted(tmp_path):
    for number, width in enumerate([600, 600, 500]):
        cv2.imwrite(str(tmp_path / f"{number}.png"), Coil(width=width).render(0, 300))
    assert "at row 600" in complaint("run", tmp_path, "--bind=", "--events", tmp_path / "events.jsonl")
    end = read_lines(tmp_path / "events.jsonl")[-1]
    assert (end["rows_inspected"], end["interrupted"]) == (600, True)


def deliver(source, tmp_path):
    """Run with the example subscriber in another process; return its lines and the summary."""
    endpoint, summary = free_endpoint(), tmp_path / "summary.json"
    with subprocess.Popen([sys.executable, DOCS / "subscriber.py", endpoint], stdout=subprocess.PIPE, text=True) as sub:
        try:
            stripscan("run", source, "--bind", endpoint, "--wait-for-subscriber", "--summary", summary)
            return sub.communicate(timeout=60)[0].splitlines(), json.loads(summary.read_text())
        finally:
            with suppress(OSError):
                sub.kill()


def test_the_example_subscriber_gets_every_alarm(strip, events, tmp_path):
    lines, _ = deliver(strip, tmp_path)
    assert lines[:-1] == [f"alarm rows {event['rows']} cols {event['cols']}" for event in of_type(events, "alarm")]


def test_a_video_of_neu_tiles_alarms_with_every_row_accounted_for(data, tmp_path):
    paths = sorted((data / "sd-saliency/val/images").iterdir())[::3]
    with av.open(tmp_path / "neu.mkv", "w") as container:
        stream = container.add_stream("ffv1", rate=25, width=200, height=200, pix_fmt="gray")
        for path in paths:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(cv2.imread(str(path), 0), format="gray")))
        container.mux(stream.encode())
    lines, summary = deliver(tmp_path / "neu.mkv", tmp_path)
    assert summary["rows_total"] == summary["rows_inspected"] + summary["rows_uninspected"] == 200 * len(paths)
    assert summary["rows_inspected"] >= 0.9 * summary["rows_total"]
    assert sum(line.startswith("alarm") for line in lines) >= len(paths) // 2


def test_a_gc10_frame_alarms_on_its_hole(data, tmp_path):
    lines, summary = deliver(data / "gc10/images/img_03_425614600_00001.jpg", tmp_path)
    boxes = [tuple(map(json.loads, line[11:].split(" cols "))) for line in lines if line.startswith("alarm")]
    assert summary["rows_total"] == summary["rows_inspected"] == 1000
    assert any(rows[0] <= 440 < rows[1] and cols[0] <= 150 < cols[1] for rows, cols in boxes)


def test_the_demo_finds_what_it_planted(tmp_path):
    output = stripscan("demo", f"--bind={free_endpoint()}", "--seed=5", cwd=tmp_path).stdout
    found, planted, false = [int(word) for word in output.split("Found")[1].split(".")[0].split() if word.isdigit()]
    assert (found, false) == (planted, 0)
    assert planted >= 18
    assert cv2.imread(str(tmp_path / "stripscan-demo/demo.png")).std() > 20


def test_segment_writes_a_map_and_a_verdict_at_each_size(tmp_path):
    clean = Coil(width=333, rows=250, margins=(0, 0)).render(0, 250)
    marked = clean.copy()
    marked[100:130, 190:220] //= 2
    pictures = {"clean": clean, "marked": marked, "flat": np.full((200, 200), 90, np.uint8), "dot": clean[:1, :1]}
    pictures["white"] = np.full((200, 200), 255, np.uint8)
    for name, picture in pictures.items():
        cv2.imwrite(str(tmp_path / f"{name}.png"), picture)
    done = stripscan("segment", tmp_path, "--out", tmp_path / "out", "--sheet")
    assert "white.png: 200 rows could not be inspected" in done.stderr
    for name, picture in pictures.items():
        saliency, mask = (cv2.imread(str(tmp_path / f"out/{kind}/{name}.png"), -1) for kind in ("saliency", "mask"))
        assert saliency.shape == mask.shape == picture.shape
        assert (tmp_path / f"out/sheet/{name}.png").exists()
        if name == "marked":
            assert np.count_nonzero((mask > 0) != (marked != clean)) < 150
        else:
            assert not mask.any()
    cv2.imwrite(str(tmp_path / "clean.bmp"), clean)
    assert "both be written" in complaint("segment", tmp_path, "--out", tmp_path / "out")
