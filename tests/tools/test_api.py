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
