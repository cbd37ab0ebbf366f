import numpy as np
import pytest

from stripscan.stages.track import faults, kernels, profile, spreading, tracing
from tests.reference import screen as reference


@pytest.mark.parametrize(("dtype", "width"), [(np.uint8, 5), (np.uint8, 64), (np.uint16, 203)])
def test_cell_means_and_grain_match_plain_sums(dtype, width):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (20, width), dtype, endpoint=True)
    rows = np.array([2, 6, 10, 14, 19, 19])
    assert np.allclose(kernels.cell_means(pixels, rows, 0.5), reference.cell_means(pixels, rows) / 2, rtol=1e-5)
    values = pixels[rows].astype(float)
    steps = np.abs(values[:, 2:] - values[:, :-2]).sum(axis=1) / (values[:, :-2].sum(axis=1) + 1)
    assert np.allclose(kernels.grain(pixels, rows, 0, width), steps, rtol=1e-5)


def test_lines_are_removed_and_slopes_kept_to_the_ends():
    slope = np.linspace(0, 0.6, 30, dtype=np.float32)
    assert np.allclose(profile.without_lines(slope), slope, atol=1e-5)
    lined = np.zeros(30, np.float32)
    lined[[0, 14, 15, 16, 28]] = 0.3
    assert np.abs(profile.without_lines(lined)).max() <= 0.0051


def test_rows_are_interpolated_as_numpy_does():
    random, rows = np.random.default_rng(1), np.array([2, 6, 10, 30, 34])
    left, right = 30 * random.random((2, 3, 5), np.float32)
    left[1, :2], light = 0, random.random(5, np.float32)
    values, columns = spreading.interpolate_rows(rows, left, right, (3, 5), light, 255, (40, 500))

    def spread(series):
        return np.interp(np.arange(40), rows, series)

    assert np.allclose(values, [spread(left[0]), 500 - spread(right[0]), 255 * spread(light)], atol=1e-3)
    assert np.array_equal(columns[0], np.ceil(spread(left[1] + 3 * (left[1] >= 0.5))))
    assert np.array_equal(columns[1], 500 - np.ceil(spread(right[1] + 5 * (right[1] >= 0.5))))


def test_rows_with_a_fault_are_not_inspected_and_take_the_next_profile():
    last = np.full(37, 9, np.int32)
    profile_of = spreading.profiles_of_rows(
        np.array([0, 2, 0, 0, 2], np.uint8), np.array([4, 5, 6], np.int32), -3, last
    )
    assert last.tolist() == np.repeat([9, 0, 9, 9, 0], 8)[3:].tolist()
    assert profile_of.tolist() == np.repeat([4, 5, 5, 6, 6], 8)[3:].tolist()


def test_ratios_and_their_noise_match_numpy():
    logs, known = np.random.default_rng(3).normal(0, 0.02, (33, 50)).astype(np.float32), np.arange(50, dtype=np.float32)
    ratios, noise = kernels.ratios_to_profile(logs, known / 100, 4, 45)
    assert np.allclose(ratios, (logs - known / 100)[:, 4:45])
    assert noise == pytest.approx(np.sort(np.abs(logs[2::4] - logs[:-2:4])[:, 4:45], axis=None)[164] / 0.954, rel=1e-4)


@pytest.mark.parametrize("usual", [0.0, 0.4])
@pytest.mark.parametrize("side", [(-1.0, 0.0, 0.0), (0.05, 0.06, 0.0), (0.9, 0.9, 1.0)])
def test_faults_of_level_match_sorted_rows(usual, side):
    random = np.random.default_rng(4)
    cells = random.choice([0.01, 0.05, 0.1, 0.4, 0.9, 1.0], (400, 1)) * random.uniform(0.99, 1, (400, 110))
    cells[random.random(cells.shape) < 0.02] = 0.03
    cells[::2, 0] = side[0]
    found = faults._by_level(cells.astype(np.float32), 5, 105, (side, (-1.0, 0.0, 0.0)), usual, 0.11)
    assert found.tolist() == [reference.fault_of_level(row[5:105], row[0], side, usual, 0.11) for row in cells]
    assert len(set(found)) >= 3


def test_a_profile_is_extended_along_its_slope_for_three_cells():
    whole = profile.extend(np.linspace(1, 1.09, 10, dtype=np.float32), 5, 17)
    assert np.allclose(whole, np.clip(1 + 0.01 * (np.arange(17) - 5), 0.97, 2))


def test_cells_in_a_notch_are_filled_from_the_known_profile():
    known, gains = np.linspace(0, 0.3, 20, dtype=np.float32), np.array([0.1, 0.2, 0.3], np.float32)
    logs, left = known + gains[:, None] + np.float32(0.02), np.array([0, 0, 70, 70, 0, 0], np.float32)
    logs[1, :5] = -3
    assert np.allclose(profile.unlit_levels(logs, gains, known, left, 0 * left, 320), known + 0.02, atol=1e-6)
    assert np.allclose(profile.unlit_levels(logs, gains, known, 0 * left, 0 * left, 320), logs - gains[:, None])


def test_the_profile_creeps_towards_a_band_but_not_into_a_defect():
    seen = np.full(100, 0.005, np.float32)
    seen[40:55], seen[70:] = -0.3, 0.02
    moved = profile.adapt(np.zeros(100, np.float32), seen)
    assert np.allclose(moved[[20, 47, 85]], [0.7 * 0.005, 0, 0.01])


@pytest.mark.parametrize("right", [False, True])
def test_the_background_and_the_rim_are_measured_beside_an_intact_edge(right):
    row = np.repeat(np.array([10, 20, 70, 120], np.uint8), [16, 24, 6, 300])
    pixels, lines = np.tile(row[::-1] if right else row, (8, 1)), np.full((3, 8), 40, np.float32)
    assert tracing.surroundings(pixels, np.arange(8), lines, 200, right) == pytest.approx((0.1, 0.05, 6))
    lines[2] += 30
    assert tracing.surroundings(pixels, np.arange(8), lines, 200, right)[2] == -1


def test_columns_are_interpolated_as_numpy_does():
    random = np.random.default_rng(1)
    cells = 1 + random.random(6, np.float32)
    columns = spreading.interpolate_columns(cells, 93)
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
    traced = tracing.trace_edge(pixels, np.arange(4), levels, backdrop / 255, 255.0, backdrop > 120, right, start)
    assert traced.tolist() == depths.tolist()


def test_the_edge_line_follows_wander_and_bridges_a_notch():
    wander = (60 + 30 * np.sin(np.arange(400) / 60)).astype(np.float32)
    notched = wander.copy()
    notched[200:230] += 40
    line, _, steel = tracing.follow_edge(notched, 4 * np.arange(400), 0, 400, True, np.zeros(5))
    assert np.abs(line - wander)[:200].max() < 3
    assert (steel - line)[202:228].min() > 30
    assert np.abs(line - wander)[240:].max() < 3
