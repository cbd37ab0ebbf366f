"""The CPU time that a trained detector takes for a tile, against the yardstick.

python -m tests.benchmarks.trained [MODEL...] [--tiles FOLDER]

Without arguments it times the sample models on generated tiles. Speed depends little on the weights.
"""

import argparse
import statistics
import time

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from stripscan.stages.acquire.images import list_images, read_image
from stripscan.stages.detect.interface import Tiles
from stripscan.stages.detect.model import read_model
from stripscan.stages.detect.registry import trained_detector
from stripscan.tools.yardstick import steel_tiles, yardstick_s
from tests.stages.detect.samples import SAMPLES


def tile_s(detector, tiles):
    times_s = []
    for tile in tiles:
        batch = Tiles(tile[None] / np.float32(255))
        start_s = time.thread_time()
        detector(batch)
        times_s.append(time.thread_time() - start_s)
    return statistics.median(times_s)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(SAMPLES.values()))
    parser.add_argument("--tiles", help="a folder of 200×200 grey images")
    args = parser.parse_args()
    tiles = [read_image(path) for path in list_images(args.tiles)][::6] if args.tiles else steel_tiles(30)
    cv2.setNumThreads(1)
    threadpool_limits(1)
    for path in args.models:
        model = read_model(path)
        detector = trained_detector(model)
        # In turns, so that a busy moment slows both.
        rounds = [(tile_s(detector, tiles), yardstick_s(tiles[::3])) for _ in range(5)]
        own_s, unit_s = np.median(rounds, axis=0)
        print(
            f"{model.description.detector}: {own_s * 1e3:.2f} ms a tile, "
            f"{own_s / unit_s:.3f} of the yardstick ({unit_s * 1e3:.1f} ms)"
        )


if __name__ == "__main__":
    main()
