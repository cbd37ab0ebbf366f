"""The small files in which the plant links keep their place from one run to the next."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from stripscan.stages.publish.disk import sync

log = logging.getLogger(__name__)
State = TypeVar("State", bound=msgspec.Struct)


class Bookmark(Generic[State]):
    """``plant/PURPOSE-HASH.json`` in the store, one for each camera."""

    def __init__(self, store: Path, purpose: str, camera: str, kind: type[State]) -> None:
        self.path = store / "plant" / f"{purpose}-{hashlib.sha256(camera.encode()).hexdigest()[:12]}.json"
        self._kind, self._saved = kind, b""

    def load(self) -> State:
        try:
            return msgspec.json.decode(self.path.read_bytes(), type=self._kind)
        except FileNotFoundError:
            pass
        except (OSError, msgspec.DecodeError) as error:
            log.warning("cannot read %s (%s); starting afresh", self.path, error)
        return self._kind()

    def save(self, state: State) -> None:
        if (content := msgspec.json.encode(state)) != self._saved:
            with suppress(OSError):  # the publish stage reports a failing disk, and the next call tries again
                self.path.parent.mkdir(exist_ok=True)
                draft = self.path.with_suffix(".new")
                draft.write_bytes(content)
                sync(draft)
                draft.replace(self.path)
                sync(self.path.parent)
                self._saved = content
