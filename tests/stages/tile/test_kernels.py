import numpy as np
import pytest
from scipy import ndimage

from stripscan.stages.tile import kernels, noise, thresholds
from stripscan.stages.tile.kernels import ONE, STRONG
from stripscan.stages.tile.messages import WEAK
from stripscan.stages.track.messages import Surface
from stripscan.stages.track.settings import Calibration
from tests.reference import screen as reference


def lit_picture(dtype, height, width):
    random, white = np.random.default_rng(width), np.iinfo(dtype).max
    profile = np.linspace(0.3, 0.5, width, dtype=np.float32)
    gain = np.linspace(white, 1.1 * white, height, dtype=np.float32)
    pixels = (gain[:, None] * profile * random.uniform(0.5, 1.5, (height, width))).astype(dtype)
    first, last = np.full(height, 5, np.int32), np.full(height, width - 8, np.int32)
    last[10:13] = 0
    light = profile[None], np.zeros(height, np.int32), gain, first, last
    return pixels, light, reference.contrast(pixels, profile, gain, first, last)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_binned_contrast_matches_the_oracle(dtype):
    pixels, light, contrast = lit_picture(dtype, 40, 300)
    grid = np.ones((24, 152), np.int16)
    kernels.bin_contrast(pixels, -4, *light, grid)
    expected = np.zeros(grid.shape)
    expected[2:22, :150] = np.nan_to_num(reference.block_means(contrast, 2, 2))
    assert np.allclose(grid / ONE, expected, atol=0.002)


def test_an_odd_last_row_and_column_are_screened():
    pixels, grid = np.full((5, 7), 100, np.uint8), np.ones((4, 8), np.int16)
    pixels[-1, -1] = 50
    rows = np.zeros(5, np.int32)
    kernels.bin_contrast(
        pixels, 0, np.ones((1, 7), np.float32), rows, np.full(5, 100, np.float32), rows, rows + 7, grid
    )
    assert grid[2, 3] / ONE == pytest.approx(-0.5, abs=0.001)
    assert np.count_nonzero(np.abs(grid) > 1) == 1


def test_halving_takes_means():
    grid = np.random.default_rng(0).integers(-ONE, 2 * ONE, (8, 36), np.int16)
    assert np.abs(kernels.halve_rows(grid) - reference.block_means(grid, 2, 1)).max() <= 0.5
    assert np.abs(kernels.halve_cols(grid) - reference.block_means(grid, 1, 2)).max() <= 0.5


