from dataclasses import replace

import numpy as np
import pytest

from stripscan.pipeline.errors import UserError
from stripscan.pipeline.wire import pack
from stripscan.stages.config import Config
from stripscan.stages.track.settings import Calibration, TrackSettings
from stripscan.stages.track.stage import Track
from stripscan.tools.generate import Coil, Planted, match
from tests.stages.inspection import bands, inspect

COIL = Coil(width=1200, rows=2000, seed=5)
FAULT = slice(850, 1330)


@pytest.mark.parametrize("background", [0.05, 0.95])
@pytest.mark.parametrize("margins", [(0.06, 0.1), (0.3, 0), (0, 0.05), (0, 0)])
def test_edges_are_reported_where_in_view_and_never_alarm(background, margins):
    coil = replace(COIL, rows=1200, background=background, margins=margins, wander_px=40, vignetting=0.15)
    result = inspect(coil)
    assert not result.defects
    assert not result.gaps
    for band in result.findings:
        for found, true, margin in zip(band.edges, coil.edges(np.array(band.row0 + 100)), margins, strict=True):
            assert found == (pytest.approx(true, abs=2.5) if margin else None)


def test_a_narrow_picture_has_edges_once_the_background_is_named():
    coil = Coil(width=280, rows=800, margins=(0.15, 0.15), vignetting=0.1)
    result = inspect(coil, Config(track=TrackSettings(background="dark")))
    assert not result.defects
    assert None not in result.findings[-1].edges


@pytest.mark.parametrize(
    ("columns", "factor", "cause"),
    [
        (slice(None), 0.0, "lighting"),
        (slice(None), 0.1, "lighting"),
        (slice(None), 0.25, "lighting"),
        (slice(None), 3.0, "saturated"),
        (slice(0, 300), 0.05, "lighting"),
        (slice(400, 800), 0.1, "lighting"),
        (slice(200, None), 0.1, "lighting"),
        (slice(300, 800), 3.0, "saturated"),
    ],
)
def test_rows_that_cannot_be_inspected_are_a_gap_and_no_defect(columns, factor, cause):
    picture = COIL.render(0, COIL.rows)
    picture[FAULT, columns] = np.clip(picture[FAULT, columns] * factor, 0, 255)
    result = inspect(picture)
    [(first, last, found)] = result.gaps
    assert found == cause
    assert FAULT.start - 16 <= first <= FAULT.start
    assert FAULT.stop <= last <= FAULT.stop + 16
    assert not result.defects


def test_a_fading_lamp_and_a_fogged_lens_are_lighting_faults():
    picture = COIL.render(0, COIL.rows)
    faded = inspect((picture * np.linspace(1, 0.1, COIL.rows)[:, None]).astype(np.uint8))
    assert [(last, cause) for _, last, cause in faded.gaps] == [(COIL.rows, "lighting")]
    assert not faded.defects
    picture[1000:] = 90
    assert inspect(picture).gaps == [(992, COIL.rows, "lighting")]


@pytest.mark.parametrize("background", [0.06, 0.92])
@pytest.mark.parametrize("rows", [(0, 700), (850, 1330), (1500, 2000), (0, 2000)])
def test_background_alone_is_no_strip(background, rows):
    coil = replace(COIL, background=background, vignetting=0.15, drift=0.02)
    picture = coil.render(0, coil.rows)
    picture[slice(*rows)] = replace(coil, margins=(1, 0), wander_px=0).render(*rows)
    result = inspect(picture)
    [(first, last, cause)] = result.gaps
    assert cause == "no_strip"
    assert rows[0] - 16 <= first <= rows[0]
    assert rows[1] <= last <= rows[1] + 16
    assert not result.defects


def test_dim_strip_is_inspected():
    pit = Planted("pit", (500, 512), (600, 612), -0.5)
    result = inspect(replace(COIL, level=0.18, background=0.02, defects=(pit,)))
    assert not result.gaps
    assert result.boxes == [(pit.rows, pit.cols)]


@pytest.mark.parametrize("row", [790, 800, 803, 900])
def test_a_weld_is_one_defect_that_joins_nothing(row):
    scratch = Planted("scratch", (300, row), (500, 504), 0.4)
    picture = replace(COIL, defects=(scratch,)).render(0, 1400)
    picture[row:] = picture[row:] * 0.6
    result = inspect(picture)
    weld, other = sorted(result.defects, key=lambda defect: defect.cols[0])
    assert weld.rows[0] < row < weld.rows[1] <= weld.rows[0] + 32
    assert weld.cols[1] - weld.cols[0] > 1000
    assert other.cols[1] - other.cols[0] < 10
    assert weld.pictures == 1


