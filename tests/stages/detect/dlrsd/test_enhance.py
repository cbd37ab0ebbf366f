"""The steps from the decomposition to a mask, against plain versions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage.filters import threshold_otsu

from stripscan.stages.detect.dlrsd.enhance import _own_heights, enhance, split
from stripscan.stages.segment.threshold import otsu_mask
from tests.reference import dlrsd as reference


@pytest.mark.parametrize("one_polarity", [True, False])
def test_split(one_polarity):
    d, s = np.random.default_rng(0).normal(size=(2, 100, 25)).astype(np.float32) * np.float32([4] + 24 * [0.3])
    shading, foreground = split(d, s, 3, np.float32([-0.1, 0.4]), one_polarity)
    assert_allclose(shading, np.clip(s[:, 0] / 3, -0.1, 0.4), atol=1e-6)
    grey = d[:, 0] - 3 * shading
    largest = np.maximum(grey if one_polarity else np.abs(grey), (d - s)[:, 1:].max(axis=1))
    assert_allclose(foreground, np.clip(largest / (largest.max() if one_polarity else 3), 0, 1), atol=1e-6)


def test_own_heights():
    contrast, shading = np.random.default_rng(0).normal(size=(2, 200, 200)).astype(np.float32)
    assert_allclose(_own_heights(contrast, shading), reference.own_heights(contrast, shading), atol=1e-6)


def test_eq_26_is_zero_where_it_would_be_singular():
    zeros = np.zeros(100, np.float32)
    assert_array_equal(enhance(zeros, zeros, np.zeros((100, 4), np.float32), 10, 2), zeros)


@pytest.mark.parametrize("seed", range(5))
def test_otsu_matches_scikit_image(seed):
    saliency = (255 * np.random.default_rng(seed).beta(0.5, 1 + seed, (90, 130))).astype(np.uint8)[:, ::2]
    assert_array_equal(otsu_mask(saliency), saliency > threshold_otsu(saliency))


@pytest.mark.parametrize("value", [0, 90, 255])
def test_a_flat_map_has_an_empty_mask(value):
    assert not otsu_mask(np.full((200, 200), value, np.uint8)).any()
