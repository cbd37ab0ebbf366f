"""The threshold of the verdict, chosen with the clean images."""

from collections.abc import Iterable

import cv2
import numpy as np

from stripscan.stages.config import Config
from stripscan.stages.detect.example import Example
from stripscan.stages.detect.trained import TrainedDetector
from stripscan.tools.evaluation import metrics
from stripscan.tools.training.inspected import run_map

# Clean strip far outnumbers defects on a line: alarming on 1% of clean images is as bad as missing 3% of defects.
FALSE_ALARM_COST = 3.0
_CLEAN_SHARE = 2e-4  # of clean pixels may lie in marks; with more, noise joins up into strong ones


def strength_map(example: Example, detector: TrainedDetector, config: Config) -> np.ndarray:
    """For each pixel, the highest threshold at which a run without the screen would call it a defect."""
    return run_map(example, lambda tile: detector.strengths(detector.solve(detector.features(tile))), config)


def best_outline(maps: Iterable[tuple[np.ndarray, np.ndarray]]) -> int:
    """The level with the best mean F among those that clean images seldom reach. ``maps`` pair saliency and truth."""
    f_sum, clean_px = np.zeros((2, 256))
    for saliency, truth in maps:
        if truth.any():
            f_sum += metrics.curves(saliency, truth)["f"]
        else:
            clean_px += metrics.counts(saliency, truth)[1]
    least = int(np.clip(np.count_nonzero(clean_px > _CLEAN_SHARE * clean_px[0]), 1, 255))
    return least + int(f_sum[least:].argmax())


def choose_threshold(maps: Iterable[tuple[np.ndarray, np.ndarray]], least: int) -> int:
    """The middle of the range of levels that best tells defects from clean images, but at least ``least``.

    ``maps`` are pairs of a strength map and its truth. With no clean image among them, the answer is ``least``.
    """
    clean, defects = [], []
    for strengths, truth in maps:
        if not truth.any():
            clean.append(strengths.max())
            continue
        count, parts = cv2.connectedComponents(truth.view(np.uint8))
        peaks = np.zeros(count, np.uint8)
        np.maximum.at(peaks, parts[truth], strengths[truth])
        defects += peaks[1:].tolist()
    if not clean or not defects:
        return least
    levels = np.arange(1, 256)
    missed = np.searchsorted(np.sort(defects), levels) / len(defects)
    alarmed = 1 - np.searchsorted(np.sort(clean), levels) / len(clean)
    cost = missed + FALSE_ALARM_COST * alarmed
    best = levels[cost <= cost.min() + 1e-9]
    return max(int(best[len(best) // 2]), least)
