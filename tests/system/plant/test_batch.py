"""`stripscan batch`, on local cores and on a real Dask cluster."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing

import psutil
import pytest

from stripscan.stages.events import CoilEnded, CoilStarted, Report
from stripscan.stages.publish.crops import read_crops
from stripscan.stages.publish.database import connect
from stripscan.stages.publish.log import Log, encode
from stripscan.stages.recipe import Recipe
from stripscan.tools.batch.task import Outcome
from stripscan.tools.cli import main
from stripscan.tools.config_file import load_config
from stripscan.tools.generate import Coil
from tests.system.plant.support import companion_of, is_listening, running, stored
from tests.system.running import (
    complaint,
    defects_of,
    events_of,
    free_port,
    is_gone,
    of_type,
    stripscan,
    wait_until,
)

SLOW = "--set=runtime.delay_ms={track = 30}"  # half a second a file, so that a kill finds work in hand


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Six files, each with the defects that `run` finds in it."""
    folder = tmp_path_factory.mktemp("archive")
    coils = [Coil(width=500, rows=3000, seed=seed).with_defects(6) for seed in range(6)]
    paths = [coil.save(folder / f"coil{coil.seed}.npy") for coil in coils]
    return {path: defects_of(events_of(path, "--set=runtime.workers=1")) for path in paths}


def assert_holds_once(store, archive):
    events = stored(store)
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    for path, defects in archive.items():
        own = [event for event in events if event["coil"] == path.stem]
        assert len(of_type(own, "coil_end")) == 1
        assert defects_of(own) == defects != []
    assert all(read_crops(store, defect["id"]) for defect in of_type(events, "defect"))


def coils_in(store):
    return len(of_type(stored(store), "coil_end"))


def test_a_killed_worker_and_a_killed_batch_cost_nothing(tmp_path, archive):
    store = tmp_path / "store"
    with running(tmp_path, "batch", *archive, "--out", store, "--jobs=2", SLOW) as process:
        wait_until(lambda: coils_in(store))
        companion_of(process, "batch.task").kill()
        wait_until(lambda: coils_in(store) >= 3)
        workers = psutil.Process(process.pid).children()
        process.kill()
        process.wait()
        wait_until(lambda: all(map(is_gone, workers)), 5)
    assert (done := coils_in(store)) < len(archive)
    assert f"{done} already in the store" in stripscan("batch", *archive, "--out", store).stderr
    assert_holds_once(store, archive)


def test_a_bad_file_fails_alone_and_only_changes_are_done_again(tmp_path, archive):
    good, store = dict(list(archive.items())[:2]), tmp_path / "store"
    (tmp_path / "junk.mkv").write_text("no video")
    (tmp_path / "cut.npy").write_bytes(next(iter(good)).read_bytes()[:600_000])
    command = ["batch", "junk.mkv", "cut.npy", "absent.npy", *good, *good, "--out", store, "--jobs=1"]
    for _ in range(2):
        lines = stripscan(*command, cwd=tmp_path, status=1).stderr.splitlines()
        assert "3 of 5 files failed" in lines[-1]
        assert sum(": failed: " in line for line in lines) == 3
        assert_holds_once(store, good)
        assert [end["grade"] != "pass" for end in of_type(stored(store), "coil_end") if end["coil"] == "cut"] == [True]
    shutil.copy(next(iter(good)), tmp_path / "cut.npy")
    assert "1 of 3 files inspected; 2 already" in stripscan("batch", tmp_path / "cut.npy", *good, "--out", store).stderr
    assert "2 of 2 files inspected" in stripscan("batch", *good, "--out", store, "--set=recipe.min_area_px=500").stderr
    with closing(connect(store)) as db:
        assert db.execute("SELECT count(*) FROM coils").fetchone() == (6,)


def test_a_file_that_hangs_its_worker_fails(tmp_path, archive):
    hang = "--set=runtime.hang_s=0.3", "--set=runtime.delay_ms={tile = 9000}"
    log = stripscan("batch", next(iter(archive)), "--out", tmp_path, *hang, status=1).stderr
    assert "kills or hangs" in log
    assert not stored(tmp_path)


def test_a_cameras_store_is_refused(tmp_path):
    with closing(Log(tmp_path, "top")) as log:
        config = encode(load_config(overrides={"source.path": "genicam:SN1"}))
        log.write([CoilStarted(recipe=Recipe(), seq=1, camera="top", inspection="a")], config=config)
    assert "store of a line's camera" in complaint("batch", "any.npy", "--out", tmp_path)


def test_sources_are_spared_a_failed_read_is_retried_and_a_new_version_starts_afresh(tmp_path, monkeypatch):
    recording, problems = tmp_path / "recordings/r", ["I/O error", None, None]
    recording.mkdir(parents=True)
    (recording / "recording.json").write_text("{}")

    def pool(tasks, *_):
        for number, _ in tasks:
            where = {"camera": "camera", "inspection": str(len(problems))}
            events = [CoilStarted(recipe=Recipe(), **where), CoilEnded(**where)]
            yield number, Outcome(Report(events=events, pictures=[], so_far=None, faults=[]), problems.pop(0))

    monkeypatch.setattr("stripscan.tools.commands.batch.on_local_cores", pool)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    command = ["batch", str(recording), "--set=store.max_mb=0", "--set=store.reserve_mb=0"]
    assert (main([*command, f"--set=store.dir={tmp_path}"]), len(problems)) == (1, 3)  # only --out names the store
    command += ["--out", str(tmp_path)]
    assert [(main(command), coils_in(tmp_path)) for _ in range(3)] == [(1, 1), (0, 2), (0, 2)]
    monkeypatch.setattr("stripscan.tools.batch.ledger.version", lambda _: "99")
    assert (main(command), coils_in(tmp_path), recording.exists()) == (0, 3, True)


def test_a_cluster_that_loses_a_worker_gives_the_defects_of_run(tmp_path, archive):
    pytest.importorskip("distributed", reason="install the extra `cluster`")
    port, store = free_port(), tmp_path / "store"
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:

        def dask(*arguments):
            log = stack.enter_context((tmp_path / "dask.log").open("a"))
            options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            command = [sys.executable, "-m", "dask", *arguments, *options]
            environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
            process = stack.enter_context(subprocess.Popen(command, stderr=log, cwd=tmp_path, env=environment))
            stack.callback(process.kill)
            return process

        scheduler = dask("scheduler", "--port", str(port))
        wait_until(lambda: is_listening(port))
        workers = [dask("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(2)]
        wait_until(lambda: (tmp_path / "dask.log").read_text().count("Registered to") == 2)
        with running(tmp_path, "batch", *archive, "--out", store, "--scheduler", address, SLOW) as process:
            wait_until(lambda: coils_in(store))
            workers[0].kill()
            assert coils_in(store) < len(archive) - 1
            assert companion_of(process, "batch.task") is None  # nothing runs here
            assert process.wait(300) == 0
        assert_holds_once(store, archive)

        with running(tmp_path, "batch", *archive, "--out", tmp_path / "other", "--scheduler", address, SLOW) as process:
            wait_until(lambda: coils_in(tmp_path / "other"))
            scheduler.kill()
            assert process.wait(120) == 1
        assert "lost the scheduler" in (tmp_path / "log").read_text().splitlines()[-1]
    for wrong in address, address.replace("tcp", "nonsense"):
        assert "no Dask scheduler" in complaint("batch", *archive, "--out", store, "--scheduler", wrong)
