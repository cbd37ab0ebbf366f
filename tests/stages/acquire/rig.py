"""The test camera with a source on it, restarted as the supervisor would."""

import time

from stripscan.pipeline.errors import RestartRequest
from stripscan.stages.acquire.stage import Acquire
from tests.camera import Camera
from tests.stages.acquire.support import assert_bands_show, assert_tiled, configure, drain, gaps, noise, total_rows


class Rig:
    def __init__(self, folder, strip=None, *, settings=None, source=None, sections=None, **camera):
        self.strip = noise(1009) if strip is None else strip
        self.camera = Camera(folder / "SN1", self.strip, **{"loop": True, **camera})
        settings = self.camera.settings | (settings or {})
        self.config = configure(self.camera.source, camera=settings, sections=sections, **(source or {}))
        self.source = Acquire(self.config)
        self.messages, self.restarts, self._state = [], 0, self.source.checkpoint()

    def read(self):
        try:
            if (message := self.source.read()) is not None:
                self.messages.append(message)
                self._state = self.source.checkpoint()
        except RestartRequest:
            self._state, self.restarts = self.source.checkpoint(), self.restarts + 1
            self.kill()

    def read_until(self, condition):
        deadline_s = time.monotonic() + 20
        while not condition():
            assert time.monotonic() < deadline_s
            self.read()

    def read_rows(self, rows=1000):
        """Read until this many rows past those that the camera has sent are accounted for."""
        target = self.camera.rows_sent + rows
        self.read_until(lambda: total_rows(self.messages) >= target)

    def spend(self, seconds, *, idle=False):
        deadline_s = time.monotonic() + seconds
        while time.monotonic() < deadline_s:
            if idle:
                self.source.idle()
                time.sleep(0.002)
            else:
                self.read()

    def command(self, message):
        self.source.command(message)
        self._state = self.source.checkpoint()

    def kill(self, dead_s=0):
        """Lose all but the last checkpoint."""
        self.source.close()
        time.sleep(dead_s)
        self.source = Acquire(self.config)
        self.source.restore(self._state)

    def finish(self):
        self.camera.halt(short_frame=False)
        self.source.stop()
        self.messages += drain(self.source)
        assert_tiled(self.messages)
        return self.messages

    def finish_exactly(self):
        """Check that each row sent is in its place or in a gap; return the gaps' causes with their rows."""
        self.finish()
        assert total_rows(self.messages) == self.camera.rows_sent
        assert_bands_show(self.messages, self.strip)
        causes = {}
        for gap in gaps(self.messages):
            assert not gap.estimated
            causes[gap.cause] = causes.get(gap.cause, 0) + gap.rows
        return causes
