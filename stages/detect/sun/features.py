"""The feature maps of a tile or a photograph, at half its size."""

from collections.abc import Iterable

import cv2
import numpy as np

from stripscan.stages.detect.interface import Arrays
from stripscan.stages.detect.sun.contrast import contrast
from stripscan.stages.detect.sun.corrosion import colour_bins, roughness
from stripscan.stages.detect.sun.symmetry import symmetry

PHOTOGRAPH_PX = 640  # the long side at which a photograph is examined, as in Itti's model
_DARK = 0.05  # keeps the logarithm of black finite
_GRID, _MEDIAN = 25, 19  # the lighting is a running median over this many cells of a grid this fine


def measure(grey: np.ndarray, level: np.ndarray | None, colour: np.ndarray | None, names: Iterable[str]) -> Arrays:
    """The named features. Without a ``level``, the clean surface's brightness is estimated from the picture."""
    half = _halved(grey)
    logarithm = cv2.log(np.maximum(half, 0) + _DARK)
    lighting = _lighting(logarithm) if level is None else cv2.log(np.maximum(_halved(level), 0) + _DARK)
    rgb = None if colour is None else _halved(colour) * np.float32(1 / 255)
    recipes = {
        "contrast": lambda: contrast(logarithm - lighting, rgb),
        "symmetry": lambda: symmetry(logarithm),
        "roughness": lambda: cv2.resize(roughness(grey), half.shape[::-1]),
        "colour": lambda: colour_bins(cv2.merge([half] * 3) if rgb is None else rgb),
    }
    return {name: recipes[name]() for name in names}  # type: ignore[no-untyped-call]


def measure_photograph(colour: np.ndarray, names: Iterable[str]) -> Arrays:
    """The same for a whole RGB picture of any size."""
    scale = min(PHOTOGRAPH_PX / max(colour.shape[:2]), 1)
    size = [max(round(side * scale), 2) for side in colour.shape[1::-1]]
    small = cv2.resize(colour, size, interpolation=cv2.INTER_AREA)
    return measure(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY) * np.float32(1 / 255), None, small, names)


def _halved(picture: np.ndarray) -> np.ndarray:
    return cv2.resize(picture, (picture.shape[1] // 2, picture.shape[0] // 2), interpolation=cv2.INTER_AREA)


def _lighting(picture: np.ndarray) -> np.ndarray:
    grid = cv2.resize(picture, (_GRID, _GRID), interpolation=cv2.INTER_AREA)
    low, high, *_ = cv2.minMaxLoc(grid)
    step = max(high - low, 1e-6) / 255  # OpenCV's wide median takes only bytes
    rim = _MEDIAN // 2
    padded = cv2.copyMakeBorder(cv2.convertScaleAbs(grid - low, alpha=1 / step), rim, rim, rim, rim, cv2.BORDER_REFLECT)
    median = cv2.medianBlur(padded, _MEDIAN)[rim:-rim, rim:-rim].astype(np.float32)
    return cv2.resize(cv2.blur(median, (3, 3)) * step + low, picture.shape[::-1])
