"""The two files in a store's ``live`` folder through which a console asks for a camera's preview, and gets it."""

import hashlib
import os
import struct
import time
import zlib
from pathlib import Path

FOLDER = "live"
_MAGIC = b"SSP1"  # the digit is the format's version
_HEAD = struct.Struct("<4sII")  # the magic, then the length and the CRC-32 of the JSON that follows


class Mailbox:
    def __init__(self, store: Path, camera: str) -> None:
        stem = store / FOLDER / hashlib.sha256(camera.encode()).hexdigest()[:12]
        self._request, self._preview = stem.with_suffix(".wanted"), stem.with_suffix(".preview")

    def ask(self, seconds: float) -> None:
        """Ask for previews for at least this long. The request's modification time is when it lapses."""
        if self._lapses_s() < (until_s := time.time() + seconds):
            self._request.parent.mkdir(exist_ok=True)
            self._request.touch()
            os.utime(self._request, (until_s, until_s))

    @property
    def asked(self) -> bool:
        return time.time() < self._lapses_s()

    def put(self, preview: bytes) -> None:
        # Overwritten in place: a rename would force every frame out to the disk, ahead of the events.
        with os.fdopen(os.open(self._preview, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.write(_HEAD.pack(_MAGIC, len(preview), zlib.crc32(preview)) + preview)

    def get(self) -> bytes | None:
        """The last preview, or None if there is none or it is half written."""
        try:
            content = self._preview.read_bytes()
            magic, length, crc = _HEAD.unpack_from(content)
        except (OSError, struct.error):
            return None
        preview = content[_HEAD.size : _HEAD.size + length]
        return preview if magic == _MAGIC and zlib.crc32(preview) == crc else None

    def _lapses_s(self) -> float:
        try:
            return self._request.stat().st_mtime
        except OSError:
            return 0
