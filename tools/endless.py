"""A run on strip that never ends, for measuring speed without filling a disk."""

from dataclasses import replace
from itertools import cycle

import numpy as np

from stripscan.pipeline.protocol import path_of
from stripscan.stages.acquire.stage import Acquire
from stripscan.stages.config import Config
from stripscan.stages.graph import GRAPH
from stripscan.stages.messages import TILE
from stripscan.tools.generate import Coil
from stripscan.tools.session import Session


def looping_coil(width: int, suspect_share: float, *, bits: int = 8, seed: int = 0, megapixels: int = 64) -> Coil:
    """A coil whose end fits its start. By default it is larger than a CPU's cache."""
    rows = max(10, min(500, megapixels * 10**6 // width // TILE)) * TILE
    return Coil(width, rows, seed, bits, wander_px=0, drift=0).with_suspect_share(suspect_share)


class Looping(Acquire):
    """Plays the .npy strip at ``source.path`` again and again. Like a camera's, each frame is copied once."""

    def __init__(self, config: Config) -> None:
        strip = np.load(config.source.path, mmap_mode="r")
        super().__init__(config, cycle(strip[row : row + TILE] for row in range(0, len(strip), TILE)))


class EndlessSession(Session):
    graph = replace(GRAPH, nodes=(replace(GRAPH.nodes[0], path=path_of(Looping)), *GRAPH.nodes[1:]))
