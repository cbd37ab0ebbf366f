"""Symmetry: the isotropic operator of Kootstra, Nederveen and de Boer (2008), summed over scales."""

import cv2
import numpy as np

from stripscan.stages.detect.sun.contrast import promote_peaks, pyramid, resized
from stripscan.stages.jit import array, kernel

RADIUS = 4  # of the square of pixel pairs, at each level
SIGMA = 4.0  # of the weight on a pair's distance
_LEVELS = 4
GRADIENT_GAIN = 8.0  # a step of 12% of the clean level gives a gradient of about 1, where log(1 + m) bends


@kernel((array("float32", 2), array("float32", 2), array("float32", 2), array("float32", 2, writable=True)))
def _sum_pairs(weight: np.ndarray, unit_x: np.ndarray, unit_y: np.ndarray, out: np.ndarray) -> None:
    """Σ d(i, j) c(i, j) wᵢ wⱼ over the pairs opposite each other about a pixel. The inputs are padded by RADIUS.

    With γ a gradient's angle to the line through the pair, c = (1 - cos(γᵢ + γⱼ))(1 - cos(γᵢ - γⱼ)), which equals
    (cos γᵢ - cos γⱼ)², so no angle is ever computed.
    """
    height, width = out.shape
    for dy in range(RADIUS + 1):
        for dx in range(-RADIUS if dy else 1, RADIUS + 1):
            length = np.hypot(dx, dy)
            along_x, along_y = np.float32(dx / length), np.float32(dy / length)
            nearness = np.float32(np.exp(-2 * length**2 / SIGMA**2))
            for row in range(height):
                i, j, at_i, at_j = row + RADIUS + dy, row + RADIUS - dy, RADIUS + dx, RADIUS - dx
                w_i, x_i, y_i = weight[i, at_i:], unit_x[i, at_i:], unit_y[i, at_i:]
                w_j, x_j, y_j = weight[j, at_j:], unit_x[j, at_j:], unit_y[j, at_j:]
                for col in range(width):
                    facing = (x_i[col] - x_j[col]) * along_x + (y_i[col] - y_j[col]) * along_y
                    out[row, col] += nearness * facing * facing * w_i[col] * w_j[col]


def isotropic_symmetry(picture: np.ndarray) -> np.ndarray:
    """The operator at one scale."""
    padded = cv2.copyMakeBorder(picture, RADIUS, RADIUS, RADIUS, RADIUS, cv2.BORDER_REPLICATE)
    dx, dy = (cv2.Sobel(padded, -1, *order, scale=GRADIENT_GAIN / 4) for order in ((1, 0), (0, 1)))
    magnitude = cv2.magnitude(dx, dy) + np.float32(1e-6)
    out = np.zeros_like(picture)
    _sum_pairs(cv2.log(magnitude + 1), dx / magnitude, dy / magnitude, out)
    return out


def symmetry(intensity: np.ndarray) -> np.ndarray:
    """The symmetry map, from every level of the pyramid but the finest, which holds mostly texture."""
    levels = pyramid(intensity, _LEVELS)[1:]
    total = np.zeros_like(levels[0])
    for level in levels:
        total += resized(promote_peaks(isotropic_symmetry(level)), total)
    return resized(total, intensity)
