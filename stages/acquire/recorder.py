"""Writes recordings in a thread of its own. A slow or full disk costs rows of the recording, never inspection."""

import logging
import os
import re
import secrets
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import BinaryIO, Literal, cast

import msgspec
import numpy as np

from stripscan.stages.acquire import recording
from stripscan.stages.acquire.frames import Frame, Pause
from stripscan.stages.acquire.recording import End, Hole, Manifest, Record, Rows, Stop
from stripscan.stages.messages import CoilStart, Gap

log = logging.getLogger(__name__)

CHUNK_BYTES = 2**25
QUEUE_BYTES = 2**27
CLOSE_S = 5


class _Folder:
    """The recording of one coil. Chunks are only ever appended to, and never after an error."""

    def __init__(self, path: Path, coil: CoilStart) -> None:
        self.path = path
        self._manifest = Manifest(recording.VERSION, coil.coil, coil.recipe, coil.faults)
        self._chunk: BinaryIO | None = None
        self._number: int | None = None

    def write(self, record: Record, pixels: np.ndarray | None = None) -> None:
        try:
            chunk = self._chunk or self._next_chunk()
            chunk.write(recording.frame_record(record))
            if pixels is not None:
                chunk.write(pixels.data)
            chunk.flush()
        except OSError:
            self.close()
            raise
        if chunk.tell() >= CHUNK_BYTES or isinstance(record, End):
            self.close()

    def close(self) -> None:
        chunk, self._chunk = self._chunk, None
        if chunk:
            with suppress(OSError):
                empty = not os.fstat(chunk.fileno()).st_size
                if empty:  # else a full disk would collect an empty file for every frame
                    Path(chunk.name).unlink()
            with suppress(OSError):
                chunk.close()

    def _next_chunk(self) -> BinaryIO:
        manifest = self.path / recording.MANIFEST
        if not manifest.exists():  # retention may have removed the folder meanwhile
            self.path.mkdir(parents=True, exist_ok=True)
            with manifest.with_suffix(".part").open("wb") as file:
                file.write(msgspec.json.format(msgspec.json.encode(self._manifest)) + b"\n")
                file.flush()
                os.fsync(file.fileno())
            manifest.with_suffix(".part").replace(manifest)
        if self._number is None:
            stems = [path.stem for path in self.path.glob(f"*{recording.CHUNK_SUFFIX}")]
            self._number = max(map(int, filter(str.isdecimal, stems)), default=0)
        self._number += 1
        self._chunk = (self.path / f"{self._number:09d}{recording.CHUNK_SUFFIX}").open("xb")
        return self._chunk


class Recorder:
    """Records each coil in a folder under ``root``. Each record has its position, so one left out is a known hole."""

    def __init__(self, root: Path, min_free_mb: float) -> None:
        recording.crc32(b"")  # loads the library before the camera starts
        self.name: str | None = None  # of the current folder
        self._root, self._min_free_bytes = root, min_free_mb * 2**20
        self._folder: _Folder | None = None
        self._queue: SimpleQueue[tuple[_Folder, int, Frame | Gap | Pause | End] | None] = SimpleQueue()
        self._queued_bytes = self._done_bytes = 0  # each has one writer, so they need no lock
        self._warned: _Folder | None = None
        self._thread = threading.Thread(target=self._work, name="recorder", daemon=True)
        self._thread.start()

    def start_coil(self, coil: CoilStart, name: str | None = None) -> None:
        """Begin a recording, or carry on with a predecessor's."""
        label = re.sub(r"[^A-Za-z0-9-]+", "_", coil.coil)[:60]
        self.name = name or f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{label}-{secrets.token_hex(3)}"
        self._folder = _Folder(self._root / self.name, coil)

    def add(self, row: int, item: Frame | Gap | Pause) -> None:
        assert self._folder
        if isinstance(item, Frame):
            if self._queued_bytes - self._done_bytes > QUEUE_BYTES:
                self._warn(self._folder, "the disk is too slow; record to a faster one")
                return
            self._queued_bytes += item.pixels.nbytes
        self._queue.put((self._folder, row, item))

    def end_coil(self, rows: int, *, stopped: bool = False) -> None:
        assert self._folder
        self._queue.put((self._folder, rows, End(rows, stopped)))

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(CLOSE_S)

    def _work(self) -> None:
        folder = None
        while job := self._queue.get():
            folder, row, item = job
            try:
                self._write(folder, row, item)
            except OSError as error:
                self._warn(folder, f"{error.strerror}; check the disk")
            if isinstance(item, Frame):
                self._done_bytes += item.pixels.nbytes
        if folder:
            folder.close()

    def _write(self, folder: _Folder, row: int, item: Frame | Gap | Pause | End) -> None:
        if isinstance(item, Frame):
            self._root.mkdir(parents=True, exist_ok=True)
            if shutil.disk_usage(self._root).free < self._min_free_bytes + item.pixels.nbytes:
                self._warn(folder, "free space is below store.min_free_mb; make room")
                return
            pixels = np.ascontiguousarray(item.pixels)
            data, dtype = pixels.reshape(-1).view(np.uint8), cast(Literal["|u1", "<u2"], pixels.dtype.str)
            folder.write(Rows(row, pixels.shape, dtype, item.white, recording.crc32(data)), data)
        elif isinstance(item, Gap):
            folder.write(Hole(row, item.rows, item.cause, item.detail[:500], item.estimated))
        else:
            folder.write(item if isinstance(item, End) else Stop(row))

    def _warn(self, folder: _Folder, reason: str) -> None:
        if self._warned is not folder:
            self._warned = folder
            log.warning("rows are missing from the recording %s: %s", folder.path, reason)