def test_a_restored_tracker_carries_on_identically():
    coil = COIL.with_defects(9)
    steady, state = Track(Config()), None
    for band in bands(coil):
        successor = Track(Config())
        if state:
            successor.restore(state)
        assert pack(successor.process(band).surface) == pack(steady.process(band).surface)
        state = successor.checkpoint()


def test_the_checkpoint_is_small_at_the_greatest_width():
    track = Track(Config())
    track.process(next(bands(np.full((200, 32768), 120, np.uint8))))
    assert len(track.checkpoint()) < 10_000


def test_a_new_coil_forgets_the_last():
    used = Track(Config())
    for band in bands(replace(COIL, rows=600, width=900, level=0.8)):
        used.process(band)
    band = next(bands(COIL))
    assert pack(used.process(band).surface) == pack(Track(Config()).process(band).surface)


def test_the_edges_are_found_again_after_lost_rows():
    coil = replace(COIL, rows=4000, wander_px=35)
    track, cut = Track(Config()), list(bands(coil))
    for band in cut[:2] + cut[12:14]:
        assert track.process(band).edges[0] == pytest.approx(coil.edges(np.array(band.row0 + 100))[0], abs=2.5)


def test_a_calibration_of_another_width_is_refused():
    with pytest.raises(UserError, match=r"100 px wide.*calibrate"):
        Track(Config(calibration=Calibration(flat=(1.0,) * 100))).process(next(bands(COIL)))


def test_a_hole_in_the_middle_is_no_fogged_lens():
    hole = Planted("hole", (1400, 1480), (540, 660))
    result = inspect(replace(COIL, defects=(hole,)))
    assert not result.gaps
    assert len(result.defects) == 1


def plain_strip(width=1500):
    return np.random.default_rng(width).normal(130, 4, (2000, width))


@pytest.mark.parametrize("background", [55, 78])
def test_a_grey_background_as_noisy_as_the_strip_is_background(background):
    picture = plain_strip()
    picture[:, np.r_[:130, 1370:1500]] += background - 130
    picture[900:920, 700:720] *= 0.6
    result = inspect(picture.astype(np.uint8))
    assert result.boxes == [((900, 920), (700, 720))]
    assert result.findings[-1].edges == pytest.approx((130, 1370), abs=1)


@pytest.mark.parametrize(("power", "factor"), [(2, 0.7), (2, 1.7), (40, 0.7), (40, 1.4)])
def test_a_wide_patch_from_the_first_row_is_not_taken_for_the_strip(power, factor):
    picture, (y, x) = plain_strip(), np.ogrid[:2000, :1500]
    picture[(y / 400) ** power + ((x - 750) / 550) ** power < 1] *= factor
    result = inspect(picture.astype(np.uint8))
    assert result.findings[0].edges == (None, None)
    assert result.defects


@pytest.mark.parametrize("row", [1000, 1013, 1105, 1190])
@pytest.mark.parametrize("step_px", [10, 50, 170])
def test_strip_that_becomes_wider_is_silent_and_inspected_to_its_new_edge(row, step_px):
    picture = plain_strip()
    picture[:, np.r_[:130, 1370:1500]] = picture[:row, np.r_[: 130 + step_px, 1370 - step_px : 1500]] = 10
    picture[1600:1620, 150:170] *= 0.6
    assert inspect(picture.astype(np.uint8)).boxes == [((1600, 1620), (150, 170))]


def test_a_tear_that_deepens_slowly_and_ends_at_once_is_a_defect():
    picture = plain_strip()
    picture[np.arange(1500) < np.interp(np.arange(2000), [900, 1150, 1151], [130, 180, 130])[:, None]] = 10
    [((_, last), (first, _))] = inspect(picture.astype(np.uint8)).boxes
    assert (last, first) == pytest.approx((1150, 133), abs=5)


@pytest.mark.parametrize("box", [((400, 600), (40, 160)), ((500, 700), (40, 130)), ((900, 1500), (100, 104))])
def test_a_long_narrow_strip_keeps_its_clean_level(box):
    picture = plain_strip(256)
    picture[slice(*box[0]), slice(*box[1])] *= 0.7
    assert np.array(inspect(picture.astype(np.uint8)).boxes) == pytest.approx(np.array([box]), abs=2)


@pytest.mark.parametrize("factor", [0.75, 1.25])
@pytest.mark.parametrize(("spared_px", "rows"), [(80, 100), (50, 500), (20, 900)])
def test_a_patch_over_nearly_the_whole_width_is_one_defect(factor, spared_px, rows):
    picture = plain_strip()
    picture[900 : 900 + rows, spared_px:-spared_px] *= factor
    [defect] = inspect(picture.astype(np.uint8)).defects
    assert defect.rows == pytest.approx((900, 900 + rows), abs=24)
    assert defect.contrast_px / defect.area_px == pytest.approx(factor - 1, abs=0.07)
    assert not defect.merged


