"""Learn a line from clean strip: the flat field, the noise, and the thresholds for a wanted false-alarm rate."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import cv2
import numpy as np

from stripscan.pipeline.errors import UserError
from stripscan.stages.messages import MARGIN, TILE, Band
from stripscan.stages.series import column_medians, running_median, runs
from stripscan.stages.tile.cutting import ignored_lanes
from stripscan.stages.tile.kernels import STRONG, extent
from stripscan.stages.tile.messages import SPOT
from stripscan.stages.tile.screen import Screen
from stripscan.stages.tile.thresholds import WINDOWS, rim_factors
from stripscan.stages.track.settings import Calibration, TrackSettings
from stripscan.stages.track.tracker import Tracker

MIN_TILES = 20
_FLAT_BANDS = 128  # the flat field is the median of at most this many bands
_SLOPE_PX = 24
_LINE_CONTRAST = 0.08
_MARGIN = 1.1  # on the fitted thresholds, for the error of the fit
_DEFECT = 1.3  # a tile this far above the fitted tail holds a defect
_MAX_DEFECT_SHARE = 0.35
_FLOOR_SHARE = 0.5  # of the default floors: no line is steadier than this


class Result(NamedTuple):
    calibration: Calibration
    clean_tiles: int
    defect_tiles: int  # set aside
    lines: list[tuple[int, int]]  # the columns of the persistent lines that the flat field excuses


def calibrate(bands: Callable[[], Iterable[Band]], settings: TrackSettings, false_alarms_per_tile: float) -> Result:
    """``bands`` is called twice: the flat field comes from the first pass, and the thresholds from the second."""
    flat = _flat_field(bands(), settings)
    peaks, noise = _tile_peaks(bands(), settings, Calibration(flat=flat))
    if len(peaks) < MIN_TILES:
        raise UserError(f"the source has {len(peaks)} tiles of strip, and calibration needs {MIN_TILES}; give more")

    clean = (peaks < _DEFECT * _tail(peaks, 1e-3, (0.15, 0.6))).all(axis=1)
    if 1 - clean.mean() > _MAX_DEFECT_SHARE:
        raise UserError(f"{1 - clean.mean():.0%} of the tiles hold a defect; calibrate on cleaner strip")
    # Real tails can be heavier than the fit, so the sample itself must meet the rate too.
    seen = np.quantile(peaks[clean], 1 - false_alarms_per_tile / len(WINDOWS), axis=0, method="higher")
    thresholds = _MARGIN * np.maximum(_tail(peaks[clean], false_alarms_per_tile), seen)
    calibration = Calibration(noise=_rounded(noise), thresholds=_rounded(thresholds), flat=flat)
    return Result(calibration, int(clean.sum()), int((~clean).sum()), _lines(np.array(flat, np.float32)))


def _flat_field(bands: Iterable[Band], settings: TrackSettings) -> tuple[float, ...]:
    """Each column's median response, relative to its row's gain."""
    tracker, responses = Tracker(settings, Calibration()), []
    for band in bands:
        surface = tracker.track(band).surface
        if surface is None:
            continue
        rows = band.above + np.flatnonzero((surface.first < surface.last)[band.above : band.above + band.rows])
        if len(rows):
            first, last = surface.first[rows].max(), surface.last[rows].min()
            response = np.full(band.pixels.shape[1], np.nan, np.float32)
            response[first:last] = column_medians(band.pixels[rows, first:last] / surface.gain[rows, None])
            responses.append(response)
        if len(responses) == _FLAT_BANDS:
            break
    if not any(np.isfinite(response).any() for response in responses):
        raise UserError("no strip could be inspected in the source; check the lamp and the exposure, or give another")
    if len({len(response) for response in responses}) > 1:
        raise UserError("the source changes its width; calibrate on pictures from one camera")
    stack = np.array(responses)
    counts = np.isfinite(stack).sum(axis=0)
    # A column that few bands saw may have shown a defect in all of them.
    known = np.flatnonzero(counts >= min(3, counts.max()))
    low, flat, high = _quartiles(stack[:, known], counts[known])
    # Where the bands disagree, a long defect was in some of them. Those that look like the neighbours are clean.
    around = running_median(flat, _SLOPE_PX)
    flat = np.where(high - low > _LINE_CONTRAST * flat, np.clip(around, low, high), flat)
    whole = np.interp(np.arange(stack.shape[1]), known, flat)
    for outside, inside in ((whole[: known[0]][::-1], flat), (whole[known[-1] + 1 :], flat[::-1])):
        # Where the strip never was, carry the falloff on for a while, so that it finds no step if it wanders there.
        near = np.median(inside[:_SLOPE_PX])
        far = np.median(inside[_SLOPE_PX : 2 * _SLOPE_PX]) if len(inside) > _SLOPE_PX else near
        reach = np.minimum(np.arange(len(outside)) / _SLOPE_PX + 0.5, 3)
        outside[:] = near * np.clip(near / max(far, 1e-3), 0.85, 1.15) ** reach
    return _rounded(np.clip(whole / max(float(np.median(flat)), 1e-3), 0.01, 100))


def _quartiles(stack: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each column's quartiles, given how many of its values are not NaN."""
    ranks = np.array([[0.25], [0.5], [0.75]]) * counts
    return np.take_along_axis(np.sort(stack, axis=0), ranks.astype(np.intp), axis=0)


