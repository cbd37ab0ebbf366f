"""A detector takes whole tiles, though a picture may end in mid-tile."""

import cv2
import numpy as np

from stripscan.stages.messages import TILE


def mirrored(part: np.ndarray) -> np.ndarray:
    """Fill a whole tile from its top left part."""
    if part.shape[:2] == (TILE, TILE):
        return part
    return cv2.copyMakeBorder(part, 0, TILE - part.shape[0], 0, TILE - part.shape[1], cv2.BORDER_REFLECT)
