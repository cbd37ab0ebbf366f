"""Cuts frames of any height into the bands and gaps that tile a coil."""

import time
from collections import deque
from dataclasses import dataclass

import cv2
import numpy as np
from msgspec.structs import replace

from stripscan.pipeline.errors import UserError
from stripscan.pipeline.stage import Message
from stripscan.stages.acquire.frames import Frame, check_width
from stripscan.stages.messages import MARGIN, TILE, Band, CoilEnd, CoilStart, Gap

WHITES = (1023, 4095, 16383, 65535)


@dataclass
class _Run:
    """Rows ``start:stop`` of a frame."""

    frame: Frame
    start: int
    stop: int


class Cutter:
    """Appends messages to ``out`` as rows come in. A band within one grey frame is a view of that frame."""

    def __init__(self, out: deque[Message], *, bits: int | None, colour: bool, live: bool) -> None:
        self.out = out
        self.coil: CoilStart | None = None
        self.row = 0  # where the next span starts
        self.pending = 0  # rows taken in that are in no band yet
        self.layout: tuple[int, int] | None = None  # the width and bytes a pixel that all frames must have
        self.brightest = 0  # of the 16-bit pixels seen, if their depth is not known
        self._bits, self._colour, self._live = bits, colour, live
        self._runs: deque[_Run] = deque()  # the context above, then the pending rows
        self._above = 0
        self._arrived_ns = 0

    def start_coil(self, coil: CoilStart) -> None:
        self.end_coil()
        self.coil, self.row = coil, 0
        self.out.append(coil)

    def end_coil(self, *, stopped: bool = False) -> None:
        if self.coil is not None:
            self._sever()
            self.out.append(CoilEnd(stopped=stopped))
            self.coil = None

    def add_gap(self, gap: Gap) -> None:
        self._sever()
        self.out.append(replace(gap, row0=self.row, arrived_ns=time.monotonic_ns()))
        self.row += gap.rows

    def add_rows(self, frame: Frame, start: int = 0, stop: int | None = None) -> None:
        """Take in a frame, or rows ``start:stop`` of it."""
        self.check(frame)
        start, stop, _ = slice(start, stop).indices(len(frame.pixels))
        if self._runs and self._runs[-1].frame is frame and self._runs[-1].stop == start:
            self._runs[-1].stop = stop
        else:
            self._runs.append(_Run(frame, start, stop))
        self.pending += stop - start
        self._arrived_ns = time.monotonic_ns()
        while self.pending >= TILE + MARGIN:
            self._cut()

    def flush(self) -> None:
        """Hand out the pending rows. They remain the context of those that follow."""
        self._arrived_ns = time.monotonic_ns()
        while self.pending:
            self._cut()

    def check(self, frame: Frame) -> None:
        """Refuse a frame that cannot continue this strip."""
        width, depth = layout = frame.pixels.shape[1], frame.pixels.itemsize
        check_width(width, "the strip")
        if self.layout not in (None, layout):
            assert self.layout
            raise UserError(
                f"the frames change from {self.layout[0]} pixels wide ({8 * self.layout[1]} bit) to {width} "
                f"({8 * depth} bit) at row {self.row + self.pending}; give frames of one width and depth, "
                "or set source.separate_frames=true if they are separate pictures"
            )
        self.layout = layout

    def _sever(self) -> None:
        self.flush()
        self._runs.clear()
        self._above = 0

    def _cut(self) -> None:
        assert self.coil
        rows = min(TILE, self.pending)
        below = min(MARGIN, self.pending - rows)
        parts = self._first_rows(self._above + rows + below)
        pixels = _join([part if part.ndim == 2 else cv2.cvtColor(part, cv2.COLOR_RGB2GRAY) for part in parts])
        white = self._white(pixels)
        colour = None
        if self._colour and all(part.ndim == 3 for part in parts):
            colour = _join(parts) if white == 255 else cv2.convertScaleAbs(_join(parts), alpha=255 / white)
        self.out.append(
            Band(
                row0=self.row,
                rows=rows,
                arrived_ns=self._arrived_ns,
                pixels=pixels,
                above=self._above,
                below=below,
                white=white,
                recipe=self.coil.recipe,
                colour=None if colour is None else colour.astype(np.uint8, copy=False),
                live=self._live,
            )
        )
        above = min(MARGIN, self._above + rows)
        self._forget(self._above + rows - above)
        self._above = above
        self.row += rows
        self.pending -= rows

    def _first_rows(self, count: int) -> list[np.ndarray]:
        parts = []
        for run in self._runs:
            rows = min(count, run.stop - run.start)
            if rows:
                parts.append(run.frame.pixels[run.start : run.start + rows])
            count -= rows
        return parts

    def _forget(self, count: int) -> None:
        while count >= self._runs[0].stop - self._runs[0].start:
            run = self._runs.popleft()
            count -= run.stop - run.start
        self._runs[0].start += count

    def _white(self, pixels: np.ndarray) -> int:
        """The level of saturation. An inferred one only rises, band by band, so a dark start clips nothing."""
        if pixels.itemsize == 1:
            return 255
        if self._bits:
            return int(2**self._bits - 1)
        if declared := self._runs[0].frame.white:
            return declared
        if self.brightest <= WHITES[-2]:
            self.brightest = max(self.brightest, int(pixels.max()))
        return least_white(self.brightest)


def least_white(brightest: int) -> int:
    """The level of saturation of the least depth that holds this 16-bit pixel."""
    return next(white for white in WHITES if white >= brightest)


def _join(parts: list[np.ndarray]) -> np.ndarray:
    return np.ascontiguousarray(parts[0] if len(parts) == 1 else np.concatenate(parts))
