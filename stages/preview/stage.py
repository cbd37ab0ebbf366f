"""The preview stage. It passes every message on unchanged."""

import threading
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from stripscan.pipeline.stage import Stage
from stripscan.stages.config import Config
from stripscan.stages.messages import CoilStart
from stripscan.stages.preview.film import Film, develop
from stripscan.stages.preview.mailbox import Mailbox
from stripscan.stages.preview.measures import Measures, measure
from stripscan.stages.track.messages import Tracked

FRAME_S = 0.4


class Preview(Stage[CoilStart | Tracked, CoilStart | Tracked]):
    """A thread of its own does all that touches the disk, so a slow or failing one cannot hold up the bands."""

    def __init__(self, config: Config) -> None:
        self._coil = ""
        self._film: Film | None = None
        self._measures: Measures | None = None
        self._new_rows = 0  # since the last frame
        self._asked = False
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        if config.store.dir:
            mailbox = Mailbox(Path(config.store.dir), config.camera.name)
            self._asked = mailbox.asked
            self._thread = threading.Thread(target=self._serve, args=(mailbox,), name="preview", daemon=True)
            self._thread.start()

    def process(self, message: CoilStart | Tracked) -> CoilStart | Tracked:
        if isinstance(message, CoilStart):
            with self._lock:
                self._coil, self._film, self._new_rows = message.coil, None, 0
        elif self._asked and message.rows:
            with self._lock:
                self._take(message)
        return message

    def checkpoint(self) -> bytes:
        return self._coil.encode(errors="replace")

    def restore(self, state: bytes) -> None:
        self._coil = state.decode()

    def close(self) -> None:
        self._closing.set()
        if self._thread:
            self._thread.join(1)

    def _take(self, tracked: Tracked) -> None:
        band = tracked.band
        pixels = band.pixels[band.above : band.above + band.rows]
        if self._film is None or self._film.width != pixels.shape[1]:
            self._film = Film(pixels.shape[1])
        if self._new_rows >= self._film.capacity_rows:  # a fast line is shown in snapshots
            return
        if not self._new_rows:
            self._measures = measure(pixels, band.white, tracked.edges)
        self._film.add(band.row0, pixels, band.white)
        self._new_rows += band.rows

    def _serve(self, mailbox: Mailbox) -> None:
        last = False
        while not last:
            last = self._closing.wait(FRAME_S)
            self._asked = mailbox.asked
            with self._lock:
                film, coil, measures = self._film, self._coil, self._measures
                parts = list(film.parts) if film and self._new_rows else []
                self._new_rows = 0
            if film and parts:
                still = develop(parts, film.width, film.step)
                preview = {"time_s": time.time(), "coil": coil, "still": still, "measures": measures}
                with suppress(OSError):
                    mailbox.put(msgspec.json.encode(preview))
