"""Private folders for one run's sockets and temporary files."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PREFIX = "stripscan-run-"
_LONGEST_PARENT = 70  # a socket's path stops at 107 bytes


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(fd)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that only this user can enter, removed on exit. Those of killed runs are removed on entry."""
    parent = Path(tempfile.gettempdir())
    if len(os.fsencode(parent)) > _LONGEST_PARENT:
        parent = Path("/tmp")
    for stale in parent.glob(f"{PREFIX}*"):
        with suppress(OSError):
            # A young one may belong to a run that has yet to lock it.
            if stale.stat().st_uid == os.getuid() and time.time() - stale.stat().st_mtime > 2:
                with _locked(stale):
                    shutil.rmtree(stale)
    with tempfile.TemporaryDirectory(prefix=PREFIX, dir=parent) as name, _locked(Path(name)):
        yield Path(name)
