"""The head of the graph."""

from collections.abc import Iterable

import numpy as np

from stripscan.pipeline.stage import Message, Source
from stripscan.stages.acquire.files import open_arrays, open_file
from stripscan.stages.acquire.replay import Replay
from stripscan.stages.config import Config


class Acquire(Source):
    """Gives, for each coil, a CoilStart, the bands and gaps that tile it, and a CoilEnd.

    It reads ``config.source.path`` or, if given, ``frames``: grey or RGB arrays of uint8 or uint16 and of any height.
    """

    def __init__(self, config: Config, frames: Iterable[np.ndarray] | None = None) -> None:
        self._source: Source
        if frames is not None:
            self._source = Replay(config, open_arrays(frames, config))
        elif config.source.live:
            from stripscan.stages.acquire.live import Live  # harvesters is slow to import

            self._source = Live(config)
        else:
            self._source = Replay(config, open_file(config))

    def read(self) -> Message | None:
        return self._source.read()

    def idle(self) -> None:
        self._source.idle()

    def command(self, message: Message) -> None:
        self._source.command(message)

    def stop(self) -> None:
        self._source.stop()

    def checkpoint(self) -> bytes:
        return self._source.checkpoint()

    def restore(self, state: bytes) -> None:
        self._source.restore(state)

    def close(self) -> None:
        self._source.close()
