"""Several cameras on one line."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from stripscan.stages.settings import Settings

MAX_LANES = 16
#: The sections of the config that a lane may set for itself.
OWN_SECTIONS = ("source", "camera", "track", "calibration", "screen", "detector", "recipe", "runtime")
Own = Annotated[dict[str, Any], Meta(description="Keys of that section, for this lane alone.")]


class LaneSettings(Settings, frozen=True):
    """One camera of several, and where it looks."""

    name: Annotated[str, Meta(max_length=100, description="The `camera` of its own events.")] = ""
    side: Annotated[Literal["top", "bottom"], Meta(description="The side of the strip that it sees.")] = "top"
    col_offset: Annotated[int, Meta(ge=0, le=2**20, description="The line's column at which its view begins.")] = 0
    row_offset: Annotated[
        int, Meta(ge=-(2**20), le=2**20, description="Added to its rows; negative if it stands downstream.")
    ] = 0
    mirror: Annotated[bool, Meta(description="Its columns run against the line's.")] = False
    config: Annotated[str | None, Meta(description="A file with its own keys, such as its calibration.")] = None
    source: Own = field(default_factory=dict)
    camera: Own = field(default_factory=dict)
    track: Own = field(default_factory=dict)
    calibration: Own = field(default_factory=dict)
    screen: Own = field(default_factory=dict)
    detector: Own = field(default_factory=dict)
    recipe: Own = field(default_factory=dict)
    runtime: Own = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.name:
            raise ValueError("a lane needs a name")


class JoinSettings(Settings, frozen=True):
    """How the lanes are joined."""

    slack_rows: Annotated[int, Meta(ge=0, le=5000, description="How far two cameras may disagree on a row.")] = 256
