"""The screen: the mean contrast in windows of several shapes, against the strip's own noise in the same windows."""

from typing import NamedTuple

import cv2
import numpy as np

from stripscan.stages.messages import MARGIN, Band
from stripscan.stages.tile import kernels
from stripscan.stages.tile.kernels import LANE, ONE, SURROUND
from stripscan.stages.tile.messages import SPOT, WEAK
from stripscan.stages.tile.thresholds import BROAD, SIGMAS, WINDOWS, Noise
from stripscan.stages.track.kernels import running_median
from stripscan.stages.track.messages import MIN_WIDTH_PX, Surface
from stripscan.stages.track.series import median

_SAMPLES = 1024
# |x| of a standard normal x stays below each of these with the probability that names it.
_NORMAL_25, _NORMAL_35, _NORMAL_70, _NORMAL_97 = 0.319, 0.454, 1.036, 2.17
_LEAST_SIGMA = 0.004  # below this, the tail is quantisation
_TAIL_SLACK = 0.02  # the sampling error of the tail's weight
_BROAD_FACTOR = 2.5
_MAX_CLUTTER = 1.45
_MAX_LANE_FACTOR = 2.5
_SMOOTH = 0.012 * ONE  # among lanes smoother than this, the differences are quantisation
_CROP_SIGMAS = 6.0  # a crop has few windows, so few chances of a false alarm


class Evidence(NamedTuple):
    """For each SPOT of a band, from MARGIN rows above its first."""

    strength: np.ndarray  # int16; STRONG is the threshold
    contrast: np.ndarray  # int16; ONE is 100%


class Screen:
    """One band's contrast, averaged over blocks of each size. The grid starts MARGIN rows above the band's own."""

    def __init__(self, band: Band, surface: Surface, ignored: list[np.ndarray]) -> None:
        pixels, top = np.ascontiguousarray(band.pixels), band.above - MARGIN
        height, width = (-(-size // SURROUND) * SURROUND for size in (band.rows + 2 * MARGIN, pixels.shape[1]))
        finest = np.empty((height // 2, max(width, 2 * SURROUND) // 2), np.int16)
        light = surface.profiles, surface.profile_of, surface.gain
        kernels.bin_contrast(pixels, top, *light, surface.first, surface.last, finest)
        for lane in ignored:
            start, stop = lane[:, np.clip(top + 2 * np.arange(len(finest)), 0, len(pixels) - 1)]
            clear_lane(finest, start // 2, (stop + 1) // 2)
        self._crop = pixels.shape[1] < MIN_WIDTH_PX
        self._grids = {(2, 2): finest}
        self._surround = cv2.medianBlur(self._grid(SURROUND, SURROUND), 5)
        self._nothing = np.zeros_like(self._surround)

    def noise(self) -> Noise:
        """Measure the band's noise, from quantiles that defects hardly move."""
        sigmas, tails = np.zeros(len(WINDOWS)), []
        if self._crop:
            # Here even the quantiles are the defect's. Most defects run along the strip, so cancel them that way.
            for index, window in enumerate(WINDOWS):
                samples = self._samples(index, self._nothing, lag=2 * MARGIN // window.rows)
                sigmas[index] = _quantile(samples, 0.35) / _NORMAL_35 / np.sqrt(2) * _CROP_SIGMAS / SIGMAS
            return Noise(sigmas, 1.0, np.ones_like(self._lane_factors()))
        for index, window in enumerate(WINDOWS):
            samples = self._samples(index, self._surround)
            sigma = _quantile(samples, 0.7) / _NORMAL_70
            if index == BROAD:
                # The surround takes in some of this window's noise, but without it a patch may be most of the samples.
                sigma = min(_quantile(self._samples(index, self._nothing), 0.25) / _NORMAL_25, _BROAD_FACTOR * sigma)
            else:
                harmless = samples[: samples.searchsorted(np.int32(WEAK * ONE * max(window.floor, SIGMAS * sigma)))]
                tails.append(_quantile(harmless, 0.97) / _NORMAL_97 / max(sigma, _LEAST_SIGMA))
            sigmas[index] = sigma
        clutter = min(max(sorted(tails)[len(tails) // 2] - _TAIL_SLACK, 1), _MAX_CLUTTER)
        return Noise(sigmas, clutter, self._lane_factors())

    def test(self, limits: np.ndarray, windows: range = range(len(WINDOWS))) -> Evidence | None:
        """Test every window against its shape's and lane's limit. Return None if not one is even weak evidence."""
        evidence = Evidence(*np.zeros((2, *self._grid(SPOT, SPOT).shape), np.int16))
        marked = 0
        for index in windows:
            # A broad stain is its own surround, so it is compared with the clean level alone.
            surround = self._nothing if index == BROAD else self._surround
            marked += kernels.mark_windows(*self._blocks(index), surround, limits[index], *evidence)
        return evidence if marked else None

    def _grid(self, rows: int, cols: int) -> np.ndarray:
        if (rows, cols) not in self._grids:
            if rows > cols:
                self._grids[rows, cols] = kernels.halve_rows(self._grid(rows // 2, cols))
            else:
                self._grids[rows, cols] = kernels.halve_cols(self._grid(rows, cols // 2))
        return self._grids[rows, cols]

    def _blocks(self, index: int) -> tuple[np.ndarray, int, int]:
        """The grid of which 2×2 blocks make this shape of window, and the size of a block."""
        rows, cols = WINDOWS[index].rows // 2, WINDOWS[index].cols // 2
        return self._grid(rows, cols), rows, cols

    def _samples(self, index: int, surround: np.ndarray, lag: int = 0) -> np.ndarray:
        samples = kernels.sample_windows(*self._blocks(index), surround, _SAMPLES, lag)
        samples.sort()
        return samples

    def _lane_factors(self) -> np.ndarray:
        lanes = kernels.lane_roughness(self._grid(4, 4), LANE // 4)
        on_strip = np.flatnonzero(lanes)
        factors = np.ones_like(lanes)
        if len(on_strip):
            rough = running_median(lanes[on_strip], 2)  # so that a defect does not raise its own threshold
            factors[on_strip] = np.minimum(np.maximum(rough / max(median(rough), _SMOOTH), 1), _MAX_LANE_FACTOR)
        return factors


def _quantile(ordered: np.ndarray, share: float) -> float:
    return int(ordered[int(share * len(ordered))]) / ONE if len(ordered) else 0.0


def clear_lane(picture: np.ndarray, start: np.ndarray, stop: np.ndarray) -> None:
    """Zero the columns [start[row], stop[row]) of each row."""
    first, last = max(int(start.min()), 0), min(int(stop.max()), picture.shape[1])
    if first < last:
        cols = np.arange(first, last)
        picture[: len(start), first:last][(cols >= start[:, None]) & (cols < stop[:, None])] = 0
