import numpy as np
import pytest

from stripscan.stages.acquire.camera.odometer import Odometer, Reading, Shot
from stripscan.stages.acquire.frames import Frame
from stripscan.stages.acquire.settings import CameraSettings
from stripscan.stages.messages import Gap


@pytest.mark.parametrize("late_rows", [-30, -2, -1, 0, 1, 2, 30])
def test_after_lost_ids_the_encoder_decides_even_if_the_clock_nearly_agrees(late_rows):
    odometer = Odometer(CameraSettings(encoder_chunk="Count"), Reading(height=100, recent_rows=100))
    frame = Frame(np.zeros((100, 8), np.uint8))
    for index in range(20):
        odometer.place(Shot(frame, 5000 + index, 10**9 + 100 * index, 10 + index / 20))
    odometer.interrupt("camera_offline")
    items = odometer.place(Shot(frame, 1, 10**9 + 6000, 13 + late_rows / 2000))
    assert odometer.reading.mark == 6000
    assert [gap.estimated for gap in items if isinstance(gap, Gap)] == [False]
