"""The files that a run writes for its user: events and the summary."""

import json
import logging
import queue
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any

from stripscan.pipeline.errors import UserError
from stripscan.stages.publish.settings import OutputSettings

log = logging.getLogger(__name__)

BACKLOG = 10_000  # batches of events that may wait for a slow reader
PATIENCE_S = 3  # with such a reader, at the run's end


class Outputs:
    """Checks the files at once, rather than after the coil, but overwrites none before there is something to write.

    A live run appends to its events file, since a service restarts. It writes from a thread and carries on if it
    cannot, since steel does not wait for a pipe.
    """

    def __init__(self, settings: OutputSettings, inputs: Iterable[str], *, live: bool) -> None:
        self._settings, self._live = settings, live
        self._events: FileIO | None = None
        self._cut_short = False
        self._backlog: queue.Queue[bytes | None] = queue.Queue(BACKLOG)
        self._writer: threading.Thread | None = None
        self._broken: BrokenPipeError | None = None
        self.faults: list[str] = []
        if settings.events == settings.summary == "-":
            raise UserError("standard output holds only events; give --summary a file")
        taken = [Path(name).resolve() for name in inputs]
        for path in (Path(name) for name in (settings.events, settings.summary) if name and name != "-"):
            if path.resolve() in taken and not path.is_char_device():
                raise UserError(f"{path} is named twice and would be overwritten; choose another file for the output")
            taken.append(path.resolve())
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.is_fifo():
                existed = path.exists()
                path.open("ab").close()
                if not existed:
                    path.unlink()

    def write_events(self, events: list[tuple[str, bytes]]) -> None:
        if self._broken:
            raise self._broken
        if not events or not self._settings.events:
            return
        lines = b"".join(body + b"\n" for _, body in events)
        if not self._live:
            self._write(lines)
            return
        if self._writer is None:
            self._writer = threading.Thread(target=self._write_backlog, name="events", daemon=True)
            self._writer.start()
        try:
            self._backlog.put_nowait(lines)
        except queue.Full:
            self._fail("nobody reads them")

    def write_summary(self, summary: dict[str, Any]) -> None:
        """A replay with no events also empties their file, which may hold an earlier run's."""
        name = self._settings.events
        if not (self._live or self._events) and name and name != "-" and Path(name).is_file():
            self._write(b"")
        if self._settings.summary == "-":
            print(json.dumps(summary, indent=2))
        elif self._settings.summary:
            Path(self._settings.summary).write_text(json.dumps(summary, indent=2) + "\n")

    def close(self) -> None:
        if self._writer is None:
            self._close_events()
            return
        with suppress(queue.Full):
            self._backlog.put(None, timeout=PATIENCE_S)
        self._writer.join(PATIENCE_S)
        if self._writer.is_alive():
            log.warning("nobody reads %s, so it lacks the last events; the store has them", self._settings.events)

    def _write_backlog(self) -> None:
        for lines in iter(self._backlog.get, None):
            try:
                self._write(lines)
            except BrokenPipeError as error:
                self._broken = error
        self._close_events()

    def _close_events(self) -> None:
        if self._events:
            self._events.close()

    def _write(self, lines: bytes) -> None:
        name, lines = self._settings.events or "", b"\n" * self._cut_short + lines
        try:
            if self._events is None:
                mode = "a" if self._live else "w"
                self._events = FileIO(sys.stdout.fileno(), "w", closefd=False) if name == "-" else FileIO(name, mode)
            while lines:
                written = self._events.write(lines)
                self._cut_short, lines = not lines[:written].endswith(b"\n"), lines[written:]
            if self._backlog.empty():
                self.faults = []
        except OSError as error:
            if name == "-" and isinstance(error, BrokenPipeError):
                raise
            self._fail(error.strerror)

    def _fail(self, reason: str | None) -> None:
        problem = f"cannot write events to {self._settings.events} ({reason}); make room, or change --events"
        if not self._live:
            raise UserError(problem)
        if not self.faults:
            log.warning("%s", problem)
        self.faults = ["events_file_failing"]
