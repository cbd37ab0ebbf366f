"""The inspection stages chained by hand, for tests and benchmarks that have a picture in memory or a generated coil."""

from dataclasses import dataclass, field

import numpy as np

from stripscan.stages.config import Config
from stripscan.stages.detect.interface import Detector, Maps
from stripscan.stages.detect.registry import load_detector
from stripscan.stages.merge.defects import Defects
from stripscan.stages.messages import MARGIN, TILE, Band
from stripscan.stages.segment.stage import Segment
from stripscan.stages.tile.stage import Tile
from stripscan.stages.track.stage import Track
from stripscan.tools.generate import Coil


def bands(source, config=None, white=None, height=TILE, **fields):
    """Cut a Coil or an array into bands."""
    if isinstance(source, Coil):
        total, render, white = source.rows, source.render, source.white
    else:
        total, render, white = len(source), lambda a, b: source[a:b], white or np.iinfo(source.dtype).max
    recipe = (config or Config()).recipe
    for row0 in range(0, total, height):
        rows = min(height, total - row0)
        above, below = min(MARGIN, row0), min(MARGIN, total - row0 - rows)
        pixels = np.ascontiguousarray(render(row0 - above, row0 + rows + below))
        yield Band(row0=row0, rows=rows, pixels=pixels, above=above, below=below, white=white, recipe=recipe, **fields)


@dataclass
class Inspection:
    findings: list = field(default_factory=list)
    defects: list = field(default_factory=list)

    @property
    def boxes(self):
        return [(defect.rows, defect.cols) for defect in self.defects]

    @property
    def gaps(self):
        """(first row, last row + 1, cause), with neighbours joined."""
        joined = []
        for gap in (gap for band in self.findings for gap in band.gaps):
            if joined and joined[-1][1:] == (gap.row0, gap.cause):
                joined[-1] = (joined[-1][0], gap.row0 + gap.rows, gap.cause)
            else:
                joined.append((gap.row0, gap.row0 + gap.rows, gap.cause))
        return joined


def inspect(source, config=None, detector=None, **options):
    config = config or Config()
    detector = detector or load_detector(config.detector)
    track, tile, segment, defects = Track(config), Tile(config, detector), Segment(config, detector), Defects()
    result = Inspection()
    for band in bands(source, config, **options):
        suspects = tile.process(track.process(band))
        if suspects.tiles is not None:
            suspects.work = detector.solve(detector.features(suspects.tiles))
        result.findings.append(segment.process(suspects))
        result.defects += defects.add(result.findings[-1], config.recipe).ended
    result.defects += defects.close().ended
    return result


class Darkness(Detector):
    """A stand-in for a trained detector: saliency is darkness, and the class is told by the tile's half."""

    class_names = ("upper", "lower")

    def __init__(self, threshold=128, screen_factor=1.0, gain=4000):
        self.threshold, self.screen_factor, self.gain = threshold, screen_factor, gain

    def features(self, tiles):
        level = np.median(tiles.grey, axis=(1, 2), keepdims=True) if tiles.level is None else tiles.level
        return {"darkness": 1 - tiles.grey / level}

    def solve(self, features):
        return features

    def maps(self, solved):
        saliency = np.clip(solved["darkness"] * self.gain, 0, 255).astype(np.uint8)
        classes = np.ones_like(saliency)
        classes[:, TILE // 2 :] = 2
        return Maps(saliency, classes)
