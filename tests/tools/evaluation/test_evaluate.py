"""`stripscan evaluate`."""

import json

import cv2
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from stripscan.stages.config import Config
from stripscan.stages.detect.example import Example
from stripscan.stages.detect.model import encode_model
from stripscan.stages.detect.sun.statistics import PAPER_FEATURES
from stripscan.tools.api import load_config, segment
from stripscan.tools.cli import main
from stripscan.tools.dataset import open_dataset
from stripscan.tools.evaluation.scoring import Answer, Tally, with_noise
from stripscan.tools.evaluation.sun import leave_one_out
from stripscan.tools.training.sun import fit_sun
from stripscan.tools.training.train import training_config
from tests.stages.detect.samples import SAMPLES
from tests.tools.training.pictures import save, sheet, sheets


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save(tmp_path_factory.mktemp("data") / "sheets", sheets(3), ["$\\pit$", "inclusion"])


def evaluate(folder, out, *options):
    assert main(["evaluate", str(folder), "--out", str(out), *map(str, options)]) == 0
    return json.loads((out / "scores.json").read_text()), {path.name for path in out.glob("*.png")}


def test_the_default_detector_is_scored_on_the_maps_that_segment_writes(folder, tmp_path, capsys):
    report, plots = evaluate(folder, tmp_path)
    assert plots == {"curves.png", "convergence.png"}
    assert list(report["scores"]) == ["all", "$\\pit$", "inclusion"]
    assert list(report["noise"]) == ["22", "18", "14", "10"]
    assert report["clean"] == {"images": 1, "images_alarmed": 0, "false_marks": 0}
    assert report["convergence"][-1] < report["convergence"][0]
    aucs = [roc_auc_score(truth.ravel() > 0, segment(picture).saliency.ravel()) for picture, truth in sheets(2)]
    assert report["scores"]["all"]["auc"] == pytest.approx(np.mean(aucs))
    assert f"{np.mean(aucs):.3f}" in capsys.readouterr().out
    assert [cv2.imread(str(path)).shape for path in (tmp_path / "worst").iterdir()] == [(260, 900, 3)] * 2


@pytest.mark.parametrize("options", [["--detector", "sun"], ["--model", SAMPLES["sun"], "--no-noise"]])
def test_sun_reports_its_three_variants(folder, tmp_path, options):
    report, plots = evaluate(folder, tmp_path, *options)
    assert {"sun-roc.png", "sun-densities.png"} <= plots
    assert list(report["leave_one_out"]) == ["contrast", "symmetry", "contrast + symmetry"]
    assert all(variant["auc"] > 0.9 for variant in report["leave_one_out"].values())
    assert list(report.get("variants", [])) == (list(report["leave_one_out"]) if "--model" in options else [])


def test_leaving_one_out_is_training_on_the_others(tmp_path):
    dataset = open_dataset(save(tmp_path / "data", [pair for pair in sheets(5) if pair[1].any()]))
    config = training_config(Config(), "sun")
    left_out = leave_one_out(dataset, PAPER_FEATURES, config)[0]["contrast + symmetry"].images[0]
    (tmp_path / "model").write_bytes(encode_model(fit_sun(dataset.part(dataset.entries[1:]), config, PAPER_FEATURES)))
    example = dataset.read(dataset.entries[0])
    saliency = segment(example.pixels, load_config(overrides={"detector.model": tmp_path / "model"})).saliency
    stretched = (saliency - saliency.min()) / np.ptp(saliency)
    assert left_out.mae == pytest.approx(np.abs(stretched - (example.labels > 0)).mean(), rel=1e-4)


def test_clean_images_alone_give_only_false_alarms(tmp_path):
    report, plots = evaluate(save(tmp_path / "clean", [sheet(0)]), tmp_path / "out", "--model", SAMPLES["sun"])
    assert (report["scores"], report["clean"]["images"], plots) == ({}, 1, set())


def test_the_verdict_is_counted_by_defect_by_image_and_by_class():
    def picture(*cols):
        labels = np.zeros((20, 100), np.uint8)
        labels[10, list(cols)] = 1
        return labels

    tally = Tally(["pit"])
    for name, truth, verdict, called in [
        ("half", picture(10, 30), picture(10, 13, 60), "pit"),
        ("misnamed", picture(10), picture(10), "unknown"),
        ("missed", picture(10), picture(), None),
        ("alarmed", picture(), picture(10, 30), "pit"),
        ("quiet", picture(), picture(), None),
    ]:
        tally.add(Example(name, truth, 255, truth), Answer(255 * verdict, verdict > 0, called))
    summary = tally.summaries()["pit"]
    assert (summary.images_found, summary.defects_found, summary.defects, summary.false_marks) == (2, 2, 4, 1)
    assert summary.class_accuracy == pytest.approx(1 / 3)
    assert tally.clean() == {"images": 2, "images_alarmed": 1, "false_marks": 2}
    assert [name for _, name, _ in tally.worst] == ["missed", "alarmed", "half", "misnamed"]


def test_noise_has_the_stated_ratio_to_the_mean_square():
    pixels = np.full((200, 200), 1500, np.uint16)
    noisy = with_noise(Example("", pixels, 4095, pixels), 14, np.random.default_rng(0)).pixels
    assert 10 * np.log10(1500**2 / np.mean((noisy - 1500.0) ** 2)) == pytest.approx(14, abs=0.1)
