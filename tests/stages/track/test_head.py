"""The tracker while a strip comes into view, when it has little history to go by."""

from dataclasses import replace

import numpy as np
import pytest

from stripscan.stages.config import Config
from stripscan.stages.track.settings import TrackSettings
from stripscan.tools.generate import Coil, Planted, match
from tests.stages.inspection import inspect


def empty_view(coil):
    return replace(coil, margins=(1, 0), wander_px=0, defects=()).render(0, coil.rows)


def threaded_in(coil, start=500, slant_rows=0):
    head = start + np.linspace(0, slant_rows, coil.width)
    return np.where(np.arange(coil.rows)[:, None] >= head, coil.render(0, coil.rows), empty_view(coil))


@pytest.mark.parametrize("empty_rows", [0, 400, 440, 560, 590])
@pytest.mark.parametrize(
    ("level", "margins", "background", "setting"),
    [(0.45, (0.05, 0.05), 0.92, "auto"), (0.62, (0.3, 0.4), 0.92, "auto"), (0.45, (0.1, 0), 0.75, "bright")],
    ids=["wide", "pale and slit", "grey background"],
)
def test_strip_is_threaded_in_over_a_bright_background(level, margins, background, setting, empty_rows):
    pit = Planted("pit", (900, 912), (1000, 1012), -0.4)
    coil = Coil(2048, 1400, 1, margins=margins, level=level, background=background, vignetting=0.1, drift=0)
    coil = replace(coil, column_pattern=0.02)
    picture = replace(coil, defects=(pit,)).render(0, 1400)
    picture[:empty_rows] = empty_view(coil)[:empty_rows]
    result = inspect(picture, Config(track=TrackSettings(background=setting)))
    assert result.boxes == [(pit.rows, pit.cols)]
    assert result.gaps == ([(0, pytest.approx(empty_rows + 8, abs=8), "no_strip")] if empty_rows else [])


@pytest.mark.parametrize("background", [0.06, 1.0])
@pytest.mark.parametrize("start", [735, 796, 1059])
@pytest.mark.parametrize(("length", "shape"), [(200, "slant"), (300, "tongue"), (800, "tongue")])
def test_a_head_that_is_not_square_does_not_spoil_the_coil(length, shape, start, background):
    pit = Planted("pit", (2900, 2912), (1000, 1012), -0.45)
    coil = Coil(2048, 3200, 55, level=0.36, background=background, vignetting=0.15, roughness=0.003)
    rows, across = np.arange(coil.rows)[:, None], np.linspace(-1, 1, coil.width)
    head = start + length * (across**2 if shape == "tongue" else (across + 1) / 2)
    result = inspect(np.where(rows > head, replace(coil, defects=(pit,)).render(0, coil.rows), empty_view(coil)))
    past = start + length + 800
    assert [box for box in result.boxes if box[0][1] > past] == [(pit.rows, pit.cols)]
    assert result.gaps[-1][1] < past


@pytest.mark.parametrize(
    "defect", [Planted("stain", (600, 840), (600, 1500), -0.14), Planted("scratch", (560, 760), (100, 170), -0.87)]
)
def test_a_defect_just_behind_the_head_is_not_learnt_as_strip(defect):
    coil = Coil(2048, 1600, 3, level=0.45, wander_px=5)
    score = match([defect], inspect(threaded_in(replace(coil, defects=(defect,)))).boxes)
    assert (score.once, score.false) == ([defect], [])


@pytest.mark.parametrize("start", [560, 620])
@pytest.mark.parametrize(("level", "cause"), [(2, "lighting"), (255, "saturated")])
def test_a_side_hidden_just_behind_the_head_is_not_learnt_as_background(level, cause, start):
    picture = threaded_in(Coil(2048, 2400, 3))
    picture[start:, :800] = level
    assert inspect(picture).gaps[-1] == (pytest.approx(start, abs=40), 2400, cause)


def test_nor_is_a_long_notch():
    notch = Planted("notch", (620, 1520), (20, 220))
    [defect] = inspect(threaded_in(Coil(2048, 2000, 3, level=0.45, wander_px=5, defects=(notch,)))).defects
    assert defect.rows == pytest.approx(notch.rows, abs=4)


@pytest.mark.parametrize(("fade_rows", "lit"), [(150, 480), (300, 410), (300, 560), (600, 830), (1500, 1750)])
def test_a_lamp_that_comes_on_slowly_over_a_bright_background_is_no_defect(fade_rows, lit):
    coil = Coil(1300, 2600, 191, roughness=0.02, level=0.45, background=1.0, vignetting=0.15)
    light = np.interp(np.arange(coil.rows), (lit - fade_rows, lit), (0, 1))
    result = inspect((coil.render(0, coil.rows) * light[:, None] + 0.5).astype(np.uint8))
    assert result.boxes == []
    assert result.gaps[-1][1] <= lit + (24 if fade_rows <= 300 else 200)


