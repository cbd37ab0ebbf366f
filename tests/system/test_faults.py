import json
from dataclasses import replace
from pathlib import Path

from stripscan.pipeline.control import Control
from stripscan.pipeline.supervisor import run_processes
from stripscan.stages.graph import GRAPH
from stripscan.tools.api import Client, load_config
from stripscan.tools.endless import looping_coil
from stripscan.tools.generate import match
from tests.camera import Camera
from tests.system.campaign import ENDINGS, FAULTS, Campaign
from tests.system.poison import POISONED_ROW
from tests.system.running import events_of, free_endpoint, heartbeat, of_type, read_lines, started, wait_until

COIL = looping_coil(800, 0.3, seed=2, megapixels=3)


def test_a_short_campaign_of_every_fault(tmp_path):
    with Campaign(tmp_path, seed=7) as campaign:
        faults = campaign.random.sample(FAULTS, len(FAULTS))
        counts = campaign.play([(faults[index :: len(ENDINGS)], ending) for index, ending in enumerate(ENDINGS)])
    assert counts["defects reported once"] > 50
    assert counts["rows in gaps"] > 0


def test_a_band_that_kills_every_worker_becomes_a_gap(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    nodes = (replace(n, path="tests.system.poison:Poisoned") if n.name == "solve" else n for n in GRAPH.nodes)
    graph, config = (
        replace(GRAPH, nodes=tuple(nodes)),
        load_config(overrides={"source.path": COIL.save(tmp_path / "c.npy")}),
    )
    batches = run_processes(Control(graph, config.runtime), config)
    events = [json.loads(body) for batch in batches for _, body in batch.events]
    assert [(gap["rows"], gap["cause"]) for gap in of_type(events, "gap")] == [
        ([POISONED_ROW, POISONED_ROW + 200], "crash")
    ]
    assert events[-1]["rows_inspected"] == COIL.rows - 200


def watch(camera, tmp_path, until, *options):
    """The events of a live run, which is stopped once ``until(events)`` holds."""
    log = tmp_path / "events.jsonl"
    with started("run", *camera.arguments, "--bind=", "--out", tmp_path / "store", "--events", log, *options) as run:
        wait_until(lambda: until(read_lines(log)))
        camera.halt()
        run.terminate()
        assert run.wait() == 0
    return read_lines(log)


def test_suspects_that_the_detector_cannot_reach_are_reported_as_degraded(tmp_path):
    camera = Camera(tmp_path / "SN1", COIL.render(0, COIL.rows), line_rate_hz=4000)
    events = watch(camera, tmp_path, lambda _: camera.rows_sent == COIL.rows, "--set=screen.degrade_after_s=1e-9")
    defects = of_type(events, "defect")
    result = match(COIL.defects, [(defect["rows"], defect["cols"]) for defect in defects])
    assert (len(result.once), result.false) == (len(COIL.defects), [])
    assert all(defect["degraded"] for defect in defects)
    assert (events[-1]["rows_inspected"], events[-1]["tiles_analysed"]) == (COIL.rows, 0)
    assert events[-1]["rows_degraded"] > 0


def test_a_coil_that_is_still_passing_at_a_stop_is_not_passed_and_a_bad_events_file_stops_nothing(tmp_path):
    clean = replace(COIL, defects=()).render(0, COIL.rows)
    camera, endpoint = Camera(tmp_path / "SN1", clean, line_rate_hz=2000, loop=True), free_endpoint()
    options = "--bind", endpoint, "--out", tmp_path, "--events=/dev/full", "--set=source.record=true"
    with started("run", *camera.arguments, *options) as run, Client(endpoint) as client:
        wait_until(lambda: "events_file_failing" in heartbeat(endpoint)["faults"] and camera.rows_sent > 1000)
        run.terminate()
        end = next(event for event in client.events(timeout_s=60) if event["type"] == "coil_end")
        assert run.wait() == 0
    replayed = events_of(next((tmp_path / "recordings").iterdir()))[-1]
    assert (end["interrupted"], end["grade"]) == (replayed["interrupted"], replayed["grade"]) == (True, "hold")


def test_rows_that_cannot_even_be_screened_are_a_gap_until_the_line_slows(tmp_path):
    camera = Camera(tmp_path / "SN1", COIL.render(0, COIL.rows), line_rate_hz=20_000, loop=True)
    slowed_at = []

    def recovered(events):
        if of_type(events, "gap") and not slowed_at:
            camera.resume(500)
            slowed_at.append(camera.rows_sent)
        return any(d["rows"][0] > slowed_at[0] and not d["degraded"] for d in of_type(events, "defect") if slowed_at)

    events = watch(camera, tmp_path, recovered, "--set=runtime.delay_ms.tile=60", "--set=runtime.buffer_mb=1")
    assert "overload" in {gap["cause"] for gap in of_type(events, "gap")}
    assert events[-1]["rows_inspected"] + events[-1]["rows_uninspected"] == camera.rows_sent
