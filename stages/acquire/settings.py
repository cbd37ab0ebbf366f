"""Where the rows come from."""

from typing import Annotated, Literal

from msgspec import Meta

from stripscan.stages.settings import Positive, Settings

Direction = Literal["down", "up", "right", "left"]


class SourceSettings(Settings, frozen=True):
    """The input."""

    path: Annotated[str, Meta(description="A file, a folder of frames, a recording, or `genicam:[SERIAL]`.")] = ""
    coil: Annotated[str | None, Meta(description="The first coil's ID; by default the file's name or the time.")] = None
    line_rate_hz: Annotated[Positive | None, Meta(description="Paces a replay, in rows a second.")] = None
    duration_s: Annotated[Positive | None, Meta(description="Stop after this long.")] = None
    bits: Annotated[
        Annotated[int, Meta(ge=8, le=16)] | None,
        Meta(description="Bits in use in 16-bit pixels; by default from the format, else from the brightest pixel."),
    ] = None
    separate_frames: Annotated[
        bool, Meta(description="Each frame of a file is a picture of its own, and is inspected as one coil.")
    ] = False
    direction: Annotated[
        Direction, Meta(description="Where later steel lies in a file's frames; `right` or `left` if it is sideways.")
    ] = "down"
    record: Annotated[bool, Meta(description="Record each coil from a camera, in the store's `recordings`.")] = False

    @property
    def live(self) -> bool:
        return self.path.startswith("genicam:")


class CameraSettings(Settings, frozen=True):
    """A GenICam camera."""

    name: Annotated[str, Meta(min_length=1, description="The `camera` field of every event.")] = "camera"
    cti: Annotated[str | None, Meta(description="The GenTL producer; else `GENICAM_GENTL64_PATH` is searched.")] = None
    features: Annotated[
        tuple[tuple[str, bool | int | float | str], ...],
        Meta(description="`[name, value]` pairs, written in this order and read back. `true` runs a command."),
    ] = ()
    buffer_s: Annotated[
        float, Meta(gt=0, le=60, description="The driver's buffers hold this much strip, up to 512 MB.")
    ] = 1.0
    backlog_s: Annotated[
        float, Meta(gt=0, le=60, description="Rows that wait longer for the pipeline become an `overload` gap.")
    ] = 1.0
    encoder_chunk: Annotated[
        str | None, Meta(description="The chunk with the encoder's count at a frame's first row: `ChunkEncoderValue`.")
    ] = None
    encoder_bits: Annotated[int, Meta(ge=16, le=64, description="Width of the encoder's counter.")] = 32
    counts_per_row: Annotated[
        float, Meta(description="Encoder counts from one row to the next; negative if it counts down.")
    ] = 1.0
    mm_per_count: Annotated[Positive | None, Meta(description="Travel for one encoder count; gives the scale.")] = None
    line_speed_m_s: Annotated[
        Positive | None, Meta(description="Speed of a steady line; with the camera's line rate, gives the scale.")
    ] = None

    def __post_init__(self) -> None:
        if not 1e-3 <= abs(self.counts_per_row) <= 1e6:
            raise ValueError("the size of counts_per_row must be between 0.001 and 1000000")
        if self.mm_per_count and self.line_speed_m_s:
            raise ValueError("mm_per_count and line_speed_m_s both give the scale; set only one")
