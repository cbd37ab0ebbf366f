import time
from dataclasses import replace

import numpy as np
import pytest

from stripscan.pipeline.wire import pack
from stripscan.stages.config import Config
from stripscan.stages.detect.settings import DetectorSettings
from stripscan.stages.recipe import IgnoreZone, Recipe
from stripscan.stages.segment.stage import Segment
from stripscan.stages.tile.settings import ScreenSettings
from stripscan.stages.tile.stage import Tile
from stripscan.stages.track.stage import Track
from stripscan.tools.generate import Coil, Planted
from tests.stages.inspection import Darkness, bands, inspect

PIT = Planted("pit", (95, 105), (495, 505), -0.4)
CLEAN = Coil(width=1300, rows=400, margins=(0.2, 0.05))
PITTED = replace(CLEAN, defects=(PIT,))
NO_SCREEN = Config(screen=ScreenSettings(enabled=False))


def first_band(coil, config=None, detector=None, **fields):
    config = config or Config()
    return Tile(config, detector).process(Track(config).process(next(bands(coil, config, **fields))))


def test_a_clean_band_carries_no_pixels():
    suspects = first_band(CLEAN)
    assert suspects.tiles is None
    assert suspects.tile_count == 6
    assert len(pack(suspects)) < 300


def test_only_the_suspect_tile_is_cut_with_its_clean_level():
    tiles = first_band(PITTED).tiles
    assert np.allclose(tiles.grey, PITTED.render(0, 200)[None, :, 400:600] / 255, atol=1e-5)
    clean = replace(CLEAN, roughness=0, column_pattern=0).render(0, 200)[:, 400:600] / 255
    assert np.abs(tiles.level[0] / clean - 1).max() < 0.03


def test_without_the_screen_every_tile_of_strip_is_cut_and_the_edge_is_hidden():
    tiles = first_band(CLEAN, NO_SCREEN).tiles
    assert len(tiles.grey) == 6
    assert np.abs(tiles.grey / tiles.level - 1).max() < 0.2


def test_the_screen_does_not_change_the_defects():
    coil = Coil(width=900, rows=1200, seed=2).with_defects(6, ("pit", "inclusion", "hole"))
    assert inspect(coil, NO_SCREEN).boxes == inspect(coil).boxes != []


def test_a_detector_can_loosen_the_screen_or_turn_it_off():
    faint = replace(CLEAN, defects=(Planted("stain", (50, 150), (450, 550), -0.06),))
    counts = [first_band(faint, detector=Darkness(screen_factor=factor)).tiles for factor in (1, 0.6, 0)]
    assert [0 if tiles is None else len(tiles.grey) for tiles in counts] == [0, 1, 6]


def test_colour_reaches_a_detector_that_wants_it():
    colour = np.random.default_rng(0).integers(0, 255, (232, 1300, 3), np.uint8)
    tiles = first_band(PITTED, Config(detector=DetectorSettings(name="sun")), Darkness(), colour=colour).tiles
    assert np.array_equal(tiles.colour[0], colour[:200, 400:600])
    assert first_band(PITTED, colour=colour).tiles.colour is None


def test_a_late_live_band_is_reported_from_the_screen_alone():
    suspects = first_band(PITTED, live=True, arrived_ns=time.monotonic_ns() - 10**9)
    assert suspects.tiles is None
    findings = Segment(Config()).process(suspects)
    [piece] = findings.pieces
    assert (piece.rows, piece.cols, piece.confirmed, piece.degraded) == (PIT.rows, PIT.cols, True, True)
    assert (findings.degraded, findings.tiles_analysed) == (True, 0)


def test_a_prompt_live_band_and_a_late_file_are_not_degraded():
    assert not first_band(PITTED, live=True, arrived_ns=time.monotonic_ns() + 10**11).degraded
    assert not first_band(PITTED, arrived_ns=1).degraded


def test_without_the_screen_a_late_band_is_an_overload_gap():
    suspects = first_band(PITTED, NO_SCREEN, live=True, arrived_ns=time.monotonic_ns() - 10**9)
    assert [(gap.row0, gap.rows, gap.cause) for gap in suspects.gaps] == [(0, 200, "overload")]
    assert suspects.tiles is None


@pytest.mark.parametrize(
    ("zone", "count"),
    [
        (IgnoreZone(origin="image", start=480, end=520, unit="px"), 0),
        (IgnoreZone(origin="left_edge", start=100, end=140), 0),
        (IgnoreZone(origin="right_edge", start=350, end=390), 0),
        (IgnoreZone(origin="left_edge", start=0, end=100), 1),
    ],
)
def test_nothing_alarms_in_an_ignore_zone(zone, count):
    recipe = Recipe(mm_per_col=0.5, mm_per_row=0.5, ignore=(zone,))
    for screen in ScreenSettings(), ScreenSettings(enabled=False):
        assert len(inspect(PITTED, Config(recipe=recipe, screen=screen)).defects) == count


def test_the_recorded_contrast_rises_with_roughness_and_is_really_detected():
    smooth, rough = (first_band(replace(CLEAN, roughness=r)).min_contrast for r in (0.01, 0.15))
    assert smooth < 0.15 < Recipe().contrast_limit < rough
    spot = Planted("scratch", (96, 108), (496, 508), 1.3 * rough)
    assert len(inspect(replace(CLEAN, roughness=0.15, defects=(spot,))).defects) == 1


def test_sensitivity_scales_the_thresholds():
    assert not inspect(PITTED, Config(recipe=Recipe(sensitivity=0.2))).defects
