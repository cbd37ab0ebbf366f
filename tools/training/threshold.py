"""The threshold of the verdict, chosen with the clean images."""

from collections.abc import Iterable

import cv2
import numpy as np

from stripscan.stages.config import Config
from stripscan.stages.detect.example import Example
from stripscan.stages.detect.trained import TrainedDetector
from stripscan.tools.evaluation import metrics
from stripscan.tools.training.inspected import cuts

# Clean strip far outnumbers defects on a line: alarming on 1% of clean images is as bad as missing 3% of defects.
FALSE_ALARM_COST = 3.0


def strength_map(example: Example, detector: TrainedDetector, config: Config) -> np.ndarray:
    """For each pixel, the highest threshold at which a run without the screen would call it a defect."""
    strengths = np.zeros_like(example.labels)
    for cut in cuts(example, config):
        tile = detector.strengths(detector.solve(detector.features(cut.tile)))[0]
        strengths[cut.place] = cut.crop(tile) * cut.inspected
    return strengths


def choose_threshold(maps: Iterable[tuple[np.ndarray, np.ndarray]], least: int | None = None) -> int:
    """Choose from pairs of a strength map and its truth.

    The threshold is the middle of the range that best tells defects from clean images. With no clean image it is
    ``least``, which by default is the level that outlines defects best, and it is never lower than that.
    """
    clean, defects, f_sum = [], [], np.zeros(256)
    for strengths, truth in maps:
        if not truth.any():
            clean.append(strengths.max())
            continue
        f_sum += metrics.curves(strengths, truth)["f"]
        count, parts = cv2.connectedComponents(truth.view(np.uint8))
        peaks = np.zeros(count, np.uint8)
        np.maximum.at(peaks, parts[truth], strengths[truth])
        defects += peaks[1:].tolist()
    least = least or int(f_sum[1:].argmax()) + 1
    if not clean or not defects:
        return least
    levels = np.arange(least, 256)
    missed = np.searchsorted(np.sort(defects), levels) / len(defects)
    alarmed = 1 - np.searchsorted(np.sort(clean), levels) / len(clean)
    cost = missed + FALSE_ALARM_COST * alarmed
    best = levels[cost <= cost.min() + 1e-9]
    return int(best[len(best) // 2])