@pytest.mark.parametrize(("rows", "cols"), [(4, 4), (8, 8), (32, 4), (4, 32), (32, 32)])
def test_marked_windows_match_the_oracle(rows, cols):
    picture = np.random.default_rng(rows).normal(0, 0.03, (96, 128))
    picture[20:60, 30:70] -= 0.3
    picture[70:90, 90:128] += 0.4
    grid = np.rint(reference.block_means(picture, rows // 2, cols // 2) * ONE).astype(np.int16)
    surround, limits = np.full((6, 8), ONE // 20, np.int16), np.full(2, 0.2, np.float32)
    strength, contrast = np.zeros((2, 24, 32), np.int16)
    assert kernels.mark_windows(grid, rows // 2, cols // 2, surround, limits, strength, contrast) > 0
    expected = reference.strength(picture, rows, cols, 0.05, 0.2, WEAK).reshape(24, 4, 32, 4).max(axis=(1, 3))
    assert np.allclose(strength / STRONG, expected, atol=0.01)
    assert contrast[10, 12] < 0 <= contrast[20, 28]


@pytest.mark.parametrize(("lag", "sigma"), [(0, 100), (4, 141)])
def test_sampled_windows_have_the_noise_of_the_strip_alone(lag, sigma):
    grid = np.random.default_rng(1).normal(0, 200, (128, 256)).astype(np.int16)
    grid[:, :100] = 0
    samples = noise.sample_windows(grid, 2, 2, np.zeros((16, 32), np.int16), lag)
    assert np.sqrt(np.mean(samples**2.0)) == pytest.approx(sigma, rel=0.08)


@pytest.mark.parametrize(("freedom", "heavy"), [(1000, False), (3, True)])
def test_sigma_and_tail_match_quantiles(freedom, heavy):
    samples = np.abs(80 * np.random.default_rng(3).standard_t(freedom, 1000)).astype(np.int32)
    samples[:40] = 3000  # a defect
    sigma, tail = noise.sigma_and_tail(samples, 0.18, 6.5)
    ordered = np.sort(samples) / ONE
    harmless = ordered[ordered < WEAK * max(0.18, 6.5 * sigma)]
    assert sigma == pytest.approx(ordered[700] / 1.036)
    assert tail == pytest.approx(harmless[int(0.97 * len(harmless))] / 2.17 / sigma, rel=0.01)
    assert (tail > 1.1) == heavy


def test_only_a_broad_rough_lane_gets_a_factor():
    roughness = np.array([0, 100, 100, 900, 100, 100, 100, 100, 200, 200, 200, 0], np.float32)
    assert noise.lane_factors(roughness).tolist() == [1] * 8 + [2, 2, 2, 1]


def test_thresholds_match_the_oracle():
    random, rows = np.random.default_rng(5), np.ones(9, np.float32)
    levels = np.repeat(random.uniform(0.39, 0.41, 20), 64).astype(np.float32)
    levels[:64] = 0.02  # so dim that its steps of grey are the limit
    surface = Surface(levels[None], None, 200 * rows, None, None, 70 * rows, 1100 * rows, (0, 9))
    measured = thresholds.Noise(random.uniform(0.002, 0.06, 7), 1.2, random.uniform(1, 2, 20).astype(np.float32))
    lanes = np.arange(20)
    expected = reference.uncalibrated_limits(measured, thresholds.WINDOWS, levels[::64], (lanes >= 3) & (lanes < 17))
    expected = np.maximum(expected * np.where(lanes >= 15, 2, 1), 3 / (200 * levels[::64]))
    assert np.allclose(thresholds.thresholds(measured, surface, 255, Calibration()), expected, rtol=1e-3)


def test_the_extent_leaves_out_rows_with_nothing_to_inspect():
    first, last = np.array([[7, 0, 5, 9], [80, 0, 70, 9]], np.int32)
    assert kernels.extent(first, last) == (5, 80)
    assert not range(*kernels.extent(first, first))


def test_lane_roughness_is_the_mean_step_on_strip():
    grid = np.random.default_rng(2).integers(1, 300, (20, 40), np.int16)
    grid[:, :20] = 0
    steps = np.abs(grid[2:] - grid[:-2])
    assert np.allclose(noise.lane_roughness(grid, 16), [0, steps[:, 20:32].mean(), steps[:, 32:].mean()])


def test_cut_evidence_matches_a_dilation():
    strength, contrast = np.random.default_rng(6).integers(-2000, 2000, (2, 45, 170), np.int16)
    strength = strength.clip(0)
    scores, outline = kernels.cut_evidence(strength, contrast, np.array([1, 3]), 0.3)
    strength, contrast = (
        np.pad(np.hstack([a[:, 50:100], a[:, 150:]]), ((0, 5), (0, 30))) for a in (strength, contrast)
    )
    size = ndimage.maximum_filter(np.abs(contrast), 3) * (strength > 0) / ONE
    assert np.allclose(scores, strength / STRONG)
    assert np.allclose(outline, np.copysign(np.clip(0.3, size / 2, 0.8 * size), contrast))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_cut_tile_matches_the_oracle_and_can_be_restored(dtype):
    pixels, light, expected = lit_picture(dtype, 150, 330)
    white = np.iinfo(dtype).max
    (grey, inspected), contrast = np.zeros((2, 200, 400), np.uint8), np.zeros((200, 400), np.float32)
    kernels.cut_tile(pixels, 200, 200, white, *light, grey, contrast, inspected)
    on_strip = np.isfinite(expected[:, 200:])
    assert np.allclose(contrast[:150, 200:330], np.nan_to_num(expected[:, 200:]), atol=1e-5)
    assert np.array_equal(inspected[:150, 200:330], on_strip)
    assert inspected.sum() == on_strip.sum()
    assert np.abs(grey[:150, 200:330] - pixels[:, 200:] * (255 / white)).max() <= 0.51
    level, restored = np.zeros((2, 200, 200), np.float32)
    kernels.restore_tile(*light[:2], light[2] / white, 200, contrast, 200, level, restored)
    assert np.allclose(restored[:150, :130], np.where(on_strip, pixels[:, 200:] / white, level[:150, :130]), atol=1e-5)
