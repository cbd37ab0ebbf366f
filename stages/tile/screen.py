"""The screen: the mean contrast in windows of several shapes, against the strip's own noise in the same windows."""

from typing import NamedTuple

import cv2
import numpy as np

from stripscan.stages.messages import MARGIN, Band
from stripscan.stages.tile import kernels
from stripscan.stages.tile.kernels import LANE, ONE, SURROUND
from stripscan.stages.tile.messages import SPOT, WEAK
from stripscan.stages.track.kernels import running_median
from stripscan.stages.track.messages import MIN_WIDTH_PX, Surface
from stripscan.stages.track.series import median
from stripscan.stages.track.settings import Calibration


class Window(NamedTuple):
    """Windows of one shape. They overlap by half each way."""

    rows: int
    cols: int
    floor: float  # real steel has harmless marks that its noise does not predict, so less than this never alarms
    clutter_power: float = 3.0
    ceiling: float = 2.0  # noise cannot excuse more than this


WINDOWS = (
    Window(4, 4, 0.18, 1),
    Window(8, 8, 0.10, 1),
    Window(16, 16, 0.08, ceiling=0.4),
    Window(32, 4, 0.08),
    Window(4, 32, 0.08),
    Window(32, 8, 0.07),
    Window(32, 32, 0.11, ceiling=0.3),
)
FINEST, QUOTED, BROAD = 0, 1, len(WINDOWS) - 1
_FLOORS, _CLUTTER_POWERS, _CEILINGS = np.array(WINDOWS).T[2:, :, None]
SIGMAS = 7.0
_BEND = 2.0
_CROP = 0.85
_WIDE_RIM_PX, _RIM_REACH_PX, _RIM_FACTOR = 8, 128, 2.0
_LEAST_STEP = 3 / 255  # of white: quantisation and compression leave steps of this size in a dim picture
_SAMPLES = 1200
_LEAST_SIGMA = 0.004
_TAIL_SLACK, _MAX_CLUTTER = 0.04, 1.35
_MAX_LANE_FACTOR = 2.5
_CALIBRATED_SLACK = 1.2  # noise may exceed the calibrated noise by this factor before it raises the thresholds


class Evidence(NamedTuple):
    """For each SPOT of a band, from MARGIN rows above its first."""

    strength: np.ndarray  # int16; STRONG is the threshold
    contrast: np.ndarray  # int16; ONE is 100%


STRONG = ONE // 16


class Noise(NamedTuple):
    sigmas: np.ndarray  # the standard deviation of each shape of window
    clutter: float  # 1 for Gaussian noise; more where the tails are heavier, as on streaked and mottled steel
    lanes: np.ndarray  # how much rougher each lane is than most


