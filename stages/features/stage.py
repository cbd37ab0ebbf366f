"""The features stage: the detector's first step, on the suspect tiles."""

from msgspec import structs

from stripscan.pipeline.stage import Stage
from stripscan.stages.config import Config
from stripscan.stages.detect.registry import load_detector
from stripscan.stages.tile.messages import Suspects


class Features(Stage[Suspects, Suspects]):
    def __init__(self, config: Config) -> None:
        self._detector = load_detector(config.detector)

    def process(self, message: Suspects) -> Suspects:
        if message.tiles is None:
            return message
        return structs.replace(message, work=self._detector.features(message.tiles))
