"""From grey to contrast: the clean level taken out, the grain smoothed away, and the result scaled to its peak."""

from typing import NamedTuple

import numpy as np
from numba import float32, int64

from stripscan.stages.features.imaging import blur, halve
from stripscan.stages.jit import array, kernel
from stripscan.stages.series import median

_FAINTEST = 1e-3  # of the grey range; a tile with no more contrast than this is flat
_MAX_BLUR_PX = 5.0

_BRIGHT_SKEW = 0.3  # rough dark patches are skewed a little either way, bright marks strongly
_TILT_SHARE = 0.65  # how much of a lone tile's fitted tilt, and of its curvature, is taken for lighting
_CURVE_SHARE = 0.33
_LONE_BLUR_PX = 2.0
_LONE_GRAIN_BLUR_PX = 12.0  # more blur for each unit of grain / peak
_STRETCH_POWER = 0.3  # the blur is drawn out in the direction that the picture's marks run
_MAX_STRETCH = 3.0
_LONE_SHADING = (-0.02, 0.16)  # of the level: what smooth shading may amount to, against and with the polarity

_STRIP_BLUR_PX = 0.5
_STRIP_GRAIN_BLUR_PX = 5.0
_STRIP_SHADING = 0.1  # of the peak
_LEAST_PEAK_NOISES = 6.0  # keeps the map of clean strip dim
_FILLED_NOISES = 2.0  # a median this far from the clean level means that a patch fills most of the tile
_PLAIN_NOISES = 8.0  # a defect this many times the noise, and with this contrast, is fully salient beside any other
_PLAIN_CONTRAST = 0.16
_NOISE_PER_DIFFERENCE = 1.05  # a Gaussian's σ over the median difference between two samples of it


class Contrast(NamedTuple):
    """A tile's contrast, in units of its peak."""

    smooth: np.ndarray  # (200, 200)
    detail: np.ndarray  # (100, 100), not smoothed
    shading: tuple[float, float]  # the range within which a smooth part of it may be put down to the background


@kernel((array("float32", 2),))
def peak(image: np.ndarray) -> float:
    """The height of what stands out above zero: between the maximum and the level of the bulk, Σv⁴ / Σv³."""
    cubes = fourths = np.float32(0)
    values = image.reshape(-1)
    top = np.int32(0)
    bits = values.view(np.int32)  # positive floats sort like their bits, and an integer maximum vectorises
    for i in range(len(values)):
        v = max(values[i], np.float32(0))
        cubes += v * v * v
        fourths += v * v * v * v
        top = max(top, bits[i])
    return float(np.sqrt(fourths / cubes * np.int32(top).view(np.float32))) if cubes > 0 else 0.0


@kernel((array("float32", 2),))
def _moments(image: np.ndarray) -> tuple[float, float]:
    """The mean square and the mean cube."""
    squares = cubes = np.float32(0)
    values = image.reshape(-1)
    for i in range(len(values)):
        squares += values[i] * values[i]
        cubes += values[i] * values[i] * values[i]
    return float(squares / len(values)), float(cubes / len(values))


@kernel((array("float32", 2),))
def _grain_and_direction(image: np.ndarray) -> tuple[float, float]:
    """The mean size of pixel-to-pixel noise, and how much more the image varies along its rows than its columns."""
    grain = across = along = np.float32(0)
    two = np.float32(2)
    for y in range(len(image) - 2):
        above, row, below = image[y], image[y + 1], image[y + 2]
        for x in range(len(row) - 2):
            left, right = above[x] + below[x], above[x + 2] + below[x + 2]
            grain += abs(left + right - two * (above[x + 1] + below[x + 1] + row[x] + row[x + 2] - two * row[x + 1]))
            sideways = right - left + two * (row[x + 2] - row[x])
            down = below[x] - above[x] + below[x + 2] - above[x + 2] + two * (below[x + 1] - above[x + 1])
            across += sideways * sideways
            along += down * down
    return float(grain / (6 * (len(image) - 2) ** 2)), float((across + 1e-12) / (along + 1e-12))


@kernel((array("float32", 1), float32, float32, int64))
def _lighting(profile: np.ndarray, tilt_share: float, curve_share: float, size: int) -> np.ndarray:
    """Shares of the slope and curvature of a profile, at ``size`` points. A full fit would swallow a broad patch."""
    tilt = curve = 0.0
    for i in range(len(profile)):  # projections on the Legendre polynomials of degree 1 and 2
        x = (2 * i + 1) / len(profile) - 1
        tilt += tilt_share * 3 * profile[i] * x / len(profile)
        curve += curve_share * 5 * profile[i] * (1.5 * x * x - 0.5) / len(profile)
    out = np.empty(size, np.float32)
    for i in range(size):
        x = (2 * i + 1) / size - 1
        out[i] = tilt * x + curve * (1.5 * x * x - 0.5)
    return out


