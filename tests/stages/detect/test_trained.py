"""Both trained detectors, from their sample models, alone and in the pipeline."""

import json
import subprocess
import sys

import numpy as np
import pytest

from stripscan.stages.detect.interface import Tiles
from stripscan.stages.detect.model import read_model
from stripscan.stages.detect.registry import trained_detector
from stripscan.tools.api import inspect, load_config, segment
from stripscan.tools.generate import Coil, Planted, match
from tests.benchmarks.yardstick import steel_tiles
from tests.stages.detect.samples import SAMPLES

PLANTED = (
    Planted("pit", (395, 405), (595, 605), -0.5),
    Planted("inclusion", (640, 710), (300, 314), -0.2),
    Planted("scratch", (900, 1700), (850, 854), 0.4),
    Planted("patch", (1000, 1300), (250, 550), -0.3),
)
COIL = Coil(width=1100, rows=1900, seed=5, defects=PLANTED)


@pytest.fixture(params=SAMPLES)
def path(request):
    return SAMPLES[request.param]


def defects(source, path, **overrides):
    config = load_config(overrides={"detector.model": path, **overrides})
    return [event for event in inspect(source, config) if event["type"] == "defect"]


def test_a_tile_does_not_depend_on_its_batch(path):
    detector = trained_detector(read_model(path))
    grey = steel_tiles(4) / np.float32(255)
    together = detector(Tiles(grey))
    assert (together.saliency >= detector.threshold).any((1, 2)).all()
    for index in range(len(grey)):
        np.testing.assert_array_equal(detector(Tiles(grey[index : index + 1])).saliency[0], together.saliency[index])
    assert detector(Tiles(grey[:0])).saliency.shape == (0, 200, 200)


@pytest.mark.filterwarnings("error")
def test_flat_tiles_hold_no_defect(path):
    detector = trained_detector(read_model(path))
    flat = np.ones((3, 200, 200), np.float32) * np.float32([0, 0.5, 1])[:, None, None]
    assert detector(Tiles(flat)).saliency.max() < detector.threshold


def test_a_mark_is_a_defect_up_to_its_own_strength(path):
    model, tiles = read_model(path), Tiles(steel_tiles(1) / np.float32(255))
    probe = trained_detector(model)
    strength = int(probe.strengths(probe.solve(probe.features(tiles))).max())
    at, above = (trained_detector(model.changed(threshold=level))(tiles).saliency for level in (strength, strength + 1))
    assert above.max() < probe.threshold <= at.max()


def test_clean_strip_is_silent_even_without_the_screen(path):
    assert defects(Coil(rows=6000, seed=6).frames(), path, **{"screen.enabled": False}) == []


def test_a_run_finds_each_defect_once_and_agrees_with_segment(path):
    picture = COIL.render(0, COIL.rows)
    events = defects(picture, path)
    found = match(PLANTED, [(event["rows"], event["cols"]) for event in events])
    assert (found.once, found.false) == (list(PLANTED), [])
    mask = segment(picture, load_config(overrides={"detector.model": path})).mask
    assert mask.sum() == sum(event["area_px"] for event in events)


def test_classes_reach_the_events_and_the_severity_rules():
    rules = [{"severity": "critical", "classes": ["scratch"]}]
    events = defects(COIL.frames(), SAMPLES["net"], **{"recipe.severity": rules, "recipe.standard_severity": False})
    assert [event["class"] for event in events if event["severity"] == "critical"] == ["scratch"]
    assert {"inclusion", "scratch"} <= {event["class"] for event in events}


def test_the_network_says_unknown_when_no_class_stands_out():
    detector = trained_detector(read_model(SAMPLES["net"]))
    solved = detector.solve(detector.features(Tiles(steel_tiles(1) / np.float32(255))))
    solved["classes"][:] = 0
    solved["classes"][:, 1:3] = 9
    unsure = detector.maps(solved)
    solved["classes"][:, 2] = 11
    marked = unsure.saliency >= detector.threshold
    assert set(unsure.classes[marked]) == {0}
    assert set(detector.maps(solved).classes[marked]) == {3}


def test_worker_processes_run_it_with_no_training_library(tmp_path, monkeypatch, path):
    for name in "torch", "onnx":
        (tmp_path / f"{name}.py").write_text("raise ImportError('not installed')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    command = ["run", COIL.save(tmp_path / "coil.npy"), "--model", path, "--events", "-", "--bind", ""]
    result = subprocess.run([sys.executable, "-m", "stripscan.tools.cli", *command], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    events = [event for event in map(json.loads, result.stdout.splitlines()) if event["type"] == "defect"]
    assert [(event["rows"], event["cols"]) for event in events] == [
        (event["rows"], event["cols"]) for event in defects(COIL.frames(), path)
    ]
