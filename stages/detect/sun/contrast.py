"""Contrast: the centre-surround model of Itti, Koch and Niebur (1998), on intensity, colour and orientation."""

import cv2
import numpy as np

_LARGE = 160  # a map this large has room for a third centre scale
_SURROUND_STEPS = (3, 4)  # pyramid levels from a centre to its surrounds
_BROAD_WEIGHT = 3
_NEIGHBOURS = np.ones((3, 3), np.uint8)


def _gabor_pairs() -> list[tuple[np.ndarray, np.ndarray]]:
    pairs = []
    for angle in np.radians([0, 45, 90, 135]):
        even, odd = (cv2.getGaborKernel((5, 5), 1.3, angle, 4.5, 1, phase, cv2.CV_32F) for phase in (0, np.pi / 2))
        even -= even.mean()
        pairs.append((even / np.abs(even).sum(), odd / np.abs(odd).sum()))
    return pairs


_GABOR_PAIRS = _gabor_pairs()


def pyramid(picture: np.ndarray, levels: int) -> list[np.ndarray]:
    """Halve it again and again. Areas are averaged, so that each level stays centred on the last."""
    result = [picture]
    for _ in range(levels - 1):
        height, width = result[-1].shape
        smooth = cv2.GaussianBlur(result[-1], (3, 3), 0)
        result.append(cv2.resize(smooth, ((width + 1) // 2, (height + 1) // 2)))
    return result


def resized(picture: np.ndarray, like: np.ndarray) -> np.ndarray:
    return picture if picture.shape == like.shape else cv2.resize(picture, like.shape[::-1])


def promote_peaks(feature: np.ndarray) -> np.ndarray:
    """Itti's N(·): weigh a map by (1 - m̄/M)², where M is its maximum and m̄ the mean of its other local maxima.

    Itti first stretches the map to a fixed range. Here it keeps its units, so that a clean surface stays dark.
    """
    peaks = feature[feature == cv2.dilate(feature, _NEIGHBOURS)]
    top = float(peaks.max())
    others = (float(peaks.sum()) - top) / max(len(peaks) - 1, 1)
    return feature * (1 - others / top) ** 2 if top > 0 else feature


def contrast(intensity: np.ndarray, rgb: np.ndarray | None) -> np.ndarray:
    """The sum of the conspicuity maps. ``intensity`` is 0 on clean surface; ``rgb`` is float32, of the same size."""
    centres = 2 if min(intensity.shape) < _LARGE else 3
    levels = pyramid(intensity, centres + _SURROUND_STEPS[-1])
    total = _conspicuity(levels)
    total += resized(orientation_conspicuity(levels[1]), total)
    if rgb is not None:
        for opponent in _opponents(rgb):
            total += _conspicuity(pyramid(opponent - np.median(opponent[::4, ::4]), len(levels)))
    return total


def orientation_conspicuity(picture: np.ndarray) -> np.ndarray:
    """Σ N(centre - surround) of the Gabor energy in four directions."""
    total = np.zeros_like(picture)
    for even, odd in _GABOR_PAIRS:
        energy = cv2.magnitude(cv2.filter2D(picture, -1, even), cv2.filter2D(picture, -1, odd))
        total += promote_peaks(np.maximum(energy - cv2.blur(energy, (15, 15)), 0))
    return total


def _conspicuity(levels: list[np.ndarray]) -> np.ndarray:
    """Σ N(centre - surround) over the scales. Zero, the clean surface, is the widest surround of all.

    On-centre and off-centre responses compete, or every dark mark would have a salient bright halo.
    """
    # N(·) silences a patch that fills the map, which is all equal peaks, so one coarse scale goes in without it.
    on, off = (resized(np.maximum(sign * levels[2], 0), levels[0]) for sign in (_BROAD_WEIGHT, -_BROAD_WEIGHT))
    for centre in range(len(levels) - _SURROUND_STEPS[-1]):
        here = levels[centre] if centre else cv2.GaussianBlur(levels[0], (5, 5), 0.8)
        differences = [here - resized(levels[centre + step], here) for step in _SURROUND_STEPS] + [2 * here]
        above = np.maximum(differences, 0).sum(0)
        on += resized(promote_peaks(above), on)
        off += resized(promote_peaks(above - sum(differences)), off)
    on_vigour, off_vigour = (float(np.vdot(side * side, side)) + 1e-12 for side in (on, off))
    most = max(on_vigour, off_vigour)
    return cv2.addWeighted(on, (on_vigour / most) ** 2, off, (off_vigour / most) ** 2, 0)


def _opponents(rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Red against green and blue against yellow, from Itti's broadly tuned channels. Dark pixels have no hue."""
    r, g, b = cv2.split(rgb)
    brightness = (r + g + b) / 3
    scale = (brightness > brightness.max() / 10) / np.maximum(brightness, 1e-3)
    red, green, blue = (np.maximum(own - (one + other) / 2, 0) for own, one, other in ((r, g, b), (g, r, b), (b, r, g)))
    yellow = np.maximum((r + g) / 2 - np.abs(r - g) / 2 - b, 0)
    return (red - green) * scale, (blue - yellow) * scale
