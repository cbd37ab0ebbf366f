"""The Python API. The names in ``__all__`` are public; everything else in the package may change.

from stripscan.tools.api import inspect, segment

mask = segment("tile.png").mask
for event in inspect("coil.mkv"):
    print(event["type"])
"""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire.images import read_image
from stripscan.stages.acquire.stage import Acquire
from stripscan.stages.config import Config
from stripscan.stages.publish.client import Client
from stripscan.tools.config_file import load_config
from stripscan.tools.line import open_session
from stripscan.tools.segmentation import Segmentation, segment_image
from stripscan.tools.session import Session

__all__ = ["Client", "Config", "Segmentation", "UserError", "inspect", "load_config", "segment"]


def segment(image: np.ndarray | str | Path, config: Config | None = None) -> Segmentation:
    """Return the saliency map and the verdict for one picture: a file, or a grey or RGB array of uint8 or uint16."""
    return segment_image(image if isinstance(image, np.ndarray) else read_image(Path(image)), config or Config())


def inspect(
    source: str | Path | np.ndarray | Iterable[np.ndarray], config: Config | None = None, *, publish: bool = False
) -> Iterator[dict[str, Any]]:
    """Yield the events of a strip as they arise.

    A path, or ``"genicam:"``, runs in worker processes, as `stripscan run` does. An array, or an iterable of frames
    of any height, runs in this process. Events also go out on ZeroMQ if ``publish`` is true. A damaged file raises
    UserError after its last event.
    """
    config = config or Config()
    if not publish:
        config = structs.replace(config, output=structs.replace(config.output, bind=""))
    if isinstance(source, str | os.PathLike):
        config = structs.replace(config, source=structs.replace(config.source, path=os.fspath(source)))
        frames = None
    else:
        config = structs.replace(config, runtime=structs.replace(config.runtime, placement="inline"))
        frames = Acquire(config, [source] if isinstance(source, np.ndarray) else source)
    with Session(config, frames) if frames else open_session(config) as session:
        for batch in session:
            yield from (json.loads(body) for _, body in batch.events)
