"""DLRSD's time for a tile on one core, against the yardstick: ``python -m tests.benchmarks.dlrsd [DATASET]``.

DATASET is a folder whose images/ are 200 × 200. Without it the tiles are generated.
"""

import argparse
import statistics
import time
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from stripscan.stages.detect.dlrsd.detector import Dlrsd
from stripscan.stages.detect.interface import Tiles
from stripscan.stages.detect.settings import DetectorSettings
from tests.benchmarks.yardstick import steel_tiles, yardstick_s
from tests.reference import dlrsd as reference

BATCH = 10
ROUNDS = 5


def median_s(function, inputs):
    times_s = []
    for value in inputs:
        start_s = time.thread_time()
        function(value)
        times_s.append(time.thread_time() - start_s)
    return statistics.median(times_s)


def batches(grey, level, size):
    starts = range(0, len(grey) - size + 1, size)
    return [Tiles(grey[i : i + size], None if level is None else level[i : i + size]) for i in starts]


def measure(pictures):
    """Seconds for one tile, by name."""
    detector = Dlrsd(DetectorSettings())
    grey = pictures.astype(np.float32) / 255
    known_level = np.median(grey, axis=(1, 2), keepdims=True) * np.ones_like(grey)
    times_s = {"yardstick": yardstick_s(pictures[::4]), "yardstick, generated tiles": yardstick_s()}
    for name, level in ("level unknown", None), ("level known", known_level):
        singles = batches(grey, level, 1)
        features = [detector.features(tile) for tile in singles]
        times_s[f"{name}: in a batch of {BATCH}"] = median_s(detector, batches(grey, level, BATCH)) / BATCH
        times_s[f"{name}: alone"] = median_s(detector, singles)
        times_s[f"{name}:   features"] = median_s(detector.features, singles)
        times_s[f"{name}:   solve"] = median_s(detector.solve, features)
        times_s[f"{name}:   maps"] = median_s(detector.maps, [detector.solve(each) for each in features])
    times_s["plain oracle"] = median_s(reference.saliency, grey[::20])
    return times_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?", type=Path)
    folder = parser.parse_args().dataset
    if folder:
        paths = sorted((folder / "images").iterdir())
        pictures = np.stack([cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths[:: len(paths) // 61 + 1]])
    else:
        pictures = steel_tiles(60, seed=100)
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        rounds = [measure(pictures) for _ in range(ROUNDS)]
    times_s = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
    print(f"{'':34}{'ms a tile':>10}{'tiles a yardstick':>19}")
    for name, time_s in times_s.items():
        print(f"{name:34}{time_s * 1e3:10.2f}{times_s['yardstick'] / time_s:19.2f}")


if __name__ == "__main__":
    main()
