"""The config section of `stripscan batch`."""

from typing import Annotated

from msgspec import Meta

from stripscan.stages.settings import Settings


class BatchSettings(Settings, frozen=True):
    """Where `stripscan batch` inspects its files."""

    scheduler: Annotated[
        str | None, Meta(description="A Dask scheduler, `tcp://HOST:PORT`; it needs the extra `cluster`.")
    ] = None
    jobs: Annotated[int, Meta(ge=0, le=256, description="Files at a time on this computer; 0 is one a core.")] = 0
