"""Otsu's threshold of a saliency map."""

import cv2
import numpy as np


def otsu_mask(saliency: np.ndarray) -> np.ndarray:
    """The pixels of one 8-bit map that lie above Otsu's threshold. A flat map has none."""
    if saliency.size == 0 or saliency.min() == saliency.max():
        return np.zeros(saliency.shape, bool)
    threshold, _ = cv2.threshold(saliency.reshape(1, -1), 0, 255, cv2.THRESH_BINARY | cv2.THRESH_OTSU)
    return saliency > int(threshold)
