"""The unit of speed: machines differ, so speeds are quoted against one fixed job timed in the same run."""

import statistics
import time
from collections.abc import Iterable

import numpy as np
from skimage.segmentation import slic

from stripscan.stages.messages import TILE
from stripscan.tools.generate import TEXTURES, Coil, Planted


def steel_tiles(count: int, seed: int = 0) -> np.ndarray:
    """(count, 200, 200) uint8: generated tiles, each with an inclusion, a patch or a scratch."""
    random = np.random.default_rng(seed)
    tiles = np.empty((count, TILE, TILE), np.uint8)
    for i, tile in enumerate(tiles):
        row, col = random.integers(10, 90, 2).tolist()
        defect = (
            Planted("inclusion", (row, row + 70), (col, col + 14), -0.2),
            Planted("patch", (row, row + 100), (col, col + 90), -0.5),
            Planted("scratch", (0, TILE), (col, col + 5), 0.5),
        )[i % 3]
        texture = list(TEXTURES)[i % len(TEXTURES)]
        coil = Coil(TILE, TILE, seed + i, texture=texture, margins=(0, 0), vignetting=0.1, defects=(defect,))
        tile[:] = coil.render(0, TILE)
    return tiles


def yardstick_s(tiles: Iterable[np.ndarray] | None = None) -> float:
    """The median CPU time of scikit-image's SLIC on 200 × 200 8-bit tiles; on generated ones by default."""
    times_s = []
    for tile in steel_tiles(15) if tiles is None else tiles:
        start_s = time.thread_time()
        slic(tile, n_segments=100, compactness=0.1, sigma=1.5, channel_axis=None)
        times_s.append(time.thread_time() - start_s)
    return statistics.median(times_s)
