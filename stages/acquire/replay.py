"""A source that can wait: it reads only as fast as the pipeline, or the line rate, allows."""

import time
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice

from msgspec import Struct

from stripscan.pipeline.errors import UserError
from stripscan.pipeline.stage import Message, Source
from stripscan.pipeline.wire import pack, unpack
from stripscan.stages.acquire.bands import Cutter
from stripscan.stages.acquire.files import Item
from stripscan.stages.acquire.frames import Frame, Pause
from stripscan.stages.config import Config
from stripscan.stages.messages import TILE, Band, CoilEnd, CoilStart, Gap
from stripscan.stages.naming import unnamed_coil

PATIENCE_S = 0.05
LOOK_AHEAD_PX = 2**24


class _Progress(Struct):
    """The messages depend only on the input and on these, so a successor makes them again and skips those sent."""

    sent: int = 0
    steps: int = 0
    orders: list[tuple[int, CoilStart | CoilEnd]] = []  # each with the step that it preceded; a CoilEnd stops
    deadline_s: float | None = None


class Replay(Source):
    """Turns the items of a file into messages."""

    def __init__(self, config: Config, items: Iterator[Item]) -> None:
        self._source = config.source
        self._recipe = config.recipe
        self._out: deque[Message] = deque()
        self._cutter = Cutter(self._out, bits=config.source.bits, colour=config.detector.wants_colour, live=False)
        self._steps = self._take_in(self._checked(items))
        self._progress = _Progress()
        self._made = self._stepped = self._obeyed = 0
        self._ended = False
        self._error: UserError | None = None
        self._clock_s: float | None = None  # when the rows handed out so far would have passed the camera

    def read(self) -> Message | None:
        progress, now_s = self._progress, time.monotonic()
        if self._source.duration_s and progress.deadline_s is None:
            progress.deadline_s = now_s + self._source.duration_s
        if progress.deadline_s is not None and now_s >= progress.deadline_s:
            self.stop()
        while not self._out or self._made < progress.sent:
            if self._out:
                self._out.popleft()
                self._made += 1
            elif self._ended:
                raise self._error or StopIteration
            elif time.monotonic() - now_s > PATIENCE_S:
                return None
            else:
                self._step()
        if not self._wait_until_due(self._out[0]):
            return None
        progress.sent = self._made = self._made + 1
        return self._out.popleft()

    def command(self, message: Message) -> None:
        if isinstance(message, CoilEnd):
            message = CoilStart(coil=unnamed_coil(), recipe=self._latest_coil().recipe)
        if isinstance(message, CoilStart):
            self._order(message)

    def stop(self) -> None:
        self._order(CoilEnd(stopped=True))

    def checkpoint(self) -> bytes:
        return pack(self._progress)

    def restore(self, state: bytes) -> None:
        self._progress = unpack(state, _Progress)

    def close(self) -> None:
        self._steps = iter(())  # which closes the generators, and so their files

    @property
    def _stopping(self) -> bool:
        return bool(self._progress.orders) and isinstance(self._progress.orders[-1][1], CoilEnd)

    def _latest_coil(self) -> CoilStart:
        waiting = [order for _, order in self._progress.orders[self._obeyed :] if isinstance(order, CoilStart)]
        return waiting[-1] if waiting else self._cutter.coil or CoilStart(coil="", recipe=self._recipe)

    def _order(self, order: CoilStart | CoilEnd) -> None:
        if not self._stopping:
            self._progress.orders.append((max(self._progress.steps, 1), order))  # the first step opens the coil

    def _step(self) -> None:
        orders = self._progress.orders
        if self._obeyed < len(orders) and orders[self._obeyed][0] == self._stepped:
            order = orders[self._obeyed][1]
            self._obeyed += 1
            if isinstance(order, CoilStart):
                self._cutter.start_coil(order)
            else:
                self._end(stopped=True)
            return
        try:
            if not next(self._steps):
                return
        except StopIteration:
            self._end(stopped=False)
        except UserError as error:
            self._error = error  # raised once the rows before it are out
            self._end(stopped=True)
        self._stepped += 1
        self._progress.steps = max(self._progress.steps, self._stepped)

    def _end(self, *, stopped: bool) -> None:
        self._cutter.end_coil(stopped=stopped)
        self._ended = True

    def _checked(self, items: Iterator[Item]) -> Iterator[Item]:
        """Read up to the first frame, so that input with none is refused before anything starts."""
        head = []
        for item in items:
            head.append(item)
            if isinstance(item, Frame) and len(item.pixels):
                self._cutter.check(item)
                if item.pixels.itemsize == 2 and not (item.white or self._source.bits):
                    head += self._look_ahead(item, items)
                return chain(iter(head), items)
        details = [item.detail for item in head if isinstance(item, Gap) and item.cause == "damaged_input"]
        raise UserError(details[0] if details else f"{self._source.path or 'the input'} has no rows; give one that has")

    def _look_ahead(self, first: Frame, items: Iterator[Item]) -> list[Item]:
        """Find the brightest pixel of a fixed number of rows, so that the depth is seldom revised in mid-coil."""
        taken: list[Item] = []
        item: Item = first
        rows = LOOK_AHEAD_PX // first.pixels.shape[1]
        while True:
            if isinstance(item, Frame):
                self._cutter.brightest = max(self._cutter.brightest, int(item.pixels[:rows].max(initial=0)))
                rows -= len(item.pixels)
            if rows <= 0 or not (following := list(islice(items, 1))):
                return taken
            taken += following
            item = following[0]

    def _take_in(self, items: Iterator[Item]) -> Iterator[bool]:
        """Take in at most a band's rows at a step, so that an order acts promptly however tall the frames are.

        A reader that is only busy makes no step, since a successor may find it busy more or less often.
        """
        cutter = self._cutter
        for item in items:
            if isinstance(item, Frame):
                for start in range(0, len(item.pixels), TILE):
                    cutter.add_rows(item, start, start + TILE)
                    yield True
                continue
            if isinstance(item, CoilStart):
                cutter.start_coil(item)
                cutter.layout = None
            elif isinstance(item, CoilEnd):
                cutter.end_coil(stopped=item.stopped)
                return
            elif isinstance(item, Gap):
                cutter.add_gap(item)
            elif isinstance(item, Pause):
                cutter.flush()
            yield item is not None

    def _wait_until_due(self, message: Message) -> bool:
        """Hold a band back until its last row would have passed the camera. Return whether it has."""
        rate_hz = self._source.line_rate_hz
        if not rate_hz or not isinstance(message, Band) or self._stopping:
            return True
        if self._clock_s is None:
            self._clock_s = time.monotonic()
        wait_s = self._clock_s + (message.rows + message.below) / rate_hz - time.monotonic()
        time.sleep(min(max(wait_s, 0), PATIENCE_S))
        if wait_s > PATIENCE_S:
            return False
        self._clock_s += message.rows / rate_hz
        message.arrived_ns = time.monotonic_ns()
        return True
