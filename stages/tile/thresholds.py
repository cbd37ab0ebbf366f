"""The screen's windows, and the contrast at which each one alarms."""

from typing import NamedTuple

import cv2
import numpy as np

from stripscan.stages.tile.kernels import LANE
from stripscan.stages.track.messages import MIN_WIDTH_PX, Surface
from stripscan.stages.track.settings import Calibration


class Window(NamedTuple):
    """Windows of one shape. They overlap by half each way."""

    rows: int
    cols: int
    floor: float  # real steel has harmless marks that its noise does not predict, so less than this never alarms
    ceiling: float = 2.0  # Gaussian noise cannot excuse more than this


WINDOWS = (
    Window(4, 4, 0.18),
    Window(8, 8, 0.10),
    Window(16, 16, 0.07, ceiling=0.4),
    Window(32, 4, 0.08),
    Window(4, 32, 0.08),
    Window(32, 8, 0.065),
    Window(32, 32, 0.11, ceiling=0.3),
)
FINEST, QUOTED, BROAD = 0, 1, len(WINDOWS) - 1
SIGMAS = 6.5

_SMALL, _LARGE = slice(0, 2), slice(2, None)
_FLOORS, _CEILINGS = np.array(WINDOWS).T[2:, :, None]
_LEAST_STEP = 3 / 255  # of white: quantisation and compression leave steps of this size in a dim picture
_WIDE_RIM_PX, _RIM_REACH_PX, _RIM_FACTOR = 8, 128, 2.0
_CALIBRATED_SLACK = 1.2  # noise may exceed the calibrated noise by this factor before it raises the thresholds


class Noise(NamedTuple):
    sigmas: np.ndarray  # the standard deviation of each shape of window
    clutter: float  # 1 for Gaussian noise; more where the tails are heavier, as on streaked and mottled steel
    lanes: np.ndarray  # how much rougher each lane is than most


def thresholds(noise: Noise, surface: Surface, white: int, calibration: Calibration) -> np.ndarray:
    """The contrast that alarms, for each shape of window and each lane."""
    levels = surface.profiles[:, ::LANE]
    rough = noise.sigmas[:, None] * noise.lanes
    if calibration.thresholds:
        usual = _CALIBRATED_SLACK * np.array(calibration.noise)[:, None]
        limits = np.maximum(np.array(calibration.thresholds)[:, None], np.where(rough > usual, SIGMAS * rough, 0))
    else:
        limits = np.minimum(SIGMAS * rough, _CEILINGS)
        # Streaks and mottling are large, so they raise the thresholds of the small windows least.
        limits[_SMALL] *= noise.clutter
        limits[_LARGE] *= noise.clutter**3
        if surface.profiles.shape[1] >= MIN_WIDTH_PX:  # in a crop the bends are the defect's
            limits[_LARGE] = np.maximum(limits[_LARGE], _doubt(levels, surface))
        limits = np.maximum(limits, _FLOORS)
    least = _LEAST_STEP * white / (levels.min(axis=0) * surface.gain.min())
    result: np.ndarray = np.maximum(limits * rim_factors(surface), least).astype(np.float32)
    return result


def rim_factors(surface: Surface) -> np.ndarray:
    """A factor for each lane. An edge with a wide rim is burred or stained further in, too."""
    centres = np.arange(LANE // 2, surface.profiles.shape[1] + LANE // 2, LANE)
    factors = np.ones(len(centres), np.float32)
    if surface.rims_px[0] >= _WIDE_RIM_PX:
        factors[centres < surface.left.max() + _RIM_REACH_PX] = _RIM_FACTOR
    if surface.rims_px[1] >= _WIDE_RIM_PX:
        factors[centres > surface.right.min() - _RIM_REACH_PX] = _RIM_FACTOR
    return factors


def _doubt(levels: np.ndarray, surface: Surface) -> np.ndarray:
    """How wrong the clean level may be in each lane. Where it has streaks and steps of its own, they wander."""
    logs, bends = np.log(levels), np.zeros_like(levels)
    bends[:, 1:-1] = np.abs(logs[:, :-2] - 2 * logs[:, 1:-1] + logs[:, 2:])
    bends[:, : int(surface.left.max()) // LANE + 2] = bends[:, max(int(surface.right.min()) // LANE, 0) :] = 0
    doubt: np.ndarray = np.expm1(2.5 * cv2.dilate(bends, np.ones((1, 5), np.uint8)).max(axis=0))
    return doubt
