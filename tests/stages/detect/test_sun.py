"""SUN's features and Eq. 2."""

import cv2
import numpy as np
import pytest

from stripscan.stages.detect.sun import corrosion, statistics, symmetry
from stripscan.stages.detect.sun.contrast import contrast, orientation_conspicuity, promote_peaks
from stripscan.stages.detect.sun.features import measure_photograph
from stripscan.stages.detect.sun.statistics import BINS, FEATURES, Densities, Floor, Saliency, Statistics
from tests.reference import sun as reference


@pytest.mark.parametrize("shape", [(9, 21), (1, 1), (13, 3)])
def test_symmetry_matches_its_definition(shape):
    picture = np.random.default_rng(0).random(shape, np.float32)
    expected = reference.isotropic_symmetry(picture, symmetry.RADIUS, symmetry.SIGMA, symmetry.GRADIENT_GAIN)
    np.testing.assert_allclose(symmetry.isotropic_symmetry(picture), expected, rtol=1e-3, atol=1e-4)


def test_symmetry_peaks_inside_a_disc_and_ignores_a_straight_edge():
    disc = cv2.circle(np.zeros((21, 21), np.float32), (10, 10), 2, 1.0, -1)
    edge = np.zeros((21, 21), np.float32)
    edge[:, 10:] = 1
    assert np.unravel_index(symmetry.isotropic_symmetry(disc).argmax(), disc.shape) == (10, 10)
    assert symmetry.isotropic_symmetry(edge).max() < 1e-3


def test_roughness_matches_its_definition():
    greys = np.random.default_rng(0).integers(10, 16, (40, 40))
    energy = reference.cooccurrence_energy(greys[4:21, 12:29])
    rough = corrosion.roughness(((greys + 0.5) / corrosion.GREYS).astype(np.float32))
    assert rough[1, 2] == pytest.approx(np.log(energy) / np.log(1 / 512), rel=1e-4)
    assert corrosion.roughness(np.ones((20, 20), np.float32)).max() == 0


def test_parzen_matches_a_sum_of_gaussians():
    samples = np.random.default_rng(0).integers(0, BINS, 50)
    density = statistics.parzen("contrast", np.bincount(samples, minlength=BINS))
    np.testing.assert_allclose(density, reference.parzen(samples, 0.02 * BINS, BINS), atol=1e-5)


def test_a_lone_peak_is_promoted_and_many_equal_ones_are_not():
    lone, many = np.zeros((2, 30, 30), np.float32)
    lone[::2, ::2], many[::2, ::2] = 0.1, 0.9
    lone[10, 10] = many[10, 10] = 1
    assert promote_peaks(lone).max() == pytest.approx(0.81, rel=1e-3)
    assert promote_peaks(many).max() == pytest.approx(0.01, rel=1e-3)


def test_contrast_sees_a_colour_of_equal_brightness():
    rgb = np.full((100, 100, 3), (0.3, 0.5, 0.4), np.float32)
    rgb[60:70, 20:30] = (0.6, 0.3, 0.3)
    flat = np.zeros((100, 100), np.float32)
    assert contrast(flat, None).max() == 0
    seen = contrast(flat, rgb)
    assert seen[62:68, 22:28].min() > 5 * seen[:40].max()


def test_an_odd_orientation_is_conspicuous():
    stripes = np.tile(0.1 * np.sin(np.arange(60, dtype=np.float32) * 1.4), (60, 1))
    stripes[25:34, 25:34] = stripes[25:34, 25:34].T.copy()
    seen = orientation_conspicuity(stripes)
    assert seen[27:32, 27:32].min() > 5 * seen[:15, 10:50].max()


def test_saliency_is_the_product_of_the_likelihood_ratios():
    rising = np.linspace(1, 3, BINS) / (2 * BINS)
    densities = Densities([1 / BINS] * BINS, rising.tolist(), Floor())
    saliency = Saliency(Statistics({"contrast": densities, "symmetry": densities}, 0.1))
    ratio = np.exp(saliency.log_saliency({"contrast": np.uint8([0, 255, 255]), "symmetry": np.uint8([0, 0, 255])}))
    np.testing.assert_allclose(ratio, [0.25, 0.75, 2.25], rtol=0.01)


def test_a_mark_stronger_than_any_in_training_is_no_less_salient():
    everywhere, on_defects = np.zeros((2, BINS))
    everywhere[:50], everywhere[50:100], on_defects[50:100] = 0.018, 0.002, 0.02
    saliency = Saliency(Statistics({"contrast": Densities(everywhere.tolist(), on_defects.tolist(), Floor())}, 0.1))
    clean, seen, unseen = saliency.log_saliency({"contrast": np.uint8([10, 70, 250])})
    assert clean < 0 < seen == unseen


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1), (3, 5000), (333, 7), (1501, 2003)])
@pytest.mark.parametrize("top", [1, 256])
def test_a_photograph_of_any_shape_has_finite_features(shape, top):
    features = measure_photograph(np.random.default_rng(0).integers(0, top, (*shape, 3), np.uint8), FEATURES)
    assert len({feature.shape for feature in features.values()}) == 1
    assert all(np.isfinite(feature).all() and max(feature.shape) <= 320 for feature in features.values())
