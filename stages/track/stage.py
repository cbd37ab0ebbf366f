"""The track stage."""

from stripscan.pipeline.stage import Stage
from stripscan.pipeline.wire import pack, unpack
from stripscan.stages.config import Config
from stripscan.stages.messages import Band
from stripscan.stages.track.messages import Tracked
from stripscan.stages.track.tracker import State, Tracker


class Track(Stage[Band, Tracked]):
    """Attaches the strip's edges and its clean level to each band."""

    def __init__(self, config: Config) -> None:
        self._tracker = Tracker(config.track, config.calibration)

    def process(self, message: Band) -> Tracked:
        return self._tracker.track(message)

    def checkpoint(self) -> bytes:
        return pack(self._tracker.state)

    def restore(self, state: bytes) -> None:
        self._tracker.state = unpack(state, State)
