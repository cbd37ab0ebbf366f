"""From the decomposition to a saliency map: Eq. 26 on superpixels, then refinement of pixels."""

from typing import NamedTuple

import numpy as np
from numba import boolean, float32
from numba.core.types import UniTuple

from stripscan.stages.detect.dlrsd.solver import solve_on_graph
from stripscan.stages.features.contrast import peak
from stripscan.stages.features.imaging import blur, enlarge
from stripscan.stages.jit import array, kernel

_RIDGE = 1e-4  # Eq. 26 is singular where both weights vanish
_SPREAD_CELLS = 1.5  # blurs the borders of superpixels, in cells of 4 px
_NEAR_PX = 2  # how far blur spreads a thin defect
_TAIL = 0.1  # the share of the grey range that keeps ranking pixels below the ramp
_TAIL_START = -0.2


class Blend(NamedTuple):
    """A pixel's evidence is contrast × (alone + backed × s) + region × s, where s is its superpixels' Eq. 26."""

    alone: float
    backed: float
    region: float
    start: float  # saliency rises between these two values of the evidence
    end: float


LONE = Blend(alone=0.29, backed=0.41, region=0.33, start=0.13, end=0.78)
STRIP = Blend(alone=0.88, backed=0.1, region=0.08, start=0.32, end=0.7)


@kernel((array("float32", 2), array("float32", 2), float32, array("float32", 1), boolean))
def split(
    d: np.ndarray, s: np.ndarray, scale: float, limits: np.ndarray, one_polarity: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each superpixel's shading, and its foreground value F from 0 to 1 (section 4.2).

    The shading is the grey of the smooth part S, within ``limits``. The foreground is the largest feature of what
    is left: the sparse part L, and any grey too strong to be shading.
    """
    shading, foreground = np.empty(len(d), np.float32), np.empty(len(d), np.float32)
    top = np.float32(1e-3 * scale)  # so that rounding errors are never stretched into a foreground
    for k in range(len(d)):
        shading[k] = min(max(s[k, 0] / scale, limits[0]), limits[1])
        grey = d[k, 0] - shading[k] * scale
        largest = max(grey, np.float32(0)) if one_polarity else abs(grey)
        for i in range(1, d.shape[1]):
            largest = max(largest, d[k, i] - s[k, i])
        foreground[k], top = largest, max(top, largest)
    for k in range(len(d)):  # a lone tile's peak may have been shading, so it is measured again
        foreground[k] = min(foreground[k] / (top if one_polarity else scale), 1)
    return shading, foreground


def enhance(
    foreground: np.ndarray, background: np.ndarray, weights: np.ndarray, side: int, smoothness: float
) -> np.ndarray:
    """Eq. 26: s = (Wᶠ + Wᵇ + smoothness × M)⁻¹ Wᶠ 1. The paper's smoothness is 2."""
    return solve_on_graph(foreground + background + _RIDGE, weights, side, smoothness, foreground)


def _spread(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Superpixels' values as a smooth image of the tile's size."""
    cells = blur(values.take(labels[::2, ::2]), _SPREAD_CELLS, _SPREAD_CELLS)
    return enlarge(cells, 4)


@kernel((array("float32", 2), array("float32", 2), float32, UniTuple(float32, 5), array("uint8", 2, writable=True)))
def _saliency(
    contrast: np.ndarray, regions: np.ndarray, gain: float, blend: tuple[float, ...], out: np.ndarray
) -> None:
    """Write the 8-bit map of a Blend."""
    alone, backed, region, start, end = blend
    zero, one, tail = np.float32(0), np.float32(1), np.float32(_TAIL)
    for y in range(len(out)):
        for x in range(out.shape[1]):
            evidence = contrast[y, x] * gain * (alone + backed * regions[y, x]) + region * regions[y, x]
            ramp = min(max((evidence - start) / (end - start), zero), one)
            rank = min(max(evidence - np.float32(_TAIL_START), zero), one)
            out[y, x] = np.int32(((one - tail) * ramp + tail * rank) * np.float32(255) + np.float32(0.5))


@kernel((array("float32", 2), array("float32", 2)))
def _own_heights(contrast: np.ndarray, shading: np.ndarray) -> np.ndarray:
    """The size of the contrast that shading leaves, over the largest within _NEAR_PX wherever that exceeds 1."""
    height, width = contrast.shape
    sizes = np.zeros((height + 2 * _NEAR_PX, width + 2 * _NEAR_PX), np.float32)
    for y in range(height):
        for x in range(width):
            sizes[y + _NEAR_PX, x + _NEAR_PX] = min(abs(contrast[y, x]), abs(contrast[y, x] - shading[y, x]))
    tops, out = np.empty((height, width + 2 * _NEAR_PX), np.float32), np.empty((height, width), np.float32)
    for y in range(height):
        for x in range(width + 2 * _NEAR_PX):
            top = np.float32(1)
            for i in range(2 * _NEAR_PX + 1):
                top = max(top, sizes[y + i, x])
            tops[y, x] = top
    for y in range(height):
        for x in range(width):
            top = np.float32(1)
            for i in range(2 * _NEAR_PX + 1):
                top = max(top, tops[y, x + i])
            out[y, x] = sizes[y + _NEAR_PX, x + _NEAR_PX] / top
    return out


def refine_lone(contrast: np.ndarray, labels: np.ndarray, shading: np.ndarray, s: np.ndarray, out: np.ndarray) -> None:
    """Cut the contrast that is left over the shading at about half its peak, and lower where ``s`` backs it."""
    contrast = contrast - _spread(shading, labels)
    height = peak(contrast)
    if height > 0:
        _saliency(contrast, _spread(s, labels), 1 / height, tuple(LONE), out)


def refine_strip(contrast: np.ndarray, labels: np.ndarray, shading: np.ndarray, s: np.ndarray, out: np.ndarray) -> None:
    """The same for either polarity, with each defect cut at half its own height, so that blur does not widen it."""
    if not contrast.any():
        return
    _saliency(_own_heights(contrast, _spread(shading, labels)), _spread(s, labels), 1, tuple(STRIP), out)
    if out.min() == 255:  # wholly inside a defect: Otsu's threshold needs one pixel to stand for the background
        out[0, 0] = 0
