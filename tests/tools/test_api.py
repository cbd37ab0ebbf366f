import cv2
import pytest

from stripscan.tools.api import UserError, inspect, load_config
from stripscan.tools.generate import Coil

INLINE = load_config("one-process")


def test_a_hole_in_a_folders_numbering_is_a_gap_but_sparse_numbers_are_not(tmp_path):
    for number, frame in enumerate(Coil(width=400, rows=1200).frames(100)):
        cv2.imwrite(str(tmp_path / f"cam1_{number}.png"), frame)
    (tmp_path / "cam1_4.png").unlink()
    events = []
    with pytest.raises(UserError, match=r"rows 400 to 500 .* before .*cam1_5\.png is missing"):
        events.extend(inspect(tmp_path, INLINE))
    assert (events[-1]["rows_total"], events[-1]["rows_uninspected"]) == (1200, 100)
    (tmp_path / "cam1_11.png").rename(tmp_path / "cam1_100.png")
    assert list(inspect(tmp_path, INLINE))[-1]["rows_uninspected"] == 0


def defects(picture, config=None):
    return [event for event in inspect(picture, config) if event["type"] == "defect"]


@pytest.mark.parametrize("length", [40, 300, 600])
def test_a_mark_over_the_whole_width_is_one_defect(length):
    picture = Coil(width=1000, seed=length).render(0, 1600)
    picture[590 : 590 + length] = picture[590 : 590 + length] * 0.8
    (defect,) = defects(picture)
    assert defect["rows"] == pytest.approx([590, 590 + length], abs=24)
    assert defect["contrast"] == pytest.approx(-0.2, abs=0.08)


def test_a_band_too_short_for_the_light_to_settle_is_one_dark_defect_too():
    picture = Coil(width=1000, seed=24).render(0, 1600)
    picture[590:614] = picture[590:614] * 0.8
    (defect,) = defects(picture)
    assert defect["rows"] == pytest.approx([590, 614], abs=24)
    assert defect["contrast"] < 0


def test_a_lens_blocked_from_the_first_row_is_a_gap_if_the_recipe_knows_the_width():
    picture, config = Coil(width=1600).render(0, 1000), load_config(overrides={"recipe.min_strip_px": 1350})
    assert list(inspect(picture, config))[-1]["coverage"] == 1
    picture[:, :500] = 8
    *_, end = inspect(picture, config)
    assert (end["coverage"], end["grade"], end["faults"]) == (0, "hold", ["gap:lighting"])
