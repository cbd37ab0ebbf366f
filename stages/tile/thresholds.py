"""The screen's windows, and the contrast at which each one alarms."""

from typing import NamedTuple

import numpy as np
from numba import float64, int64

from stripscan.stages.jit import array, kernel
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

_SMALL = 2  # the first so many windows
_FLOORS, _CEILINGS = tuple(window.floor for window in WINDOWS), tuple(window.ceiling for window in WINDOWS)
_LEAST_STEP = 3 / 255  # of white: quantisation and compression leave steps of this size in a dim picture
_WIDE_RIM_PX, _RIM_REACH_PX, _RIM_FACTOR = 8, 128, 2.0
_CALIBRATED_SLACK = 1.2  # noise may exceed the calibrated noise by this factor before it raises the thresholds

_VALUES, _PLANE = array("float32", 1), array("float32", 2)


class Noise(NamedTuple):
    sigmas: np.ndarray  # the standard deviation of each shape of window
    clutter: float  # 1 for Gaussian noise; more where the tails are heavier, as on streaked and mottled steel
    lanes: np.ndarray  # how much rougher each lane is than most


def thresholds(noise: Noise, surface: Surface, white: int, calibration: Calibration) -> np.ndarray:
    """The contrast that alarms, for each shape of window and each lane."""
    if calibration.thresholds:
        rough, usual = noise.sigmas[:, None] * noise.lanes, _CALIBRATED_SLACK * np.array(calibration.noise)[:, None]
        limits = np.maximum(np.array(calibration.thresholds)[:, None], np.where(rough > usual, SIGMAS * rough, 0))
    else:
        limits = _from_noise(*noise, _doubt(surface.profiles, surface.left, surface.right))
    return _above_quantisation(limits, rim_factors(surface), surface.profiles, surface.gain, white)


def rim_factors(surface: Surface) -> np.ndarray:
    """A factor for each lane. An edge with a wide rim is burred or stained further in, too."""
    return _rim_factors(surface.profiles.shape[1], surface.left, surface.right, *surface.rims_px)


@kernel((int64, _VALUES, _VALUES, int64, int64))
def _rim_factors(width: int, left: np.ndarray, right: np.ndarray, left_rim_px: int, right_rim_px: int) -> np.ndarray:
    first = left.max() + _RIM_REACH_PX if left_rim_px >= _WIDE_RIM_PX else -np.inf
    last = right.min() - _RIM_REACH_PX if right_rim_px >= _WIDE_RIM_PX else np.inf
    factors = np.empty((width + LANE - 1) // LANE, np.float32)
    for lane in range(len(factors)):
        factors[lane] = 1 if first <= (lane + 0.5) * LANE <= last else _RIM_FACTOR
    return factors


@kernel((_PLANE, _VALUES, _VALUES))
def _doubt(profiles: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """How wrong the clean level may be in each lane. Where it has streaks and steps of its own, they wander."""
    width = profiles.shape[1]
    doubt = np.zeros((width + LANE - 1) // LANE, np.float32)
    if width < MIN_WIDTH_PX:  # in a crop the bends are the defect's
        return doubt
    for k in range(len(profiles)):
        levels = profiles[k, ::LANE]
        for lane in range(int(left.max()) // LANE + 2, min(int(right.min()) // LANE, len(doubt) - 1)):
            bend = levels[lane - 1] * levels[lane + 1] / levels[lane] ** 2
            error = max(bend, 1 / bend) ** 2.5 - 1
            for near in range(lane - 2, min(lane + 3, len(doubt))):
                doubt[near] = max(doubt[near], error)
    return doubt


@kernel((array("float64", 1), float64, _VALUES, _VALUES))
def _from_noise(sigmas: np.ndarray, clutter: float, lanes: np.ndarray, doubt: np.ndarray) -> np.ndarray:
    limits = np.empty((len(sigmas), len(lanes)))
    for k in range(len(sigmas)):
        for lane in range(len(lanes)):
            limit = min(SIGMAS * sigmas[k] * lanes[lane], _CEILINGS[k])
            # Streaks and mottling are large, so they raise the thresholds of the small windows least.
            limit = limit * clutter if k < _SMALL else max(limit * clutter**3, doubt[lane])
            limits[k, lane] = max(limit, _FLOORS[k])
    return limits


@kernel((array("float64", 2), _VALUES, _PLANE, _VALUES, int64))
def _above_quantisation(
    limits: np.ndarray, factors: np.ndarray, profiles: np.ndarray, gain: np.ndarray, white: int
) -> np.ndarray:
    """The limits times each lane's factor, and no less than the steps of a dim picture."""
    raised, step = np.empty(limits.shape, np.float32), _LEAST_STEP * white / gain.min()
    for lane in range(len(factors)):
        least = 0.0
        for k in range(len(profiles)):
            least = max(least, step / profiles[k, lane * LANE])
        for k in range(len(limits)):
            raised[k, lane] = max(limits[k, lane] * factors[lane], least)
    return raised
