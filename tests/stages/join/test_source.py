"""Where soundings fall among a lane's messages. The camera and the clock are scripted."""

from types import SimpleNamespace

import pytest

from stripscan.stages.acquire.frames import Frame
from stripscan.stages.join.soundings import Soundings
from stripscan.stages.join.source import TELL_EVERY_S, SoundedLive
from stripscan.stages.messages import CoilEnd, CoilStart, Gap
from stripscan.stages.recipe import Recipe
from tests.stages.acquire.support import configure, noise

FRAME = Frame(noise(100))


class Line:
    """Time passes only between calls, and enough of it that soundings are always due after `arrive`."""

    def __init__(self, monkeypatch):
        self._now_s, self._items = 0.0, []
        clock = SimpleNamespace(monotonic=lambda: self._now_s, monotonic_ns=lambda: round(self._now_s * 1e9))
        monkeypatch.setattr("stripscan.stages.join.source.time", clock)
        monkeypatch.setattr("stripscan.stages.acquire.live.CameraFeed", self._feed)
        self.source = SoundedLive(configure("genicam:"))

    def _feed(self, _, state):
        return SimpleNamespace(state=state, start=lambda: None, take=self._take, restart_reason=None)

    def _take(self):
        items, self._items = self._items, []
        return items

    def arrive(self, *items):
        """The camera gives these while the pipeline has no room."""
        self._now_s += 2 * TELL_EVERY_S
        self._items = list(items)
        self.source.idle()

    def read(self, count):
        """Soundings as whether they are afresh and the rows counted, and other spans as their first row."""
        messages = [self.source.read() for _ in range(count)]
        return [
            (m.afresh, [entry[2] for entry in m.entries]) if isinstance(m, Soundings) else getattr(m, "row0", type(m))
            for m in messages
        ]


@pytest.fixture
def line(monkeypatch):
    """Its coil has begun, and a sounding of 100 rows waits to be told."""
    line = Line(monkeypatch)
    line.arrive()
    assert line.read(2) == [CoilStart, (True, [])]
    line.arrive(FRAME)
    return line


def test_soundings_wait_behind_an_outage(line):
    line.arrive(Gap(row0=0, rows=5000, cause="camera_offline", detail=""), FRAME)
    line.arrive(FRAME)
    assert line.read(2) == [0, 100]
    line.arrive()
    assert line.read(1) == [(True, [5300])]


def test_soundings_overtake_lost_frames_and_withdraw_those_before(line):
    assert line.read(1) == [(False, [100])]
    line.arrive()
    line.arrive(Gap(row0=0, rows=300, cause="lost_frames", detail=""), FRAME)
    assert line.read(3) == [(True, [500]), 0, 100]


def test_soundings_stay_with_their_coil(line):
    line.source.command(CoilStart(coil="next", recipe=Recipe()))
    line.arrive(FRAME, FRAME)
    assert line.read(4) == [(False, [100]), 0, CoilEnd, CoilStart]
    line.arrive()
    assert line.read(1) == [(False, [200])]
