"""Where the rows come from."""

from typing import Annotated

from msgspec import Meta

from stripscan.stages.settings import Settings


class SourceSettings(Settings):
    """The input."""

    path: Annotated[str, Meta(description="A file, a folder of frames, or `genicam:[SERIAL]`.")] = ""
    coil: Annotated[str | None, Meta(description="The first coil's ID; by default the file's name, or the time.")] = None
    line_rate_hz: Annotated[Annotated[float, Meta(gt=0)] | None, Meta(description="Paces a replay.")] = None
    duration_s: Annotated[Annotated[float, Meta(gt=0)] | None, Meta(description="Stop after this long.")] = None

    @property
    def live(self) -> bool:
        return self.path.startswith("genicam:")


class CameraSettings(Settings):
    """A GenICam camera."""

    name: Annotated[str, Meta(min_length=1, description="The `camera` field of every event.")] = "camera"
    cti: Annotated[str | None, Meta(description="The GenTL producer; else `GENICAM_GENTL64_PATH` is searched.")] = None
