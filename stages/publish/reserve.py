"""Disk space held back for events."""

import os
from contextlib import suppress
from pathlib import Path


class Reserve:
    """A file that is deleted when the disk fills, and made again once there is room."""

    def __init__(self, store: Path, size_mb: int) -> None:
        self._path, self._size_mb = store / "reserve", size_mb
        self.spent = False

    def renew(self, free_mb: int) -> None:
        if self._size_mb and not self._path.exists() and free_mb >= 2 * self._size_mb:
            try:
                with self._path.open("wb") as file:
                    os.posix_fallocate(file.fileno(), 0, self._size_mb << 20)
            except OSError:
                self._path.unlink(missing_ok=True)
        self.spent = bool(self._size_mb) and not self._path.exists()

    def spend(self) -> bool:
        """Free the space; False if there was none left to free."""
        self.spent = True
        with suppress(OSError):
            self._path.unlink()
            return True
        return False
