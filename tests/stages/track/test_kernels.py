import numpy as np
import pytest

from stripscan.stages.track import kernels
from tests.reference import screen as reference


@pytest.mark.parametrize(("dtype", "width"), [(np.uint8, 5), (np.uint8, 64), (np.uint16, 203)])
def test_cell_means_and_grain_match_plain_sums(dtype, width):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (20, width), dtype, endpoint=True)
    rows = np.array([2, 6, 10, 14, 19, 19])
    assert np.allclose(kernels.cell_means(pixels, rows, 0.5), reference.cell_means(pixels, rows) / 2, rtol=1e-5)
    values = pixels[rows].astype(float)
    steps = np.abs(values[:, 2:] - values[:, :-2]).sum(axis=1) / (values[:, :-2].sum(axis=1) + 1)
    assert np.allclose(kernels.grain(pixels, rows, 0, width), steps, rtol=1e-5)


@pytest.mark.parametrize("reach", [1, 3, 6])
def test_running_median_matches_scipy(reach):
    values = np.random.default_rng(reach).integers(0, 6, 40).astype(np.float32)
    assert np.array_equal(kernels.running_median(values, reach), reference.running_median(values, reach))


def test_lines_are_removed_and_slopes_kept_to_the_ends():
    slope = np.linspace(0, 0.6, 30, dtype=np.float32)
    assert np.allclose(kernels.without_lines(slope), slope, atol=1e-5)
    lined = np.zeros(30, np.float32)
    lined[[0, 14, 15, 16, 28]] = 0.3
    assert np.abs(kernels.without_lines(lined)).max() <= 0.0051


def test_interpolation_matches_numpy():
    random = np.random.default_rng(1)
    values, rows = random.random((2, 5), np.float32), np.array([2, 6, 10, 30, 34])
    expected = [np.interp(np.arange(40), rows, series) for series in values]
    assert np.allclose(kernels.interpolate_rows(values, rows, 40), expected, atol=1e-6)
    cells = 1 + random.random(6, np.float32)
    columns = kernels.interpolate_columns(cells, 93)
    assert np.allclose(columns[8:88], np.interp(np.arange(8, 88), 7.5 + 16 * np.arange(6), cells), atol=1e-5)
    assert np.allclose(np.diff(columns[:20], 2), 0, atol=1e-5)


def test_the_gain_follows_light_but_not_a_patch_over_most_of_the_width():
    noise = np.random.default_rng(2).normal(0, 0.005, (100, 80))
    ramp = np.linspace(0, -0.3, 100)[:, None]
    light, patch = (np.sort(noise + ramp * share).astype(np.float32) for share in (1, np.arange(80) < 56))
    assert np.abs(kernels.follow_gain(light, 0.0, 0.005) - ramp[:, 0]).max() < 0.005
    assert np.abs(kernels.follow_gain(patch, 0.0, 0.005)).max() < 0.02


@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize("backdrop", [10, 240])
@pytest.mark.parametrize("start", [0, 45])
def test_the_edge_is_traced_from_either_side_past_specks(right, backdrop, start):
    depths = np.array([20, 31, 44, 0])
    pixels = np.where(np.arange(100) < depths[:, None], backdrop, 120).astype(np.uint8)
    pixels[:3, 7:9] = 120
    pixels = pixels[:, ::-1].copy() if right else pixels
    levels = np.full(4, 120 / 255, np.float32)
    traced = kernels.trace_edge(pixels, np.arange(4), levels, backdrop / 255, 255.0, backdrop > 120, right, start)
    assert traced.tolist() == depths.tolist()


def test_the_edge_line_follows_wander_and_bridges_a_notch():
    wander = (60 + 30 * np.sin(np.arange(400) / 60)).astype(np.float32)
    notched = wander.copy()
    notched[200:230] += 40
    line, _, steel = kernels.follow_edge(notched, 0, 400, True, np.zeros(4))
    assert np.abs(line - wander)[:200].max() < 3
    assert (steel - line)[202:228].min() > 30
    assert np.abs(line - wander)[240:].max() < 3
