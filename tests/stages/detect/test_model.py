"""The model file."""

from pathlib import Path

import numpy as np
import pytest

from stripscan.pipeline.errors import UserError
from stripscan.stages.detect.interface import Tiles
from stripscan.stages.detect.model import MAX_BYTES, Model, detector_of, encode_model, read_model
from stripscan.stages.detect.registry import load_detector
from stripscan.stages.detect.settings import DetectorSettings
from tests.stages.detect.samples import SAMPLES


def load(name, path):
    return load_detector(DetectorSettings(name=name, model=path and str(path)))


@pytest.mark.parametrize("name", SAMPLES)
def test_a_version_1_sample_opens_and_is_written_back_unchanged(name):
    model = read_model(SAMPLES[name])
    assert detector_of(SAMPLES[name]) == name
    assert model.description.provenance.dataset == "generated"
    assert encode_model(model) == SAMPLES[name].read_bytes()


@pytest.mark.parametrize(
    ("name", "path", "message"),
    [
        ("net", None, "needs a model; make one with `stripscan train"),
        ("sun", Path("nowhere.model"), "cannot read the model nowhere.model"),
        ("sun", Path(__file__), "is not a stripscan model"),
        ("sun", Path(__file__).parent, "is not a model"),
        ("sun", SAMPLES["net"], "is a model for net, not sun"),
        ("dlrsd", SAMPLES["sun"], "is a model for sun, not dlrsd"),
    ],
)
def test_a_missing_or_wrong_model_is_named(name, path, message):
    with pytest.raises(UserError, match=message):
        load(name, path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-1], "damaged or cut short"),
        (lambda data: data.replace(b"generated", b"generatee"), "damaged or cut short"),
        (lambda data: data.replace(b"model 1", b"model 2"), "format 2, not 1; upgrade"),
        (lambda data: data + bytes(MAX_BYTES), "at most 16 MB"),
        (lambda data: b"", "not a stripscan model"),
    ],
)
def test_a_changed_file_is_refused(tmp_path, change, message):
    path = tmp_path / "model"
    path.write_bytes(change(SAMPLES["sun"].read_bytes()))
    with pytest.raises(UserError, match=message):
        load("sun", path)


def test_weights_must_fit_the_description(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(encode_model(read_model(SAMPLES["net"]).changed(class_names=("one", "two"))))
    with pytest.raises(UserError, match="do not fit its description"):
        load("net", path)


def test_a_model_is_read_once_until_its_file_is_replaced(tmp_path):
    path, newer = tmp_path / "model", tmp_path / "newer"
    path.write_bytes(SAMPLES["sun"].read_bytes())
    assert read_model(path) is read_model(path)
    newer.write_bytes(encode_model(read_model(path).changed(threshold=7)))
    newer.replace(path)
    assert read_model(path).description.threshold == 7


@pytest.mark.parametrize("name", SAMPLES)
def test_fuzzed_weights_with_a_good_digest_work_or_are_refused_in_one_line(tmp_path, name):
    model = read_model(SAMPLES[name])
    random = np.random.default_rng(0)
    tiles = Tiles(random.random((1, 200, 200), np.float32))
    refusals = []
    for trial in range(60):
        weights = bytearray(model.weights)
        for place in random.integers(0, 8000, random.integers(1, 3)):  # the network's graph comes first
            weights[place] = random.integers(256) if trial % 2 else random.choice(list(b"0189e-"))
        path = tmp_path / str(trial)
        path.write_bytes(encode_model(Model(model.description, bytes(weights[: None if trial % 5 else place]))))
        try:
            assert load(name, path)(tiles).saliency.shape == (1, 200, 200)
        except UserError as error:
            refusals.append(str(error))
    assert 12 <= len(refusals) < 60
    assert not any("\n" in refusal for refusal in refusals)