@kernel((array("float32", 2), array("float32", 1), array("float32", 1), float32))
def _less_lighting(grey: np.ndarray, by_row: np.ndarray, by_col: np.ndarray, polarity: float) -> np.ndarray:
    out = np.empty(grey.shape, np.float32)
    for y in range(len(grey)):
        for x in range(grey.shape[1]):
            out[y, x] = (grey[y, x] - by_row[y] - by_col[x]) * polarity
    return out


def _median(values: np.ndarray) -> float:
    return median(values.ravel())


def _gain(height: float, unit: float) -> float:
    return 1 / unit if height > _FAINTEST else 0.0


def _polarity(small: np.ndarray) -> int:
    """1 if a tile's marks are bright and -1 if dark, from the skew of its 50 × 50 version."""
    compressed = np.sqrt(np.maximum(small, 0))
    variance, third = _moments(compressed - blur(compressed, 4, 4))
    grain, _ = _grain_and_direction(compressed)
    # Noise dilutes the skew, so the bar is lowered by the noise's share of the variance.
    marks = max(variance - np.pi / 2 * grain**2, 0.1 * variance)
    return 1 if third > _BRIGHT_SKEW * marks * variance**0.5 else -1


def lone_contrast(grey: np.ndarray) -> Contrast:
    """For a tile whose clean level is unknown. Its defects, all dark or all bright, come out positive."""
    small = halve(halve(grey))
    polarity = _polarity(small)
    mean = float(small.sum()) / small.size
    by_row, by_col = (
        _lighting(small.sum(axis) / len(small) - mean, _TILT_SHARE, _CURVE_SHARE, len(grey)) for axis in (1, 0)
    )
    offset = _median(_less_lighting(halve(small), by_row[4::8].copy(), by_col[4::8].copy(), polarity))
    level = polarity * offset
    contrast = _less_lighting(grey, by_row + level, by_col, polarity)

    detail = halve(contrast)
    small = halve(detail)
    grain, _ = _grain_and_direction(detail)
    _, direction = _grain_and_direction(small)
    width_px = min(_LONE_BLUR_PX + _LONE_GRAIN_BLUR_PX * grain / max(float(small.max()), _FAINTEST), _MAX_BLUR_PX)
    stretch = min(max(direction**_STRETCH_POWER, 1 / _MAX_STRETCH), _MAX_STRETCH)
    smooth = blur(contrast, width_px / stretch, width_px * stretch)
    height = peak(smooth)
    gain = _gain(height, height)
    low, high = (share * level * gain for share in _LONE_SHADING)
    return Contrast(smooth * gain, detail * gain, (low, high))


def strip_contrast(grey: np.ndarray, level: np.ndarray) -> Contrast:
    """For a tile whose clean level is known. Dark defects come out negative and bright ones positive."""
    contrast = grey - level
    detail = halve(contrast)
    grain, _ = _grain_and_direction(detail)
    strongest = max(float(np.abs(halve(detail)).max()), _FAINTEST)
    width_px = min(_STRIP_BLUR_PX + _STRIP_GRAIN_BLUR_PX * grain / strongest, _MAX_BLUR_PX)
    smooth = blur(contrast, width_px, width_px)
    height = peak(np.abs(smooth))
    # Differences between distant pixels measure the noise even inside a patch that fills the tile.
    samples = smooth[4::8, 4::8]
    noise = _NOISE_PER_DIFFERENCE * _median(np.abs(samples[1:, 1:] - samples[:-1, :-1]))
    plain = max(_PLAIN_NOISES * noise, _PLAIN_CONTRAST * _median(level[4::8, 4::8]), _FAINTEST)
    unit = max(min(height, plain), _LEAST_PEAK_NOISES * noise)
    if (bulk := abs(_median(samples))) > _FILLED_NOISES * noise:
        unit = min(unit, max(bulk, _FAINTEST))
    gain = _gain(height, unit)
    return Contrast(smooth * gain, detail * gain, (-_STRIP_SHADING, _STRIP_SHADING))


def paper_contrast(grey: np.ndarray) -> Contrast:
    """Section 4.1: grey less its mean."""
    contrast = grey - grey.mean()
    smooth = blur(contrast, 1.5, 1.5)
    height = peak(np.abs(smooth))
    gain = _gain(height, height)
    return Contrast(smooth * gain, halve(contrast) * gain, (0.0, 0.0))