def _tile_peaks(
    bands: Iterable[Band], settings: TrackSettings, calibration: Calibration
) -> tuple[np.ndarray, np.ndarray]:
    """The greatest contrast of each shape of window in each tile of strip, and the typical noise of each shape."""
    peaks: list[np.ndarray] = []
    tracker, noises = Tracker(settings, calibration), []
    for band in bands:
        surface = tracker.track(band).surface
        first, last = extent(surface.first, surface.last) if surface else (0, 0)
        if surface is None or first >= last:
            continue
        screen = Screen(band, surface, ignored_lanes(band.recipe, surface))
        noises.append(np.maximum(screen.noise().sigmas, 0.001))
        probes = (3 * noises[-1][:, None] * rim_factors(surface)).astype(np.float32)
        columns = np.arange(0, band.pixels.shape[1], TILE)
        # Tiles that are mostly background would thin out the tail.
        covered = np.minimum(columns + TILE, last) - np.maximum(columns, first) >= min(TILE, last - first) / 2
        found = np.zeros((len(columns), len(WINDOWS)))
        for index in range(len(WINDOWS)):
            if evidence := screen.test(probes, range(index, index + 1)):
                own = evidence.strength[MARGIN // SPOT :][: -(-band.rows // SPOT)].max(axis=0)
                found[:, index] = np.maximum.reduceat(own, columns // SPOT) / STRONG * 3 * noises[-1][index]
        peaks.extend(found[covered])
    return np.array(peaks).reshape(-1, len(WINDOWS)), np.median(noises, axis=0) if noises else np.zeros(len(WINDOWS))


def _tail(peaks: np.ndarray, rate: float, quantiles: tuple[float, float] = (0.3, 0.8)) -> np.ndarray:
    """The thresholds that a tile exceeds at this rate, all shapes of window together.

    The square of the greatest of many Gaussians has a Gumbel distribution. Two quantiles fix it, and ignore defects.
    """
    shares = np.array([*quantiles, 1 - rate / len(WINDOWS)])
    low, high, wanted = -np.log(-np.log(shares))
    at_low, at_high = np.quantile(peaks**2, shares[:2], axis=0)
    fitted = np.sqrt(at_high + (at_high - at_low) * (wanted - high) / (high - low))
    thresholds: np.ndarray = np.maximum(fitted, [_FLOOR_SHARE * window.floor for window in WINDOWS])
    return thresholds


def _lines(flat: np.ndarray) -> list[tuple[int, int]]:
    smooth = cv2.blur(flat[None], (129, 1))[0]
    return runs(np.abs(flat / smooth - 1) > _LINE_CONTRAST)


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    return tuple(np.round(values.astype(float), 4).tolist())
