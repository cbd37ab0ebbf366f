"""From grey to contrast: the clean level taken out, the grain smoothed away, and the result scaled to its peak."""

from typing import NamedTuple

import cv2
import numpy as np

from stripscan.stages.jit import array, kernel

_FAINTEST = 1e-3  # of the grey range; a tile with no more than this is flat
_BRIGHT_SKEW = 0.3  # rough dark patches are skewed a little either way, bright marks strongly
_TILT_SHARE = 0.75  # how much of a lone tile's fitted tilt, and of its curvature, is taken for lighting
_CURVE_SHARE = 0.25
_LEVEL_RANK = 0.5
_LONE_BLUR_PX = 2.0
_STRIP_BLUR_PX = 0.7
_GRAIN_BLUR_PX = 16.0  # more blur for each unit of grain / peak
_STRIP_GRAIN_BLUR_PX = 8.0
_MAX_BLUR_PX = 5.0
_STRETCH_POWER = 0.6
_MAX_STRETCH = 3.0
_LONE_SHADING = (-0.026, 0.144)  # of the level: what smooth shading may amount to, against and with the polarity
_STRIP_SHADING = 0.2  # of the peak
_LEAST_PEAK_NOISES = 6.0
_PLAIN_NOISES = 8.0  # a defect this many times the noise, and with this contrast, is fully salient beside any other
_PLAIN_CONTRAST = 0.16


class Contrast(NamedTuple):
    """A tile's contrast, in units of its peak."""

    smooth: np.ndarray  # (200, 200)
    detail: np.ndarray  # (100, 100), not smoothed
    shading: tuple[float, float]  # the range within which a smooth part of it may be put down to the background


def halve(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def blur(image: np.ndarray, across_px: float, along_px: float) -> np.ndarray:
    """A Gaussian blur, cut off at 2.5 σ."""
    size = (2 * int(2.5 * across_px + 0.5) + 1, 2 * int(2.5 * along_px + 0.5) + 1)
    return cv2.GaussianBlur(image, size, sigmaX=across_px, sigmaY=along_px, borderType=cv2.BORDER_REFLECT)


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
def _skew(image: np.ndarray) -> float:
    squares = cubes = np.float32(0)
    values = image.reshape(-1)
    for i in range(len(values)):
        squares += values[i] * values[i]
        cubes += values[i] * values[i] * values[i]
    return float(cubes * np.sqrt(len(values)) / (squares**1.5 + 1e-20))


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


def _lighting(small: np.ndarray) -> np.ndarray:
    """Part of the tilt and curvature of a small square image. Fitting them in full would swallow a broad patch."""
    line = np.linspace(-1, 1, len(small))
    basis = np.stack([line, line * line - (line * line).mean()])
    basis /= np.sqrt((basis * basis).sum(axis=1, keepdims=True))
    fit = (basis.T * (_TILT_SHARE, _CURVE_SHARE)) @ basis
    lighting: np.ndarray = np.add.outer(fit @ small.mean(axis=1), fit @ small.mean(axis=0)).astype(np.float32)
    return lighting


def _quantile(values: np.ndarray, share: float) -> float:
    rank = int(share * values.size)
    return float(np.partition(values, rank, axis=None)[rank])


def lone_contrast(grey: np.ndarray) -> Contrast:
    """For a tile whose clean level is unknown. Its defects are taken to be all dark or all bright, and come out positive."""
    small = halve(halve(grey))
    compressed = np.sqrt(np.maximum(small, 0))
    polarity = 1 if _skew(compressed - blur(compressed, 4, 4)) > _BRIGHT_SKEW else -1
    tiny = halve(small)
    level = _lighting(tiny)
    level += polarity * _quantile(polarity * (tiny - level), _LEVEL_RANK)
    contrast = cv2.resize(level, grey.shape)
    contrast = grey - contrast if polarity > 0 else contrast - grey

    detail = halve(contrast)
    small = halve(detail)
    grain, _ = _grain_and_direction(detail)
    _, direction = _grain_and_direction(small)
    width_px = min(_LONE_BLUR_PX + _GRAIN_BLUR_PX * grain / max(float(small.max()), _FAINTEST), _MAX_BLUR_PX)
    stretch = min(max(direction**_STRETCH_POWER, 1 / _MAX_STRETCH), _MAX_STRETCH)
    smooth = blur(contrast, width_px / stretch, width_px * stretch)
    height = peak(smooth)
    gain = 1 / height if height > _FAINTEST else 0.0
    low, high = (share * float(level.mean()) * gain for share in _LONE_SHADING)
    return Contrast(smooth * gain, detail * gain, (low, high))


def strip_contrast(grey: np.ndarray, level: np.ndarray) -> Contrast:
    """For a tile whose clean level is known. Dark defects come out negative and bright ones positive."""
    contrast = grey - level
    detail = halve(contrast)
    grain, _ = _grain_and_direction(detail)
    strongest = max(cv2.norm(halve(detail), cv2.NORM_INF), _FAINTEST)
    width_px = min(_STRIP_BLUR_PX + _STRIP_GRAIN_BLUR_PX * grain / strongest, _MAX_BLUR_PX)
    smooth = blur(contrast, width_px, width_px)
    height = peak(np.abs(smooth))
    # Differences between distant pixels measure the noise even inside a patch that fills the tile.
    samples = smooth[4::8, 4::8]
    noise = 1.05 * _quantile(np.abs(samples[1:, 1:] - samples[:-1, :-1]), 0.5)
    plain = max(_PLAIN_NOISES * noise, _PLAIN_CONTRAST * float(level[4::8, 4::8].mean()), _FAINTEST)
    bulk = abs(_quantile(samples, 0.5))
    unit = max(min(height, plain), min(_LEAST_PEAK_NOISES * noise, height if bulk > noise else np.inf))
    gain = 1 / unit if height > _FAINTEST else 0.0
    return Contrast(smooth * gain, detail * gain, (-_STRIP_SHADING, _STRIP_SHADING))


def paper_contrast(grey: np.ndarray) -> Contrast:
    """Section 4.1: grey less its mean."""
    contrast = grey - grey.mean()
    smooth = blur(contrast, 1.5, 1.5)
    height = peak(np.abs(smooth))
    gain = 1 / height if height > _FAINTEST else 0.0
    return Contrast(smooth * gain, halve(contrast) * gain, (0.0, 0.0))
