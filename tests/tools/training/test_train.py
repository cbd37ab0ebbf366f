"""`stripscan train`, and the choices it makes."""

import numpy as np
import pytest

from stripscan.stages.config import Config
from stripscan.stages.detect.example import Example
from stripscan.stages.detect.model import read_model
from stripscan.stages.detect.net.crops import Crops
from stripscan.tools.api import inspect, load_config, segment
from stripscan.tools.cli import main
from stripscan.tools.dataset import open_dataset
from stripscan.tools.evaluation import metrics
from stripscan.tools.generate import KINDS, Coil, Planted
from stripscan.tools.training.generated import write_dataset
from stripscan.tools.training.screen import check_screen
from stripscan.tools.training.threshold import choose_threshold
from stripscan.tools.training.train import split
from tests.tools.training.pictures import painted_plate, save, sheet, sheets


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save(tmp_path_factory.mktemp("data") / "sheets", sheets(12), KINDS[:2])


@pytest.fixture
def needs_torch():
    for name in "torch", "onnx":
        pytest.importorskip(name, reason="needs the train extra")


def train(folder, detector, out, *options):
    return main(["train", str(folder), "--detector", detector, "--out", str(out), *options])


@pytest.mark.parametrize("detector", ["sun", "net"])
def test_a_trained_model_finds_a_new_defect_and_passes_clean_strip(request, folder, tmp_path, capsys, detector):
    if detector == "net":
        request.getfixturevalue("needs_torch")
    assert train(folder, detector, tmp_path / "model", *(["--steps", "100"] if detector == "net" else [])) == 0
    assert "Fitted to 9 images; 3 held out" in capsys.readouterr().out
    provenance = read_model(tmp_path / "model").description.provenance
    assert (provenance.images, provenance.clean_images, len(provenance.held_out)) == (12, 4, 3)
    assert provenance.scores["auc"] > 0.9

    config = load_config(overrides={"detector.model": tmp_path / "model"})
    picture, truth = sheet(99, Planted("inclusion", (100, 170), (50, 64), -0.3))
    assert metrics.iou(segment(picture, config).mask, truth > 0) > 0.6
    assert not segment(sheet(98)[0], config).mask.any()


@pytest.mark.usefixtures("needs_torch")
def test_a_model_that_finds_nothing_is_not_written(folder, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("stripscan.tools.training.train.LEAST_STRENGTH", 255)
    assert train(folder, "net", tmp_path / "model", "--steps", "1") == 1
    assert "finds none of the defects" in capsys.readouterr().err
    assert not list(tmp_path.glob("*model*"))


@pytest.mark.usefixtures("needs_torch")
def test_the_seed_decides_the_weights(folder):
    from stripscan.stages.detect.net.fit import fit_network

    examples = list(open_dataset(folder))
    first, again, other = (fit_network(examples, 2, 3, seed) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("shape", [(1, 1), (30, 700), (200, 200), (450, 230)])
def test_training_tiles_keep_labels_on_their_pixels(shape):
    labels = np.zeros(shape, np.uint8)
    labels[shape[0] // 3 : shape[0] // 3 + 20, shape[1] // 2 : shape[1] // 2 + 40] = 2
    inputs, cut = Crops([Example("", 200 - 75 * labels, 255, labels)], 0).batch(40, 200)
    mixed = [(tile[1], part) for tile, part in zip(inputs, cut, strict=True) if 0.02 < (part > 0).mean() < 0.9]
    assert np.isfinite(inputs).all()
    assert set(np.unique(cut)) <= {0, 2}
    assert len(mixed) > 5 or shape == (1, 1)
    # The darkest pixels are the defect, except where the added shading is strong.
    overlaps = [metrics.iou(tile <= np.quantile(tile, (part > 0).mean()), part > 0) for tile, part in mixed]
    assert np.median(overlaps or [1]) > 0.97  # a shift of one row gives 0.9


def test_sun_finds_rust_in_large_photographs_and_through_a_colour_run(tmp_path):
    plates = save(tmp_path / "plates", map(painted_plate, range(4)))
    features = "contrast,symmetry,roughness,colour"
    assert train(plates, "sun", tmp_path / "model", "--features", features, "--held-out", "0") == 0
    config = load_config(overrides={"detector.model": tmp_path / "model"})
    picture, truth = painted_plate(11, (1200, 1500))
    result = segment(picture, config)
    assert metrics.auc(result.saliency, truth > 0) > 0.98
    assert metrics.iou(result.mask, truth > 0) > 0.8
    area_px = sum(event["area_px"] for event in inspect(picture, config) if event["type"] == "defect")
    assert area_px == pytest.approx(np.count_nonzero(truth), rel=0.3)


def test_the_split_holds_out_some_of_each_kind_but_never_all(folder):
    dataset = open_dataset(folder)
    fitted, held = split(dataset, 0.25, 0)
    assert sorted(entry.main_label for entry in held.entries) == [0, 1, 2]
    assert sorted(fitted.entries + held.entries, key=dataset.entries.index) == list(dataset.entries)
    assert len(split(dataset.part(dataset.entries[:3]), 0.5, 0)[1]) == 0


def maps(clean, defects):
    return [(np.uint8([[level]]), np.array([[bad]])) for bad in (False, True) for level in (clean, defects)[bad]]


def test_the_threshold_lies_midway_between_clean_images_and_defects():
    assert choose_threshold(maps([0, 100], [200, 220]), 48) == 151
    assert choose_threshold(maps([0] * 98 + [100, 250], [200] * 10), 48) == 151  # one mislabelled image
    assert choose_threshold(maps([], [200]), 48) == 48


@pytest.mark.parametrize(("contrast", "count", "usable"), [(-0.5, 50, True), (-0.01, 50, False), (-0.5, 20, False)])
def test_the_screen_stays_on_only_if_it_passes_enough_known_defects(contrast, count, usable):
    planted = [Planted("inclusion", (200 * i + 50, 200 * i + 120), (90, 104), contrast) for i in range(count)]
    picture, labels = sheet(0, *planted, rows=200 * count)
    check = check_screen([(Example("", picture, 255, labels), labels > 0)], Config())
    assert (check.defects, check.skipped) == (count, count if contrast == -0.01 else 0)
    assert check.factor == (0.85 if usable else 0)


def test_a_generated_data_set_has_clean_and_classed_images(tmp_path):
    dataset = open_dataset(write_dataset(tmp_path, Coil(width=600, bits=12), images=4))
    assert dataset.class_names == KINDS
    assert [(example.white, example.labels.any()) for example in dataset] == [(4095, True)] * 3 + [(4095, False)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--features", "colour"], "are grey"),
        (["--steps", "5"], "--steps is for net"),
        (["--seed", "-1"], "out of range"),
    ],
)
def test_a_refusal_spares_the_older_model(folder, tmp_path, capsys, options, message):
    (tmp_path / "model").write_text("older")
    assert train(folder, "sun", tmp_path / "model", *options) == 1
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]


def test_masks_with_no_defect_are_refused(tmp_path, capsys):
    assert train(save(tmp_path / "clean", [sheet(0)]), "net", tmp_path / "model") == 1
    assert "every mask" in capsys.readouterr().err
