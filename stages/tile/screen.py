"""The screen: the mean contrast in windows of several shapes, against the strip's own noise in the same windows."""

from typing import NamedTuple

import cv2
import numpy as np

from stripscan.stages.messages import MARGIN, Band
from stripscan.stages.tile import kernels
from stripscan.stages.tile.kernels import LANE, SURROUND
from stripscan.stages.tile.messages import SPOT
from stripscan.stages.tile.noise import lane_factors, lane_roughness, quantile, sample_windows, sigma_and_tail
from stripscan.stages.tile.thresholds import BROAD, QUOTED, SIGMAS, WINDOWS, Noise
from stripscan.stages.track.messages import Surface

_NORMAL_25, _NORMAL_35 = 0.319, 0.454  # |x| of a standard normal x stays below each with the probability that names it
_BLOCKS = [(window.rows // 2, window.cols // 2) for window in WINDOWS]
_TAIL_SLACK = 0.02  # the sampling error of the tail's weight
_BROAD_FACTOR = 2.5
_MAX_CLUTTER = 1.45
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
        self._crop = surface.crop
        grids = {(2, 2): finest}
        # For each shape of window: the grid of which 2×2 blocks make it, and the size of a block.
        self._blocks = [(_grid(grids, *block), *block) for block in _BLOCKS]
        self._surround = cv2.medianBlur(_grid(grids, SURROUND, SURROUND), 5)
        self._nothing = np.zeros(self._surround.shape, np.int16)
        self._spots = _grid(grids, SPOT, SPOT).shape

    def noise(self) -> Noise:
        """Measure the band's noise."""
        sigmas, tails = np.zeros(len(WINDOWS)), []
        lanes = lane_factors(lane_roughness(self._blocks[QUOTED][0], LANE // self._blocks[QUOTED][2]))
        if self._crop:
            # Here even the quantiles are the defect's. Most defects run along the strip, so cancel them that way.
            for index, window in enumerate(WINDOWS):
                samples = sample_windows(*self._blocks[index], self._nothing, 2 * MARGIN // window.rows)
                sigmas[index] = quantile(samples, 0.35) / _NORMAL_35 / np.sqrt(2) * _CROP_SIGMAS / SIGMAS
            return Noise(sigmas, 1.0, np.ones_like(lanes))
        for index, window in enumerate(WINDOWS):
            sigma, tail = sigma_and_tail(sample_windows(*self._blocks[index], self._surround, 0), window.floor, SIGMAS)
            if index == BROAD:
                # The surround takes in some of this window's noise, but without it a patch may be most of the samples.
                plain = sample_windows(*self._blocks[index], self._nothing, 0)
                sigma = min(quantile(plain, 0.25) / _NORMAL_25, _BROAD_FACTOR * sigma)
            else:
                tails.append(tail)
            sigmas[index] = sigma
        clutter = min(max(sorted(tails)[len(tails) // 2] - _TAIL_SLACK, 1), _MAX_CLUTTER)
        return Noise(sigmas, clutter, lanes)

    def test(self, limits: np.ndarray, windows: range = range(len(WINDOWS))) -> Evidence | None:
        """Test every window against its shape's and lane's limit. Return None if not one is even weak evidence."""
        evidence = Evidence(*np.zeros((2, *self._spots), np.int16))
        marked = 0
        for index in windows:
            # A broad stain is its own surround, so it is compared with the clean level alone.
            surround = self._nothing if index == BROAD else self._surround
            marked += kernels.mark_windows(*self._blocks[index], surround, limits[index], *evidence)
        return evidence if marked else None


def _grid(grids: dict[tuple[int, int], np.ndarray], rows: int, cols: int) -> np.ndarray:
    """The means of blocks of this size, from the finer ``grids``, to which it and those on the way are added."""
    if (rows, cols) not in grids:
        if rows > cols:
            grids[rows, cols] = kernels.halve_rows(_grid(grids, rows // 2, cols))
        else:
            grids[rows, cols] = kernels.halve_cols(_grid(grids, rows, cols // 2))
    return grids[rows, cols]


def clear_lane(picture: np.ndarray, start: np.ndarray, stop: np.ndarray) -> None:
    """Zero the columns [start[row], stop[row]) of each row."""
    first, last = max(int(start.min()), 0), min(int(stop.max()), picture.shape[1])
    if first < last:
        cols = np.arange(first, last)
        picture[: len(start), first:last][(cols >= start[:, None]) & (cols < stop[:, None])] = 0
