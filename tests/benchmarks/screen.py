"""The CPU time of the track, tile and segment stages on one core, in yardsticks.

python -m tests.benchmarks.screen
"""

import time
from collections import defaultdict

import cv2
import numpy as np

from stripscan.stages.config import Config
from stripscan.stages.detect.registry import load_detector
from stripscan.stages.segment.stage import Segment
from stripscan.stages.tile.stage import Tile
from stripscan.stages.track.stage import Track
from stripscan.tools.generate import Coil
from tests.benchmarks.yardstick import yardstick_s
from tests.stages.inspection import bands


def timed(seconds, function, *arguments):
    start = time.thread_time()
    result = function(*arguments)
    seconds.append(time.thread_time() - start)
    return result


def measure(coil):
    """Each stage's mean time a band, and the mean number of suspect tiles a band."""
    config = Config()
    detector = load_detector(config.detector)
    track, tile, segment = Track(config), Tile(config, detector), Segment(config, detector)
    seconds, suspect = defaultdict(list), []
    for band in bands(coil):
        suspects = timed(seconds["tile"], tile.process, timed(seconds["track"], track.process, band))
        maps = [0.0]
        if suspects.tiles is not None:
            suspects.work = detector.solve(detector.features(suspects.tiles))
            timed(maps, detector.maps, suspects.work)
        suspect.append(timed(seconds["segment"], segment.process, suspects).tiles_analysed)
        seconds["segment"][-1] -= maps[-1]  # the detector's share
    return {name: np.mean(values[1:]) for name, values in seconds.items()}, np.mean(suspect[1:])


def main():
    cv2.setNumThreads(1)
    yardstick = yardstick_s()
    print(f"yardstick: {1e3 * yardstick:.1f} ms")
    for width, bits, share in ((4096, 8, 0), (4096, 12, 0), (32768, 8, 0), (4096, 8, 0.03), (4096, 8, 0.5)):
        seconds, tiles = measure(Coil(width=width, rows=20_000, bits=bits).with_suspect_share(share))
        stages = ", ".join(f"{name} {1e3 * t:.2f} ms ({t / yardstick:.3f})" for name, t in seconds.items())
        print(f"{width} px, {bits} bit, {tiles:.1f} suspect tiles a band: {stages}")


if __name__ == "__main__":
    main()
