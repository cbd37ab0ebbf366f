"""A source that cannot wait: it keeps draining the camera, and declares what the pipeline had no room for."""

import time
from collections import deque
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from stripscan.pipeline.errors import RestartRequest, UserError
from stripscan.pipeline.stage import Message, Source
from stripscan.pipeline.wire import pack, unpack
from stripscan.stages.acquire.bands import Cutter
from stripscan.stages.acquire.camera.feed import CameraFeed, FeedState, Item
from stripscan.stages.acquire.camera.odometer import DETAILS
from stripscan.stages.acquire.frames import Frame
from stripscan.stages.acquire.recorder import Recorder
from stripscan.stages.config import Config
from stripscan.stages.messages import START_UNSEEN, Band, CoilEnd, CoilStart, Gap, GapCause
from stripscan.stages.naming import is_unnamed, unnamed_coil
from stripscan.stages.publish.recovery import interrupted_coils

PATIENCE_S = 0.05
POLL_EVERY_S = 0.002
BACKLOG_BYTES = 2**27
BACKLOG_BANDS = 256
OVERLOAD = "the pipeline could not keep up; see which stage limits it with `stripscan bench`"


class _Checkpoint(Struct):
    feed: FeedState
    owed: list[CoilStart | CoilEnd | Gap]  # what was taken in but not handed out; its pixels die with the process
    coil: CoilStart | None
    row: int
    layout: tuple[int, int] | None
    deadline_s: float | None
    started: bool
    recording: str | None
    interrupted: list[str]


