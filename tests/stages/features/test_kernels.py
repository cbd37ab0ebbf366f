"""Each feature kernel against the plain oracle."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stripscan.stages.features import contrast, imaging
from stripscan.stages.features.filters import mean_features
from stripscan.stages.features.superpixels import LINKS, superpixels, touching
from tests.benchmarks.yardstick import steel_tiles
from tests.reference import dlrsd as reference

TILES = steel_tiles(3).astype(np.float32) / 255
HALVES = [imaging.halve(contrast.lone_contrast(tile).smooth) for tile in TILES]


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(("size", "across", "along"), [(200, 0.5, 0.5), (200, 15, 1.7), (200, 0.7, 15), (50, 4, 4)])
def test_blur(size, across, along):
    image = noise(size, size)
    assert_allclose(imaging.blur(image, across, along), reference.blur(image, across, along), atol=1e-5)


def test_resampling():
    image = noise(50, 50)
    assert_allclose(imaging.halve(image), reference.halve(image), atol=1e-6)
    assert_allclose(imaging.enlarge(image, 4), reference.enlarge(image, 4), atol=1e-5)


def test_peak():
    image = noise(200, 200)
    assert contrast.peak(image) == pytest.approx(reference.peak(image), rel=1e-4)
    assert contrast.peak(-np.abs(image)) == 0


@pytest.mark.parametrize("tile", TILES)
def test_lone_contrast(tile):
    tilted = tile * np.linspace(0.8, 1.2, 200, dtype=np.float32)[:, None]
    for actual, expected in zip(contrast.lone_contrast(tilted), reference.lone_contrast(tilted), strict=True):
        assert_allclose(actual, expected, atol=0.02)


@pytest.mark.parametrize(("image", "side"), list(zip(HALVES, (10, 14, 20), strict=True)))
def test_superpixels(image, side):
    labels, centres = superpixels(image, side, 3, 0.1)
    expected, _ = reference.superpixels(image, side, 3, 0.1)
    assert (labels == expected).mean() > 0.995  # near-ties fall either way in float32
    pixels = np.dstack([*np.indices(image.shape), image])
    for k in np.unique(labels):
        assert_allclose(centres[k], [*pixels[labels == k].mean(axis=0), (labels == k).sum()], atol=1e-3)


@pytest.mark.parametrize("side", [8, 14, 20])
def test_touching(side):
    labels, _ = superpixels(noise(100, 100), side, 2, 0.25)  # noise scatters them, so that distant ones touch too
    actual = np.zeros((side**2, side**2), bool)
    for k, n in np.argwhere(touching(labels, side)):
        actual[k, k + LINKS[n][0] * side + LINKS[n][1]] = True
    assert_array_equal(actual | actual.T, reference.adjacency(labels, side))


@pytest.mark.parametrize("image", [HALVES[1], noise(100, 100)])
def test_features(image):
    labels, centres = superpixels(image, 14, 2, 0.25)
    features = mean_features(image, labels, centres)
    assert features.shape == (196, 25)
    assert_array_equal(features[:, 0], centres[:, 2])
    assert_allclose(features[:, 1:].T, reference.texture_features(image, labels, 196), atol=1e-5)


@pytest.mark.parametrize("direction", range(8))
@pytest.mark.parametrize(("wavelength_px", "first"), [(4, 1), (8, 13)])
def test_a_grating_excites_the_gabor_filter_of_its_direction_and_scale(direction, wavelength_px, first):
    y, x = np.indices((100, 100))
    angle = direction * np.pi / 8
    image = np.sin(2 * np.pi * (x * np.cos(angle) + y * np.sin(angle)) / wavelength_px).astype(np.float32)
    features = mean_features(image, *superpixels(np.zeros_like(image), 10, 1, 1))[55]
    assert features[first : first + 8].argmax() == direction
    assert features[first + direction] > features[14 - first + direction]