@pytest.mark.parametrize("start", [400, 420])
@pytest.mark.parametrize(("background", "level"), [(0.06, 15), (0.06, 2), (1.0, 255)])
def test_steel_seen_only_briefly_behind_a_slanted_head_is_still_steel(background, level, start):
    picture = threaded_in(Coil(2048, 2400, 3, level=0.45, background=background, vignetting=0.15), start, 60)
    picture[start + 120 :, -800:] = level
    assert inspect(picture).gaps[-1][1] == 2400


@pytest.mark.parametrize(("level", "cause"), [(2, "lighting"), (255, "saturated")])
@pytest.mark.parametrize("side", [np.s_[:800], np.s_[-500:]], ids=["left", "right"])
def test_a_side_hidden_between_two_strips_is_no_edge(side, level, cause):
    pit = Planted("pit", (3000, 3012), (400, 412), -0.45)
    coil = Coil(2048, 3400, 3, level=0.45, vignetting=0.15, defects=(pit,))
    picture = coil.render(0, coil.rows)
    picture[800:1500] = empty_view(coil)[800:1500]
    picture[1200:2600, side] = level
    result = inspect(picture)
    assert sum(last - first for first, last, _ in result.gaps) == pytest.approx(2600 - 800, abs=32)
    assert (result.boxes, result.gaps[-1][2]) == ([(pit.rows, pit.cols)], cause)


@pytest.mark.parametrize("start", [1470, 1500, 1540])
def test_nor_is_one_hidden_just_behind_the_second_head(start):
    coil = Coil(2048, 3000, 3, level=0.45, background=0.95, vignetting=0.15)
    picture = threaded_in(coil, 1440)
    picture[:800], picture[start:, -800:] = coil.render(0, 800), 2
    assert inspect(picture).gaps[-1] == (pytest.approx(start, abs=24), 3000, "lighting")


@pytest.mark.parametrize(("background", "exposure"), [(0.03, 1), (0.06, 1), (0.06, 0.6), (0.15, 1), (0.95, 1)])
def test_the_next_strip_may_be_narrower(background, exposure):
    pit = Planted("pit", (2400, 2412), (1000, 1012), -0.45)
    coil = Coil(2048, 2800, 3, level=0.45, background=background, vignetting=0.2, defects=(pit,))
    picture = threaded_in(replace(coil, margins=(0.3, 0.25)), 1500)
    picture[:800], picture[1100:] = coil.render(0, 800), picture[1100:] * exposure
    result = inspect(picture)
    assert result.boxes == [(pit.rows, pit.cols)]
    assert result.gaps[-1][1] == pytest.approx(1500, abs=24)


@pytest.mark.parametrize("start", [30, 60])
def test_a_side_hidden_in_the_first_band_does_not_spoil_the_clean_level(start):
    pit = Planted("pit", (1600, 1612), (200, 212), -0.45)
    picture = Coil(2048, 2000, 3, level=0.45, vignetting=0.15, defects=(pit,)).render(0, 2000)
    picture[start:1000, :800] = 2
    result = inspect(picture)
    assert [box for box in result.boxes if box[0][1] > 1000] == [(pit.rows, pit.cols)]
    assert result.gaps[-1][1] == pytest.approx(1000, abs=24)


@pytest.mark.parametrize(("start", "slant_rows"), [(424, 0), (591, 0), (520, 200)])
def test_min_level_tells_a_dark_grey_background_from_dim_strip(start, slant_rows):
    pit = Planted("pit", (2000, 2012), (1000, 1012), -0.45)
    coil = Coil(2048, 2400, 5, level=0.36, background=0.15, vignetting=0.15, defects=(pit,))
    result = inspect(threaded_in(coil, start, slant_rows), Config(track=TrackSettings(min_level=0.2)))
    assert [box for box in result.boxes if box[0][1] > start + slant_rows + 800] == [(pit.rows, pit.cols)]
    assert result.gaps[0][::2] == (0, "no_strip")
    assert result.findings[-1].edges == pytest.approx(coil.edges(np.array(2300)), abs=3)


def test_steel_beside_a_wide_bright_patch_on_dim_strip_stays_strip():
    pit = Planted("pit", (2500, 2512), (200, 212), -0.6)
    picture = Coil(2048, 2800, 3, level=0.16, margins=(0, 0), vignetting=0.1, drift=0, defects=(pit,)).render(0, 2800)
    picture[1010:1910, 400:1700] *= 2
    result = inspect(picture)
    assert (len(result.boxes), result.boxes[-1], result.gaps) == (2, (pit.rows, pit.cols), [])


def test_a_stain_behind_a_dark_start_is_not_learnt_as_light():
    stain = Planted("stain", (380, 620), (300, 1800), -0.2)
    picture = Coil(2048, 1400, 3, level=0.45, defects=(stain,)).render(0, 1400)
    picture[100:390] = 2
    score = match([stain], inspect(picture).boxes)
    assert (score.once, score.false) == ([stain], [])
