"""What the network is shown, in training and on the line alike."""

import cv2
import numpy as np

CHANNELS = 2
_NOISE_FLOOR = 0.004  # one 8-bit step, so that a flat tile is not blown up
_DARK_FLOOR = 0.03


def network_input(grey: np.ndarray, clean_level: float | None, out: np.ndarray) -> None:
    """Fill ``out`` (CHANNELS, rows, cols) with two views of a float32 tile, neither of which depends on exposure.

    The first is in units of the tile's own spread, which shows faint marks. The second is contrast against clean
    strip, which tells a faint mark from a strong one and still shows a patch that fills the tile.
    """
    mean, spread = (float(value[0, 0]) for value in cv2.meanStdDev(grey))
    level = mean if clean_level is None else clean_level
    np.multiply(grey - mean, 1 / (spread + _NOISE_FLOOR), out=out[0])
    np.multiply(grey - level, 4 / (level + _DARK_FLOOR), out=out[1])
    np.clip(out, -8, 8, out=out)
