from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy import ndimage

from stripscan.stages.config import Config
from stripscan.stages.recipe import Recipe
from stripscan.stages.segment import kernels
from stripscan.stages.segment.pieces import group
from stripscan.tools.generate import Coil, Planted
from tests.reference import screen as reference
from tests.stages.inspection import Darkness, inspect

SMOOTH = Coil(width=800, rows=600, roughness=0.002, column_pattern=0)


def with_box(rows, cols, contrast):
    return replace(SMOOTH, defects=(Planted("scratch", rows, cols, contrast),))


def test_the_kernels_match_scipy():
    random = np.random.default_rng(0)
    contrast, strength = random.normal(0, 1, (16, 24)).astype(np.float32), random.random((4, 6), np.float32)
    cut = random.choice(np.float32([-0.5, 0, 0.25]), (4, 6))
    wide = np.kron(cut, np.ones((4, 4)))
    outline = kernels.draw_outline(contrast, cut)
    assert np.array_equal(outline, ((wide > 0) & (contrast >= wide)) | ((wide < 0) & (contrast <= wide)))
    labels, count = ndimage.label(outline)
    values, each = random.integers(0, 255, (16, 24), np.uint8), np.arange(1, count + 1)
    expected = [ndimage.sum_labels(picture, labels, each) for picture in (outline, contrast, values)]
    expected.append(ndimage.maximum(np.kron(strength, np.ones((4, 4))), labels, each))
    assert np.allclose(kernels.label_sums(labels, count + 1, contrast, values, strength)[1:].T, expected, atol=1e-4)
    assert np.array_equal(kernels.keep_labels(labels, np.arange(count + 1) % 2 == 1), labels % 2)


@pytest.mark.parametrize("join_px", [1, 4, 9])
def test_grouping_matches_the_oracle(join_px):
    mask = (np.random.default_rng(join_px).random((60, 80)) < 0.5 / (join_px + 2) ** 2).view(np.uint8)
    count, labels = group(mask, join_px)
    found = {frozenset(map(tuple, np.argwhere(labels == label))) for label in range(1, count)}
    assert found == reference.groups(mask, join_px)


@pytest.mark.parametrize("contrast", [-0.3, 0.5])
def test_a_defect_on_a_corner_is_measured_whole(contrast):
    [defect] = inspect(with_box((190, 230), (385, 405), contrast)).defects
    assert (defect.rows, defect.cols) == ((190, 230), (385, 405))
    assert defect.area_px == pytest.approx(800, rel=0.03)
    assert defect.contrast_px / defect.area_px == pytest.approx(contrast, abs=0.02)


@pytest.mark.parametrize(("apart", "count"), [(22, 1), (28, 2)])
@pytest.mark.parametrize("row", [60, 180, 186])
def test_marks_join_by_distance_within_a_band_and_across_bands(apart, count, row):
    marks = tuple(Planted("scratch", (start, start + 10), (300, 310), -0.5) for start in (row, row + 10 + apart))
    assert len(inspect(replace(SMOOTH, defects=marks)).defects) == count


def test_dark_bright_and_faint_defects_share_a_tile():
    marks = (
        Planted("hole", (220, 260), (220, 260)),
        Planted("pit", (230, 242), (350, 362), 0.4),
        Planted("inclusion", (320, 380), (300, 316), -0.14),
    )
    assert len(inspect(Coil(width=800, rows=600, defects=marks)).defects) == 3


def test_a_scratch_that_fades_below_the_threshold_stays_one_defect():
    parts = (((100, 300), -0.3), ((300, 900), -0.068), ((900, 1100), -0.3))
    coil = replace(SMOOTH, rows=1200, defects=tuple(Planted("scratch", rows, (400, 404), c) for rows, c in parts))
    assert [defect.rows for defect in inspect(coil).defects] == [(100, 1100)]
    assert not inspect(replace(coil, defects=coil.defects[1:2])).defects


def test_near_the_threshold_the_detector_must_confirm():
    blind = Darkness(threshold=None, gain=0)
    faint, strong = (with_box((280, 320), (296, 312), contrast) for contrast in (-0.085, -0.3))
    assert len(inspect(faint).defects) == 1
    assert not inspect(faint, detector=blind).defects
    assert len(inspect(strong, detector=blind).defects) == 1


def test_a_trained_detector_gives_the_verdict_and_the_classes():
    unscreened = Darkness(screen_factor=0)
    [defect] = inspect(with_box((290, 320), (300, 310), -0.05), detector=unscreened).defects
    assert (defect.rows, defect.cols, defect.class_px) == ((290, 320), (300, 310), {"upper": 100, "lower": 200})
    assert not inspect(with_box((290, 320), (300, 310), 0.5), detector=unscreened).defects


def test_a_small_defect_is_dropped_by_the_recipe():
    coil = with_box((290, 300), (300, 310), -0.5)
    assert [len(inspect(coil, Config(recipe=Recipe(min_area_px=area))).defects) for area in (80, 130)] == [1, 0]


@pytest.mark.parametrize(
    ("cols", "last_row", "step"), [((300, 320), 300, 1), ((100, 700), 300, 1), ((130, 620), 395, 2)]
)
def test_a_piece_has_a_picture_in_its_place(cols, last_row, step):
    [piece] = inspect(with_box((280, last_row), cols, -0.5)).findings[1].pieces
    picture = piece.picture
    grey, _, mask = np.hsplit(cv2.imdecode(np.frombuffer(picture.png, np.uint8), cv2.IMREAD_UNCHANGED), 3)
    assert picture.step == step
    assert grey.size <= 256 * 256
    x, y, _, _ = cv2.boundingRect(mask)
    assert (picture.row0 + y * step, picture.col0 + x * step) == pytest.approx((280, cols[0]), abs=step)
    assert grey[mask == 255].max() < grey[mask == 0].mean()
