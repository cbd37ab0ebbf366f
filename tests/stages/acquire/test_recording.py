"""Recordings: written from the test camera, replayed, damaged, and starved of disk."""

import json
import os
import shutil
import subprocess
import sys
import threading
import zlib
from pathlib import Path

import numpy as np
import pytest

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire import recorder, recording
from stripscan.stages.acquire.frames import Frame, Pause
from stripscan.stages.acquire.recorder import Recorder
from stripscan.stages.acquire.recording import recorded_coil
from stripscan.stages.messages import CoilStart, Gap
from stripscan.stages.recipe import Recipe
from tests.stages.acquire.support import assert_bands_show, bands, essence, gaps, noise, read_all, total_rows

SAMPLE = Path(__file__).parents[2] / "samples" / "recording-v1"
STRIP = (np.arange(600)[:, None] * 5 + np.arange(8)).astype(np.uint16)


def record_sample(root):
    """How the sample was made: 600 rows, with a line stop at row 150 and rows 300 to 400 lost."""
    writer = Recorder(root, min_free_mb=0)
    writer.start_coil(CoilStart(coil="sample", recipe=Recipe(mm_per_row=0.2)))
    for row in range(0, 600, 50):
        if row == 150:
            writer.add(row, Pause())
        if row == 300:
            writer.add(row, Gap(row0=0, rows=100, cause="lost_frames"))
        if not 300 <= row < 400:
            writer.add(row, Frame(STRIP[row : row + 50], 4095))
    writer.end_coil(600)
    writer.close()
    return root / writer.name


@pytest.fixture
def recorded(rig, tmp_path):
    def build(*args, min_free_mb=0, coil="A", **options):
        store = {"dir": str(tmp_path / "store"), "min_free_mb": min_free_mb}
        return rig(*args, source={"record": True, "coil": coil}, sections={"store": store}, **options)

    return build


def folders(tmp_path):
    return {recorded_coil(folder): folder for folder in (tmp_path / "store" / "recordings").iterdir()}


def test_the_sample_of_version_1_opens():
    messages = read_all(SAMPLE)
    assert (messages[0].coil, messages[0].recipe.mm_per_row) == ("sample", 0.2)
    assert [(span.row0, span.rows) for span in messages[1:-1]] == [(0, 150), (150, 150), (300, 100), (400, 200)]
    assert (gaps(messages)[0].cause, bands(messages)[0].white) == ("lost_frames", 4095)
    assert_bands_show(messages, STRIP)


def test_a_recipe_in_the_config_replaces_the_recorded_one_but_keeps_its_scale():
    recipe = read_all(SAMPLE, sections={"recipe": {"min_area_px": 9}})[0].recipe
    assert (recipe.min_area_px, recipe.mm_per_row) == (9, 0.2)


def test_the_checksum_is_the_usual_one():
    assert recording.crc32(STRIP.ravel().view(np.uint8)) == zlib.crc32(STRIP)


def test_each_coil_replays_to_the_same_bands_and_gaps(recorded, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "CHUNK_BYTES", 100_000)
    name = "../../Spule 7/ü\n" + "x" * 300
    line = recorded(noise(1009, 64, 4095), pixel_format="Mono12p", encoder=True, settings={"mm_per_count": 0.05})
    line.read_rows()
    line.camera.drop(2)
    line.read_rows()
    line.camera.halt()
    line.read_rows(0)
    line.camera.reverse(300)
    line.read_rows()
    line.command(CoilStart(coil=name, recipe=Recipe(name="tin")))
    line.read_rows()
    live, found = line.finish(), folders(tmp_path)
    assert set(found) == {"A", name}
    replayed = read_all(found["A"]) + read_all(found[name])
    assert essence(replayed) == essence(live)
    assert [m for m in replayed if isinstance(m, CoilStart)] == [m for m in live if isinstance(m, CoilStart)]


def test_rows_that_inspection_shed_are_still_recorded(recorded, tmp_path):
    line = recorded(settings={"backlog_s": 0.05})
    line.spend(0.3, idle=True)
    assert set(line.finish_exactly()) == {"overload"}
    replayed = read_all(folders(tmp_path)["A"])
    assert (gaps(replayed), total_rows(replayed)) == ([], line.camera.rows_sent)
    assert_bands_show(replayed, line.strip)


def test_a_restarted_process_carries_on_with_the_recording(recorded, tmp_path):
    line = recorded()
    line.read_rows()
    line.spend(0.05, idle=True)
    line.kill(dead_s=0.05)
    line.read_rows()
    line.finish_exactly()
    replayed = read_all(folders(tmp_path)["A"])
    assert ({gap.cause for gap in gaps(replayed)}, total_rows(replayed)) == ({"crash"}, line.camera.rows_sent)
    assert_bands_show(replayed, line.strip)


