"""The segment stage."""

from stripscan.pipeline.stage import Stage
from stripscan.stages.config import Config
from stripscan.stages.detect.interface import Detector
from stripscan.stages.detect.registry import load_detector
from stripscan.stages.messages import Findings
from stripscan.stages.segment.pieces import pieces
from stripscan.stages.segment.verdict import Region, judge
from stripscan.stages.tile.messages import Suspects


class Segment(Stage[Suspects, Findings]):
    """Gives the verdict on a band."""

    def __init__(self, config: Config, detector: Detector | None = None) -> None:
        self._detector = detector or load_detector(config.detector)

    def regions(self, band: Suspects) -> list[Region]:
        """The verdict, pixel by pixel."""
        if band.cutouts is None:
            return []
        maps = self._detector.maps(band.work) if band.cutouts.analysed else None
        return list(judge(band.cutouts, maps, self._detector, band.degraded))

    def process(self, message: Suspects) -> Findings:
        names = self._detector.class_names
        found = [piece for region in self.regions(message) for piece in pieces(region, message, names)]
        return Findings(
            row0=message.row0,
            rows=message.rows,
            arrived_ns=message.arrived_ns,
            width=message.width,
            pieces=message.welds + found,
            gaps=message.gaps,
            edges=message.edges,
            tiles=message.tile_count,
            tiles_analysed=len(message.cutouts.analysed) if message.cutouts else 0,
            degraded=message.degraded,
            min_contrast=message.min_contrast,
        )
