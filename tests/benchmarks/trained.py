"""The CPU time that a trained detector takes for a tile, against the yardstick.

python -m tests.benchmarks.trained [MODEL...] [--tiles FOLDER] [--coil ROWS]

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
from stripscan.tools.api import inspect, load_config
from stripscan.tools.generate import Coil, match
from tests.benchmarks.yardstick import steel_tiles, yardstick_s
from tests.stages.detect.samples import SAMPLES


def tile_s(detector, tiles):
    times_s = []
    for tile in tiles:
        batch = Tiles(tile[None] / np.float32(255))
        start_s = time.thread_time()
        detector(batch)
        times_s.append(time.thread_time() - start_s)
    return statistics.median(times_s)


def on_coils(path, clean_rows):
    """Run a model trained on generated strip over a clean coil and over one with defects."""
    config = load_config(overrides={"detector.model": path})
    for coil in Coil(rows=clean_rows, seed=501), Coil(rows=24_000, seed=502).with_defects(90):
        boxes = [
            (event["rows"], event["cols"]) for event in inspect(coil.frames(), config) if event["type"] == "defect"
        ]
        found = match(coil.defects, boxes)
        print(
            f"  {coil.rows} rows, {len(coil.defects)} planted: {len(found.once)} found once, "
            f"{len(found.repeated)} more than once, {len(found.missed)} missed, {len(found.false)} false"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(SAMPLES.values()))
    parser.add_argument("--tiles", help="a folder of 200×200 grey images")
    parser.add_argument("--coil", type=int, metavar="ROWS", help="also count alarms on generated coils")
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
        if args.coil:
            on_coils(path, args.coil)


if __name__ == "__main__":
    main()