class Live(Source):
    """Turns a camera's frames into messages."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._out: deque[Message] = deque()
        self._cutter = Cutter(self._out, bits=config.source.bits, colour=config.detector.wants_colour, live=True)
        self._feed = CameraFeed(config.camera, FeedState(config.source.path.removeprefix("genicam:")))
        self._recorder: Recorder | None = None
        if config.source.record:
            if not config.store.dir:
                raise UserError("source.record needs a store to record in; give --out DIR")
            self._recorder = Recorder(Path(config.store.dir) / "recordings", config.store.min_free_mb)
        self._started = self._stopping = False
        self._interrupted: list[str] = []  # coils that may still be passing, until the line names one
        self._deadline_s: float | None = None
        self._error: UserError | None = None
        self.gaps_taken = 0  # from the camera; each shows that earlier values of `rows_passed` fell short

    @property
    def rows_passed(self) -> tuple[int, int] | None:
        """The least and the most rows of the coil that had passed the camera at the last ``idle``.

        None unless the reader can place them: it has been given the coil's start, and every outage since.
        """
        if self._cutter.coil is None or any(
            isinstance(message, CoilStart) or (isinstance(message, Gap) and message.cause == "camera_offline")
            for message in self._out
        ):
            return None
        rows, reading = self._cutter.row + self._cutter.pending, self._feed.state.reading
        held = max(reading.position + reading.rows - reading.mark, 0)  # until the encoder's next count
        return rows, rows + held + reading.height

    def read(self) -> Message | None:
        give_up_s = time.monotonic() + PATIENCE_S
        while True:
            self.idle()
            if self._out:
                return self._out.popleft()
            if self._cutter.coil is None:
                raise self._error or StopIteration
            if reason := self._feed.restart_reason:
                raise RestartRequest(reason)
            if time.monotonic() > give_up_s:
                return None
            time.sleep(POLL_EVERY_S)

    def idle(self) -> None:
        self._start()
        if self._cutter.coil is None:
            return
        stopping = self._stopping or (self._deadline_s is not None and time.monotonic() >= self._deadline_s)
        try:
            self._take_in(self._feed.finish() if stopping else self._feed.take())
        except UserError as error:
            self._error = error  # raised once the rows before it are out
        if stopping or self._error:
            self._end_coil(stopped=True)  # only the line can say that a coil is over
            self._feed.close()
        else:
            self._shed()

    def command(self, message: Message) -> None:
        self.idle()
        coil = self._cutter.coil
        if coil and isinstance(message, CoilStart):
            self._start_coil(message)
            if not is_unnamed(message.coil):
                self._interrupted = []
        elif coil and isinstance(message, CoilEnd):
            self._start_coil(CoilStart(coil=unnamed_coil(), recipe=coil.recipe))

    def stop(self) -> None:
        self._stopping = True

    def checkpoint(self) -> bytes:
        cutter = self._cutter
        owed: list[CoilStart | CoilEnd | Gap] = []
        pending = [_gap(cutter.row, cutter.pending, "crash")] if cutter.pending else []
        for message in (*self._out, *pending):
            if isinstance(message, Band):
                message = _gap(message.row0, message.rows, "crash")
            assert isinstance(message, CoilStart | CoilEnd | Gap)
            if owed and (joined := _join(owed[-1], message)):
                owed[-1] = joined
            else:
                owed.append(message)
        return pack(
            _Checkpoint(
                feed=self._feed.state,
                owed=owed,
                coil=cutter.coil,
                row=cutter.row + cutter.pending,
                layout=cutter.layout,
                deadline_s=0 if self._stopping else self._deadline_s,
                started=self._started,
                recording=self._recorder.name if self._recorder else None,
                interrupted=self._interrupted,
            )
        )

    def restore(self, state: bytes) -> None:
        saved, cutter = unpack(state, _Checkpoint), self._cutter
        if not saved.started:
            return
        self._feed = CameraFeed(self._config.camera, saved.feed)
        self._feed.resume()
        self._out.extend(saved.owed)
        cutter.coil, cutter.row, cutter.layout = saved.coil, saved.row, saved.layout
        self._started, self._deadline_s, self._interrupted = True, saved.deadline_s, saved.interrupted
        if self._recorder and saved.coil:
            self._recorder.start_coil(saved.coil, saved.recording)
            starts = [index for index, message in enumerate(saved.owed) if isinstance(message, CoilStart)]
            for message in saved.owed[max(starts, default=0) :]:
                if isinstance(message, Gap):
                    self._recorder.add(message.row0, message)

    def close(self) -> None:
        self._feed.close()
        if self._recorder:
            self._recorder.close()

    def _start(self) -> None:
        if self._started or self._stopping:
            return
        source = self._config.source
        if store := self._config.store.dir:
            self._interrupted = interrupted_coils(Path(store), self._config.camera.name)
        self._feed.start()
        self._started = True
        if source.duration_s:
            self._deadline_s = time.monotonic() + source.duration_s
        coil = source.coil or unnamed_coil()
        faults = [START_UNSEEN] if is_unnamed(coil) else []
        self._start_coil(CoilStart(coil=coil, recipe=self._config.recipe, faults=faults))

    def _start_coil(self, coil: CoilStart) -> None:
        self._end_coil()
        if coil.coil in self._interrupted and START_UNSEEN not in coil.faults:
            coil = replace(coil, faults=[*coil.faults, START_UNSEEN])
        if mm_per_row := self._feed.state.mm_per_row:
            coil = replace(coil, recipe=replace(coil.recipe, mm_per_row=mm_per_row))
        self._cutter.start_coil(coil)
        if self._recorder:
            self._recorder.start_coil(coil)

    def _end_coil(self, *, stopped: bool = False) -> None:
        if self._recorder and self._cutter.coil:
            self._recorder.end_coil(self._cutter.row + self._cutter.pending, stopped=stopped)
        self._cutter.end_coil(stopped=stopped)

    def _take_in(self, items: Iterable[Item]) -> None:
        cutter = self._cutter
        for item in items:
            row = cutter.row + cutter.pending
            if isinstance(item, Frame):
                cutter.add_rows(item)
            elif isinstance(item, Gap):
                cutter.add_gap(item)
                self.gaps_taken += 1
                if len(self._out) > 1 and not item.rows and (joined := _join(self._out[-2], self._out[-1])):
                    self._out.pop()  # notices must not pile up while the pipeline is full
                    self._out[-1] = joined
            elif cutter.pending:
                cutter.flush()
            else:
                continue
            if self._recorder:
                self._recorder.add(row, item)

    def _shed(self) -> None:
        """Turn the oldest bands into a gap while they are too many or too old, which bounds memory and latency."""
        out, index = self._out, 0
        stale_ns = time.monotonic_ns() - self._config.camera.backlog_s * 1e9
        while found := next(
            ((i, m) for i, m in enumerate(islice(out, index, None), index) if isinstance(m, Band)), None
        ):
            index, band = found
            band_bytes = band.pixels.nbytes + (0 if band.colour is None else band.colour.nbytes)
            if band.arrived_ns > stale_ns and len(out) - index <= min(BACKLOG_BANDS, BACKLOG_BYTES // band_bytes):
                return
            out[index] = _gap(band.row0, band.rows, "overload")
            if index and (joined := _join(out[index - 1], out[index])):
                out[index - 1] = joined
                del out[index]


def _gap(row0: int, rows: int, cause: GapCause) -> Gap:
    detail = OVERLOAD if cause == "overload" else DETAILS[cause]
    return Gap(row0=row0, rows=rows, cause=cause, detail=detail, arrived_ns=time.monotonic_ns())


def _join(first: Message, second: Message) -> Gap | None:
    """Two consecutive gaps as one, if they are alike."""
    if not (isinstance(first, Gap) and isinstance(second, Gap)):
        return None
    alike = (first.cause, first.estimated) == (second.cause, second.estimated)
    return replace(first, rows=first.rows + second.rows) if alike else None
