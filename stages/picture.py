"""The picture that goes with a piece of a defect."""

import math

import cv2
import numpy as np

from stripscan.stages.messages import Picture

_MAX_AREA_PX = 256 * 256


def encode_picture(grey: np.ndarray, saliency: np.ndarray, mask: np.ndarray, row0: int, col0: int) -> Picture:
    """Three uint8 panels of one size, of which the mask is 0 or 1, whose corner lies at this place in the coil."""
    panels = [grey, saliency, mask * np.uint8(255)]
    height, width = grey.shape
    step = math.ceil(math.sqrt(height * width / _MAX_AREA_PX))
    if step > 1:
        size = -(-width // step), -(-height // step)
        panels = [cv2.resize(panel, size, interpolation=cv2.INTER_AREA) for panel in panels]
    _, png = cv2.imencode(".png", np.concatenate(panels, axis=1))
    return Picture(row0, col0, step, png.tobytes())
