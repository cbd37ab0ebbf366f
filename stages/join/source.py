"""The source of a lane with a camera."""

import time
from collections import deque

from stripscan.pipeline.stage import Message
from stripscan.stages.acquire.camera.feed import DRAIN_S
from stripscan.stages.acquire.live import Live
from stripscan.stages.config import Config
from stripscan.stages.join.soundings import KEPT, Soundings

SOUND_EVERY_NS = 5_000_000
TELL_EVERY_S = 0.2


class SoundedLive(Live):
    """Also gives Soundings. They overtake waiting bands, but never a coil's start or an outage, which move its rows."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._entries: deque[tuple[int, int, int, int]] = deque(maxlen=KEPT)
        self._afresh, self._sound_ns, self._tell_s = True, 0, 0.0

    def read(self) -> Message | None:
        due = self._entries if self.rows_passed is None else time.monotonic() >= self._tell_s
        if not due:
            return super().read()
        news = Soundings(entries=list(self._entries), afresh=self._afresh)
        self._entries.clear()
        self._afresh, self._tell_s = False, time.monotonic() + TELL_EVERY_S
        return news

    def idle(self) -> None:
        gaps_taken, from_ns = self.gaps_taken, time.monotonic_ns()
        super().idle()
        to_ns = time.monotonic_ns()
        if self.gaps_taken != gaps_taken:
            self._entries.clear()
            self._afresh = True
        # A call that took any longer may have left frames in the driver.
        if from_ns >= self._sound_ns and to_ns - from_ns < DRAIN_S * 1e9 and (rows := self.rows_passed):
            self._entries.append((from_ns, to_ns, *rows))
            self._sound_ns = from_ns + SOUND_EVERY_NS
