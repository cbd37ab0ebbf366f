"""Silent on clean strip, and one record for each defect."""

from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
import pytest

from stripscan.tools.generate import Coil, Planted, match
from tests.benchmarks import real_strip, trust
from tests.stages.inspection import inspect

COIL = Coil(width=1200, rows=2000, seed=8)


def test_a_short_campaign():
    total, problems = Counter(), []
    for seed in range(500, 505):
        total.update(trust.run_coil(seed, rows=7000, report=problems.append))
    assert total["clean_false"] == total["marked_false"] == total["gaps"] == 0, problems
    assert total["hard_once"] == total["hard"], problems
    assert total["once"] >= 0.98 * total["planted"], problems


@pytest.mark.parametrize(
    "defect",
    [
        Planted("scratch", (0, 2000), (300, 900), -0.2),
        Planted("scratch", (0, 2000), (500, 560), 0.15),
        Planted("scratch", (0, 2000), (600, 601), 0.45),
        Planted("scratch", (0, 700), (200, 900), -0.2),
        Planted("scratch", (700, 1500), (160, 1000), 0.2),
        Planted("stain", (500, 1500), (200, 1000), -0.25),
        Planted("stain", (-200, 400), (400, 800), -0.25),
        Planted("pit", (999, 1002), (599, 602), -0.6),
    ],
    ids=lambda defect: f"{defect.kind}{defect.rows}{defect.cols}",
)
def test_nothing_adaptive_hides_a_defect_or_leaves_its_ghost(defect):
    [(rows, cols)] = inspect(replace(COIL, defects=(defect,))).boxes
    # A stain fades out over the outer fifth of its box on each side.
    slack = (defect.rows[1] - defect.rows[0]) / 5 if defect.kind == "stain" else 10
    assert (*rows, *cols) == pytest.approx((max(defect.rows[0], 0), defect.rows[1], *defect.cols), abs=slack)


def test_a_lane_that_darkens_slowly_is_not_learnt():
    picture = replace(COIL, rows=5000).render(0, 5000).astype(float)
    picture[:, 400:800] *= np.linspace(1, 0.75, 5000)[:, None]
    [(rows, cols)] = inspect(picture.astype(np.uint8)).boxes
    assert (rows[1], *cols) == pytest.approx((5000, 400, 800), abs=20)


@pytest.mark.parametrize("background", [0.05, 0.95])
def test_defects_at_the_edge_are_found(background):
    coil = replace(COIL, background=background, vignetting=0.1)
    left, right = (edge.astype(int).tolist() for edge in coil.edges(np.array([305, 810, 1400])))
    defects = (
        Planted("pit", (300, 310), (left[0] + 4, left[0] + 14), -0.4),
        Planted("notch", (795, 825), (right[1] - 14, right[1] + 14)),
        Planted("notch", (1150, 1650), (left[2] - 60, left[2] + 60)),
    )
    score = match(defects, inspect(replace(coil, defects=defects)).boxes)
    assert (len(score.once), score.false) == (3, [])


def test_the_last_rows_and_columns_are_inspected():
    corner = Planted("scratch", (402, 407), (1001, 1007), -0.5)
    assert inspect(Coil(width=1007, rows=407, margins=(0, 0), defects=(corner,))).boxes == [(corner.rows, corner.cols)]


def test_eight_and_twelve_bits_give_the_same_defects():
    picture = COIL.with_defects(9).render(0, COIL.rows)
    assert inspect(picture * np.uint16(16), white=255 * 16).boxes == inspect(picture).boxes != []


@pytest.mark.parametrize("height", [3, 37])
def test_short_bands_find_the_same_defects(height):
    coil = Coil(width=700, rows=700, seed=3).with_defects(3, ("pit", "inclusion", "hole"))
    score = match(coil.defects, inspect(coil, height=height).boxes)
    assert (len(score.once), score.false) == (3, [])


def test_any_picture_is_accounted_for():
    random = np.random.default_rng(0)
    for _ in range(60):
        width, rows = int(random.choice([1, 2, 15, 33, 199, 320, 401, 900])), int(random.integers(1, 700))
        blocks = random.choice(np.uint8([0, 12, 60, 130, 230, 255]), random.integers(1, 9, 2))
        result = inspect(cv2.resize(blocks, (width, rows), interpolation=int(random.integers(2))))
        assert all(0 <= first < last <= rows for first, last, _ in result.gaps)
        assert all(0 <= r0 < r1 <= rows and 0 <= c0 < c1 <= width for (r0, r1), (c0, c1) in result.boxes)
        assert all(np.isfinite([defect.score, defect.contrast_px]).all() for defect in result.defects)
        for band in result.findings:
            assert band.tiles > 0 or sum(gap.rows for gap in band.gaps) == band.rows or result.defects


def test_stacked_neu_tiles_alarm_and_are_no_gaps(data):
    paths = sorted((data / "sd-saliency" / "val" / "images").iterdir())[::3]
    order = np.random.default_rng(0).permutation(len(paths))
    result = inspect(np.vstack([cv2.imread(str(paths[index]), cv2.IMREAD_GRAYSCALE) for index in order]))
    assert not result.gaps
    assert np.mean([any(piece.confirmed for piece in band.pieces) for band in result.findings]) >= 0.85


def test_gc10(data):
    total = real_strip.score(real_strip.gc10(data / "gc10"))
    assert total["found"] >= 0.85 * total["boxes"]
    assert total["touched"] <= 0.03 * total["far"]
    assert total["gap_rows"] == 0


def test_defects_are_not_taken_for_the_noise_of_strip_that_has_none():
    picture = np.full((600, 1000), 128, np.uint8)
    picture[:, 300:304], picture[250:270, 600:620], picture[450:454, 400:900] = 100, 160, 100
    assert len(inspect(picture).defects) == 3


@pytest.mark.parametrize("grain", [0, 1, 2])
def test_smooth_strip_beside_a_bright_background_is_not_taken_for_background(grain):
    picture = np.full((600, 1000), 85, np.uint8)
    picture[:, 900:] = 238 + np.random.default_rng(0).integers(0, 1 + grain, (600, 100))
    picture[300:310, 400:410] = 40
    assert inspect(picture).boxes == [((300, 310), (400, 410))]
