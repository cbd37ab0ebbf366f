"""The solve stage: the detector's second step."""

from msgspec import structs

from stripscan.pipeline.stage import Stage
from stripscan.stages.config import Config
from stripscan.stages.detect.registry import load_detector
from stripscan.stages.tile.messages import Suspects


class Solve(Stage[Suspects, Suspects]):
    def __init__(self, config: Config) -> None:
        self._detector = load_detector(config.detector)

    def process(self, message: Suspects) -> Suspects:
        if message.tiles is None:
            return message
        return structs.replace(message, work=self._detector.solve(message.work))