def test_a_ragged_patch_over_a_third_of_a_small_picture_stays_out_of_the_profile():
    coil = Coil(width=800, rows=8000, seed=5, bits=12).with_defects(12, ("pit", "scratch", "patch"))
    assert match(coil.defects, inspect(coil).boxes).once == list(coil.defects)


def test_so_does_a_soft_stain_on_slit_strip():
    coil = Coil(width=2048, rows=6000, seed=5, margins=(0.39, 0.4), texture="mottled").with_defects(9, ["stain"])
    assert match(coil.defects, inspect(coil).boxes).once == list(coil.defects)


@pytest.mark.parametrize("shift_px", [-14, 14])
@pytest.mark.parametrize("dark", [(830, 960), (900, 1100)], ids=["within a band", "across two"])
def test_strip_that_wanders_while_the_lamp_is_out_is_no_defect(dark, shift_px):
    picture = replace(COIL, vignetting=0).render(0, COIL.rows)
    picture[dark[0] :] = np.roll(picture[dark[0] :], shift_px, axis=1)
    picture[slice(*dark)] = 1
    result = inspect(picture)
    assert (result.boxes, [gap[2] for gap in result.gaps]) == ([], ["lighting"])


@pytest.mark.parametrize("start", [610, 659, 809, 973])
@pytest.mark.parametrize("fade_rows", [20, 100, 300])
def test_a_lamp_that_fades_out_and_in_is_one_gap_and_no_defect(fade_rows, start):
    light = np.clip(np.abs(np.arange(COIL.rows) - start - 20) - 20, 0, fade_rows) / fade_rows
    result = inspect((COIL.render(0, COIL.rows) * light[:, None] + 0.5).astype(np.uint8))
    [(first, last, cause)] = result.gaps
    assert (result.boxes, cause) == ([], "lighting")
    assert start - fade_rows - 24 <= first < start < start + 40 < last <= start + 40 + fade_rows + 24


def test_a_bright_background_dims_with_the_strip():
    coil = replace(COIL, background=0.95, level=0.45, vignetting=0.1, drift=0)
    light = np.interp(np.arange(coil.rows), (850, 1100, 1400, 1700), (1, 0.45, 0.45, 1))
    result = inspect((coil.render(0, coil.rows) * light[:, None] + 0.5).astype(np.uint8))
    assert (result.boxes, result.gaps) == ([], [])


def test_a_patch_from_the_first_row_does_not_hide_the_only_edge():
    patch = Planted("patch", (0, 400), (400, 600), -0.25)
    coil = Coil(2048, 1600, 3, margins=(0, 0.04), level=0.45, background=1.0, vignetting=0.1, defects=(patch,))
    score = match([patch], inspect(coil).boxes)
    assert (score.once, score.false) == ([patch], [])


@pytest.mark.parametrize("start", [700, 770, 797])
def test_a_bar_with_soft_borders_is_no_fade(start):
    light = np.interp(np.arange(COIL.rows), start + np.array([0, 32, 300, 332]), (1, 0.7, 0.7, 1))
    [defect] = inspect((COIL.render(0, COIL.rows) * light[:, None] + 0.5).astype(np.uint8)).defects
    assert defect.rows == pytest.approx((start, start + 332), abs=24)


def test_a_notch_that_runs_out_of_a_short_gap_is_no_wander():
    picture = COIL.render(0, COIL.rows)
    picture[660:820, :130], picture[650:700] = picture[660:820, 20:21], 2
    [defect] = inspect(picture).defects
    assert defect.rows == pytest.approx((712, 820), abs=8)


def test_flicker_beside_a_gap_is_no_fade():
    picture = COIL.render(0, COIL.rows) * (1 + 0.03 * np.sin(np.arange(COIL.rows) * np.pi / 8 + 0.8))[:, None]
    picture[650:700] = 1
    [(first, last, _)] = inspect(picture.astype(np.uint8)).gaps
    assert (first, last) == pytest.approx((650, 700), abs=24 + 8)  # and half a period of the flicker


@pytest.mark.parametrize(
    "look",
    [
        {"level": 0.72, "background": 0.95, "roughness": 0.005, "vignetting": 0.1},
        {"level": 0.85, "margins": (0, 0), "roughness": 0.02, "vignetting": 0.2},
    ],
)
def test_bright_brushed_strip_is_not_an_empty_view(look):
    pit = Planted("pit", (900, 912), (1000, 1012), -0.45)
    result = inspect(Coil(2048, 1400, 3, texture="brushed", drift=0, defects=(pit,), **look))
    assert (result.boxes, result.gaps) == ([(pit.rows, pit.cols)], [])
