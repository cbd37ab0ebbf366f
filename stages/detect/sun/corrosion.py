"""Roughness and colour, which the paper proposes for corrosion: rust is rough and reddish."""

import cv2
import numpy as np

from stripscan.stages.jit import array, kernel

COLOUR_BINS = 16  # a side of the colour plane
WINDOW, STEP, GREYS = 16, 8, 32


@kernel((array("uint8", 2), array("float32", 2, writable=True)))
def _cooccurrence_energy(greys: np.ndarray, out: np.ndarray) -> None:
    """Σ p(a, b)² of each window, where p counts pixels of grey a with b to their right or below."""
    pairs = np.zeros(GREYS * GREYS, np.int32)
    for row in range(out.shape[0]):
        for col in range(out.shape[1]):
            pairs[:] = 0
            for y in range(row * STEP, row * STEP + WINDOW):
                for x in range(col * STEP, col * STEP + WINDOW):
                    pairs[greys[y, x] * GREYS + greys[y, x + 1]] += 1
                    pairs[greys[y, x] * GREYS + greys[y + 1, x]] += 1
            squares = 0
            for count in pairs:
                squares += int(count) ** 2
            out[row, col] = squares / (2 * WINDOW * WINDOW) ** 2


def roughness(grey: np.ndarray) -> np.ndarray:
    """-log of the co-occurrence energy, from 0 for a flat window to 1, for every STEP pixels of a 0..1 picture."""
    greys = np.clip(grey * GREYS, 0, GREYS - 1).astype(np.uint8)
    out = np.empty((-(-grey.shape[0] // STEP), -(-grey.shape[1] // STEP)), np.float32)
    before = (WINDOW - STEP) // 2
    _cooccurrence_energy(cv2.copyMakeBorder(greys, before, WINDOW, before, WINDOW, cv2.BORDER_REFLECT), out)
    return np.log(out) / np.float32(-np.log(2 * WINDOW * WINDOW))


def colour_bins(rgb: np.ndarray) -> np.ndarray:
    """Each pixel's cell in the hue-saturation disc, as uint8. The radius is √saturation, for detail in dull colours."""
    hue, saturation, value = cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV))
    radius = np.sqrt(saturation * (value > 0.08))  # near black, hue is noise
    x, y = (
        ((axis + 1) * (COLOUR_BINS / 2)).clip(0, COLOUR_BINS - 1).astype(np.uint8)
        for axis in cv2.polarToCart(radius, hue, angleInDegrees=True)
    )
    bins: np.ndarray = y * COLOUR_BINS + x
    return bins
