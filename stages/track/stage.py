"""The track stage."""

from typing import overload

from stripscan.pipeline.stage import Stage
from stripscan.pipeline.wire import pack, unpack
from stripscan.stages.config import Config
from stripscan.stages.messages import Band, CoilStart
from stripscan.stages.track.messages import Tracked
from stripscan.stages.track.tracker import State, Tracker


class Track(Stage[CoilStart | Band, CoilStart | Tracked]):
    """Attaches the strip's edges and its clean level to each band."""

    def __init__(self, config: Config) -> None:
        self._tracker = Tracker(config.track, config.calibration)

    @overload
    def process(self, message: Band) -> Tracked: ...
    @overload
    def process(self, message: CoilStart | Band) -> CoilStart | Tracked: ...
    def process(self, message: CoilStart | Band) -> CoilStart | Tracked:
        if isinstance(message, Band):
            return self._tracker.track(message)
        self._tracker.state = State()  # even if the coil opens with a gap, so that its recording replays the same
        return message

    def checkpoint(self) -> bytes:
        return pack(self._tracker.state)

    def restore(self, state: bytes) -> None:
        self._tracker.state = unpack(state, State)
