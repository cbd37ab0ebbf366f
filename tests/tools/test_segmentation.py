import cv2
import numpy as np
import pytest

from stripscan.pipeline.errors import UserError
from stripscan.stages.config import Config
from stripscan.stages.detect.interface import Tiles
from stripscan.stages.detect.registry import load_detector
from stripscan.tools.generate import Coil, Planted
from stripscan.tools.segmentation import segment_image
from tests.stages.inspection import Darkness, inspect

TILE = Coil(width=200, rows=200, margins=(0, 0), vignetting=0.1, defects=(Planted("patch", (60, 130), (80, 130)),))


def iou(one, other):
    return (one & other).sum() / (one | other).sum()


def test_a_tile_gets_the_detectors_own_map_and_a_good_mask():
    picture = TILE.render(0, 200)
    result = segment_image(picture, Config())
    own = load_detector(Config().detector)(Tiles(picture[None].astype(np.float32) / 255))
    assert np.array_equal(result.saliency, own.saliency[0])
    assert iou(result.mask, TILE.mask(0, 200) > 0) > 0.85
    assert result.classes is None


def test_depth_and_colour_do_not_change_the_mask():
    picture = TILE.render(0, 200)
    expected = segment_image(picture, Config()).mask
    for form in np.dstack([picture] * 3), picture * np.uint16(257), np.rint(picture * (4095 / 255)).astype(np.uint16):
        assert iou(segment_image(form, Config()).mask, expected) > 0.99


@pytest.mark.parametrize("shape", [(1, 1), (3, 700), (200, 200), (450, 7), (201, 333)])
def test_flat_and_noisy_pictures_of_any_size_are_clean(shape):
    noise = np.random.default_rng(shape).normal(120, 10, shape).astype(np.uint8)
    for picture in (noise, *(np.full(shape, value, np.uint8) for value in (0, 120, 255))):
        result = segment_image(picture, Config())
        assert result.saliency.shape == result.mask.shape == shape
        assert not result.mask.any()


def test_a_black_picture_is_a_gap_and_not_clean():
    [gap] = segment_image(np.zeros((200, 200), np.uint8), Config()).gaps
    assert (gap.rows, gap.cause) == (200, "lighting")


def test_the_mask_of_a_strip_holds_the_defects_of_a_run():
    coil = Coil(width=1111, rows=1333, seed=4).with_defects(6)
    mask = segment_image(coil.render(0, coil.rows), Config()).mask
    assert mask.sum() == sum(defect.area_px for defect in inspect(coil).defects)
    assert iou(mask, coil.mask(0, coil.rows) > 0) > 0.85


def test_classes_cover_the_mask():
    result = segment_image(TILE.render(0, 200), Config(), Darkness(gain=600))
    assert np.array_equal(result.classes > 0, result.mask)
    assert set(np.unique(result.classes)) == {0, 1, 2}


@pytest.mark.parametrize("shape", [(0, 5), (9,), (4, 4, 2), (1, 40000)])
def test_other_arrays_are_refused(shape):
    with pytest.raises(UserError):
        segment_image(np.zeros(shape, np.uint8), Config())


def test_nearly_every_neu_tile_has_a_well_shaped_verdict(data):
    folder, scores = data / "sd-saliency" / "val", []
    for path in sorted((folder / "images").iterdir())[::2]:
        truth = cv2.imread(str(next((folder / "masks").glob(f"{path.stem}.*"))), cv2.IMREAD_GRAYSCALE) > 0
        scores.append(iou(segment_image(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), Config()).mask, truth))
    assert np.mean(np.array(scores) > 0) >= 0.9
    assert np.mean(scores) >= 0.55
