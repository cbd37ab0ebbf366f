"""What the network is shown, in training and on the line alike."""

import cv2
import numpy as np

CHANNELS = 2
_NOISE_FLOOR = 0.004  # one 8-bit step, so that a flat tile is not blown up
_DARK_FLOOR = 0.03


def mean_and_spread(picture: np.ndarray) -> tuple[float, float]:
    mean, spread = cv2.meanStdDev(picture)
    return float(mean[0, 0]), float(spread[0, 0])


def detail_of(grey: np.ndarray) -> np.ndarray:
    """A tile less its shading, which is what varies over about 50 px or more."""
    shading = cv2.blur(cv2.resize(grey, (10, 10), interpolation=cv2.INTER_AREA), (3, 3), borderType=cv2.BORDER_REFLECT)
    return cv2.subtract(grey, cv2.resize(shading, grey.shape[::-1]))


def network_input(grey: np.ndarray, clean_level: float | None, out: np.ndarray) -> None:
    """Fill ``out`` (CHANNELS, rows, cols) with two views of a float32 tile, neither of which depends on exposure.

    The first is its detail, in units of the detail's own spread, which shows faint marks under any shading. The second
    is contrast against clean strip, which tells a faint mark from a strong one and shows a patch that fills the tile.
    """
    detail = detail_of(grey)
    level = cv2.mean(grey)[0] if clean_level is None else clean_level
    np.multiply(detail, 1 / (mean_and_spread(detail)[1] + _NOISE_FLOOR), out=out[0])
    np.multiply(grey - level, 4 / (level + _DARK_FLOOR), out=out[1])
    np.clip(out, -8, 8, out=out)