def test_a_full_disk_leaves_a_hole_and_does_not_harm_inspection(recorded, tmp_path, monkeypatch, caplog):
    line = recorded(min_free_mb=1)
    line.read_rows()
    with monkeypatch.context() as patch:
        usage = shutil.disk_usage(tmp_path)._replace(free=10**6)
        patch.setattr(shutil, "disk_usage", lambda _: usage)
        line.read_until(lambda: "min_free_mb" in caplog.text)
    line.read_rows()
    assert line.finish_exactly() == {}
    replayed = read_all(folders(tmp_path)["A"])
    assert ([gap.cause for gap in gaps(replayed)], total_rows(replayed)) == (["damaged_input"], line.camera.rows_sent)
    assert_bands_show(replayed, line.strip)


def test_a_recording_that_cannot_be_written_does_not_harm_inspection(recorded, tmp_path, caplog):
    (tmp_path / "store").write_text("a file in the folder's place")
    line = recorded()
    line.read_rows()
    assert line.finish_exactly() == {}
    assert caplog.text.count("rows are missing from the recording") == 1


def test_a_write_that_fails_half_way_costs_only_its_own_rows(tmp_path):
    script = f"""
import resource
from tests.stages.acquire.test_recording import Path, record_sample
resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
print(record_sample(Path({str(tmp_path)!r})))
"""
    folder = subprocess.check_output([sys.executable, "-c", script], cwd=SAMPLE.parents[2], text=True).strip()
    messages = read_all(folder)
    assert {gap.rows for gap in gaps(messages) if gap.cause == "damaged_input"} == {50}
    assert total_rows(messages) == 600
    assert_bands_show(messages, STRIP)


def test_a_stalled_disk_costs_rows_not_memory(recorded, tmp_path, monkeypatch):
    moving, usage = threading.Event(), shutil.disk_usage(tmp_path)
    monkeypatch.setattr(recorder, "QUEUE_BYTES", 100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: moving.wait(20) and usage)
    line = recorded()
    line.read_rows(4000)
    moving.set()
    assert line.finish_exactly() == {}
    replayed = read_all(folders(tmp_path)["A"])
    assert gaps(replayed)[0].row0 == 1600
    assert total_rows(replayed) == line.camera.rows_sent


def test_a_recording_removed_while_it_is_written_starts_again(recorded, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "CHUNK_BYTES", 20_000)
    line = recorded()
    line.read_rows()
    line.camera.halt()
    line.spend(0.5)
    shutil.rmtree(folders(tmp_path)["A"])
    line.camera.resume()
    line.read_rows()
    line.finish_exactly()
    replayed = read_all(folders(tmp_path)["A"])
    assert (replayed[1].cause, total_rows(replayed)) == ("damaged_input", line.camera.rows_sent)
    assert_bands_show(replayed, line.strip)


def test_no_damage_gives_wrong_pixels_or_a_clean_coil(tmp_path):
    folder, random = record_sample(tmp_path), np.random.default_rng(0)
    (chunk,) = folder.glob("*.rows")
    whole = chunk.read_bytes()
    for trial in range(400):
        data, at = bytearray(whole), int(random.integers(1000, len(whole)))
        if trial % 4 == 0:
            del data[at:]
        elif trial % 4 == 1:
            del data[at : at + int(random.integers(1, 2000))]
        else:
            data[at] ^= int(random.integers(1, 256))
        chunk.write_bytes(data)
        messages = read_all(folder)
        assert_bands_show(messages, STRIP)
        # Only the note of a line stop can go missing without a row.
        assert "damaged_input" in {gap.cause for gap in gaps(messages)} or len(bands(messages)) == 3
        assert total_rows(messages) in (600, 601) or gaps(messages)[-1].estimated


@pytest.mark.parametrize(
    "record",
    [
        {"kind": "rows", "row0": 600, "shape": [2**30, 2**30], "dtype": "<u2", "white": None, "crc32": 0},
        {"kind": "rows", "row0": 600, "shape": [1, 1], "dtype": "O", "white": None, "crc32": 0},
        {"kind": "gap", "row0": -5, "rows": -5, "cause": "crash", "detail": "", "estimated": False},
        [[[]]],
    ],
)
def test_an_absurd_record_with_a_right_checksum_is_damage(tmp_path, record):
    folder = record_sample(tmp_path)
    (chunk,) = folder.glob("*.rows")
    os.truncate(chunk, chunk.read_bytes().rindex(recording.MAGIC))
    with chunk.open("ab") as file:
        file.write(recording.frame_record(record))
    assert gaps(read_all(folder))[-1].cause == "damaged_input"


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (None, "is missing"),
        ("{", "damaged"),
        ("[" * 10**5, "damaged"),
        (json.dumps({"version": 2}), "version 2"),
    ],
    ids=["missing", "cut", "deep", "newer"],
)
def test_a_bad_manifest_is_refused(tmp_path, manifest, message):
    folder = record_sample(tmp_path)
    (folder / "recording.json").unlink()
    if manifest:
        (folder / "recording.json").write_text(manifest)
    with pytest.raises(UserError, match=message):
        read_all(folder)
    assert recorded_coil(folder) == ""