class Pyramid:
    """A band's contrast, averaged over blocks of each size. The grid starts MARGIN rows above the band's own."""

    def __init__(self, band: Band, surface: Surface, ignored: list[np.ndarray]) -> None:
        height, width = (-(-size // SURROUND) * SURROUND for size in (band.rows + 2 * MARGIN, band.pixels.shape[1]))
        finest = np.empty((height // 2, max(width, 2 * SURROUND) // 2), np.int16)
        top = band.above - MARGIN
        s = surface
        pixels = np.ascontiguousarray(band.pixels)
        kernels.bin_contrast(pixels, top, s.profiles, s.profile_of, s.gain, s.first, s.last, finest)
        rows = np.clip(top + 2 * np.arange(len(finest)), 0, len(pixels) - 1) if ignored else None
        for lane in ignored:
            clear_lane(finest, (lane[:, rows] + np.array([[0], [1]])) // 2)
        self._crop = pixels.shape[1] < MIN_WIDTH_PX
        self._blocks = {(2, 2): finest}
        self._surround = cv2.medianBlur(self.blocks(SURROUND, SURROUND), 5)

    def blocks(self, rows: int, cols: int) -> np.ndarray:
        if (rows, cols) not in self._blocks:
            if rows > cols:
                self._blocks[rows, cols] = kernels.halve_rows(self.blocks(rows // 2, cols))
            else:
                self._blocks[rows, cols] = kernels.halve_cols(self.blocks(rows, cols // 2))
        return self._blocks[rows, cols]

    def arguments(self, index: int) -> tuple[np.ndarray, int, int, np.ndarray]:
        """The blocks of one shape of window, their size, and what they are compared with."""
        rows, cols = WINDOWS[index].rows // 2, WINDOWS[index].cols // 2
        # A broad stain is its own surround, so it is compared with the clean level alone.
        return self.blocks(rows, cols), rows, cols, np.zeros_like(self._surround) if index == BROAD else self._surround

    def noise(self) -> Noise:
        """Measure the band's noise, from quantiles that defects hardly move."""
        if self._crop:
            return self._crop_noise()
        sigmas, tails = np.zeros(len(WINDOWS)), []
        for index, window in enumerate(WINDOWS):
            grid, rows, cols, compared = self.arguments(index)
            samples = kernels.sample_windows(grid, rows, cols, self._surround, _SAMPLES, 0)
            if not len(samples):
                continue
            samples.sort()
            sigmas[index] = samples[len(samples) * 7 // 10] / 1.036 / ONE
            if index == BROAD:
                # The surround takes in some of this window's noise, but without it a patch may be most of the samples.
                samples = np.sort(kernels.sample_windows(grid, rows, cols, compared, _SAMPLES, 0))
                sigmas[index] = min(samples[len(samples) // 4] / 0.319 / ONE, 1.6 * sigmas[index])
            else:
                harmless = int(samples.searchsorted(WEAK * ONE * max(window.floor, SIGMAS * sigmas[index])))
                tails.append(samples[harmless * 97 // 100] / 2.17 / ONE / max(sigmas[index], _LEAST_SIGMA))
        tail = sorted(tails)[len(tails) // 2] if tails else 1
        return Noise(sigmas, min(max(tail - _TAIL_SLACK, 1), _MAX_CLUTTER), self._lane_factors())

    def _crop_noise(self) -> Noise:
        """In a crop even the quantiles are the defect's. Most defects run along the strip, so cancel them that way."""
        sigmas = np.zeros(len(WINDOWS))
        for index, window in enumerate(WINDOWS):
            samples = kernels.sample_windows(*self.arguments(index), _SAMPLES, 2 * MARGIN // window.rows)
            if len(samples):
                sigmas[index] = np.sort(samples)[len(samples) * 35 // 100] / 0.454 / np.sqrt(2) / ONE
        return Noise(_CROP * sigmas, 1.0, np.ones(-(-2 * self.blocks(2, 2).shape[1] // LANE)))

    def _lane_factors(self) -> np.ndarray:
        lanes = kernels.lane_roughness(self.blocks(4, 4), LANE // 4)
        on_strip = np.flatnonzero(lanes)
        factors = np.ones_like(lanes)
        if len(on_strip):
            rough = running_median(lanes[on_strip], 2)  # so that a defect does not raise its own threshold
            factors[on_strip] = np.minimum(np.maximum(rough / median(rough), 1), _MAX_LANE_FACTOR)
        return factors


def clear_lane(picture: np.ndarray, lane: np.ndarray) -> None:
    """Zero the columns [lane[0, row], lane[1, row]) of each row."""
    start, stop = max(int(lane[0].min()), 0), min(int(lane[1].max()), picture.shape[1])
    if start < stop:
        cols = np.arange(start, stop)
        picture[: lane.shape[1], start:stop][(cols >= lane[0, :, None]) & (cols < lane[1, :, None])] = 0


def thresholds(noise: Noise, surface: Surface, white: int, calibration: Calibration) -> np.ndarray:
    """The contrast that alarms, for each shape of window and each lane."""
    lanes = surface.profiles[:, ::LANE]
    rough = noise.sigmas[:, None] * noise.lanes
    if calibration.thresholds:
        usual = _CALIBRATED_SLACK * np.array(calibration.noise)[:, None]
        limits = np.maximum(np.array(calibration.thresholds)[:, None], np.where(rough > usual, SIGMAS * rough, 0))
    else:
        # Streaks and mottling are large, so they raise the thresholds of the small windows least.
        limits = np.maximum(_FLOORS, np.minimum(SIGMAS * rough, _CEILINGS) * noise.clutter**_CLUTTER_POWERS)
        # Where the clean level itself has lanes and steps, they wander, and large windows see that.
        bends = np.abs(np.diff(np.log(lanes), 2)).max(axis=0, initial=0)
        limits[QUOTED + 1 :] = np.maximum(limits[QUOTED + 1 :], np.expm1(_BEND * _spread(bends)))
    # An edge with a wide rim is burred or stained further in, too.
    centres = (np.arange(len(noise.lanes)) + 0.5) * LANE
    depths = centres - surface.left.max(), surface.right.min() - centres
    for rim_px, depth in zip(surface.rims_px, depths, strict=True):
        if rim_px >= _WIDE_RIM_PX:
            limits[:, depth < _RIM_REACH_PX] *= _RIM_FACTOR
    levels = lanes.min(axis=0) * (surface.gain.min() / white)
    result: np.ndarray = np.maximum(limits, _LEAST_STEP / levels).astype(np.float32)
    return result


def _spread(bends: np.ndarray) -> np.ndarray:
    padded = np.zeros((1, len(bends) + 2), np.float32)
    padded[0, 1:-1] = bends
    return cv2.dilate(padded, np.ones((1, 5), np.uint8))[0] if len(bends) else np.zeros(1)


def screen(pyramid: Pyramid, limits: np.ndarray) -> Evidence | None:
    """Test every window. Return None if not one is even weak evidence."""
    shape = pyramid.blocks(SPOT, SPOT).shape
    evidence = Evidence(np.zeros(shape, np.int16), np.zeros(shape, np.int16))
    marked = sum(kernels.mark_windows(*pyramid.arguments(i), limits[i], *evidence) for i in range(len(WINDOWS)))
    return evidence if marked else None
