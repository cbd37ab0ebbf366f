from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from stripscan.pipeline.errors import UserError
from stripscan.tools.cli import main
from stripscan.tools.config_file import load_config
from stripscan.tools.generate import Coil, Planted, match
from tests.stages.inspection import inspect

SAMPLE = Path(__file__).parents[1] / "samples" / "calibration-v1.toml"
DUST = Planted("scratch", (0, 10**6), (500, 504), -0.3)
LINE = Coil(width=1000, rows=4000, seed=6, texture="white", column_pattern=0.03, defects=(DUST,))


def calibrated(tmp_path, coil, *options):
    out = tmp_path / "line.toml"
    assert main(["calibrate", str(coil.save(tmp_path / "clean.npy")), "--out", str(out), *options]) == 0
    return load_config(out)


def test_calibration_excuses_a_persistent_line_and_sees_fainter_defects(tmp_path, capsys):
    config = calibrated(tmp_path, LINE.with_defects(4, ("pit", "inclusion", "hole")))
    report = capsys.readouterr().out
    assert "500-503" in report
    assert "extrapolated" in report

    faint = Planted("inclusion", (5000, 5060), (700, 720), -0.055)
    later = replace(LINE, defects=(DUST, faint)).render(4000, 7000)
    faint = replace(faint, rows=(1000, 1060))
    before, after = inspect(later), inspect(later, config)
    assert [cols[0] for _, cols in before.boxes] == [pytest.approx(500, abs=3)]
    score = match([faint], after.boxes)
    assert (score.once, score.false) == ([faint], [])
    assert after.findings[0].min_contrast < before.findings[0].min_contrast


def test_a_rougher_coil_raises_the_recorded_contrast_and_does_not_storm(tmp_path):
    config = calibrated(tmp_path, LINE)
    usual, rough = (inspect(replace(LINE, rows=1000, roughness=r), config) for r in (0.03, 0.12))
    assert not usual.defects
    assert not rough.defects
    assert rough.findings[-1].min_contrast > 1.5 * usual.findings[-1].min_contrast


def test_the_thresholds_follow_the_wanted_rate(tmp_path, capsys):
    coil = Coil(width=1000, rows=6000, roughness=0.06)
    strict, loose = (calibrated(tmp_path, coil, "--false-alarms", rate) for rate in ("0.01", "50000"))
    assert "large enough" in capsys.readouterr().out
    assert strict.calibration.thresholds[1] > 1.2 * loose.calibration.thresholds[1]
    assert len(inspect(coil.render(6000, 16000), loose).defects) <= 0.05 * 250


@pytest.mark.parametrize(
    ("picture", "options", "words"),
    [
        (np.zeros((2000, 1000), np.uint8), (), "no strip"),
        (np.full((200, 400), 120, np.uint8), (), "needs 20"),
        (np.full((2000, 1000), 120, np.uint8), ("--false-alarms", "0"), "--false-alarms"),
        (np.full((2000, 1000), 120, np.uint8), ("--rows", "5"), "--rows"),
    ],
)
def test_an_unfit_source_or_option_is_named_and_writes_nothing(tmp_path, capsys, picture, options, words):
    np.save(tmp_path / "strip.npy", picture)
    assert main(["calibrate", str(tmp_path / "strip.npy"), "--out", str(tmp_path / "line.toml"), *options]) == 1
    assert words in capsys.readouterr().err
    assert not (tmp_path / "line.toml").exists()


def test_another_file_is_not_overwritten(tmp_path, capsys):
    out = tmp_path / "line.toml"
    out.write_text("[recipe]\nname = 'mine'\n")
    assert main(["calibrate", str(LINE.save(tmp_path / "clean.npy")), "--out", str(out)]) == 1
    assert "is not a calibration" in capsys.readouterr().err
    assert "mine" in out.read_text()


def test_the_stored_sample_still_opens_and_a_later_version_is_refused(tmp_path):
    dusty = Coil(width=400, rows=600, seed=1, defects=(replace(DUST, cols=(200, 204)),))
    assert inspect(dusty).defects
    assert not inspect(dusty, load_config(SAMPLE)).defects
    (tmp_path / "later.toml").write_text(SAMPLE.read_text().replace("version = 1", "version = 2"))
    with pytest.raises(UserError, match="format 2"):
        load_config(tmp_path / "later.toml")


def test_the_example_recipe_ignores_the_trim():
    config, coil = load_config("recipe"), Coil(width=800, rows=400, wander_px=0)
    pits = tuple(Planted("pit", (100, 110), (col, col + 10), -0.5) for col in (58, 300))
    assert inspect(replace(coil, defects=pits), config).boxes == [((100, 110), (300, 310))]
