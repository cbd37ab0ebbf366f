"""The events that users see. Their JSON form and its schema both come from these classes."""

from functools import cached_property
from typing import Annotated, Literal

from msgspec import Meta, Struct, field, json

from stripscan.pipeline.stage import Message
from stripscan.stages.messages import GapCause, Picture, Range
from stripscan.stages.recipe import Grade, Recipe, Severity

VERSION = 1
RangeMm = tuple[float, float]


class Event(Struct, tag_field="type", kw_only=True):
    version: int = VERSION
    seq: Annotated[int | None, Meta(description="Rises by one per stored event; null if it could not be stored.")] = (
        None
    )
    time: Annotated[str, Meta(description="UTC, in ISO 8601.")] = ""
    coil: str = ""
    camera: str = ""
    inspection: Annotated[str, Meta(description="Names this pass over the coil; a coil ID can recur.")] = ""
    durable: bool = True


class Placed(Event, kw_only=True):
    id: str
    rows: Annotated[Range, Meta(description="Half-open, from the coil's start.")]
    cols: Annotated[Range, Meta(description="Half-open, from the image's first column.")]
    rows_mm: RangeMm | None = None
    cols_mm: RangeMm | None = None
    position_estimated: Annotated[bool, Meta(description="A gap up to here was measured by the clock.")] = False
    side: Annotated[Literal["top", "bottom"] | None, Meta(description="On a line with several cameras.")] = None
    lanes: Annotated[list[str], Meta(description="Which of those cameras it concerns.")] = []


class Sighting(Placed, kw_only=True):
    area_px: int
    contrast: Annotated[float, Meta(description="Mean difference from clean strip; -0.2 is 20% darker.")]
    score: Annotated[float, Meta(description="Strength against the threshold, which is 1.")]
    severity: Severity
    class_: str | None = field(default=None, name="class")
    degraded: Annotated[bool, Meta(description="Some of it is the screen's outline, unseen by the detector.")] = False
    from_left_edge_px: Annotated[int | None, Meta(description="To its near side; null if out of view.")] = None
    from_right_edge_px: int | None = None
    from_left_edge_mm: float | None = None
    from_right_edge_mm: float | None = None
    length_mm: float | None = None
    width_mm: float | None = None
    area_mm2: float | None = None


class Alarm(Sighting, tag="alarm", kw_only=True):
    """A defect is confirmed. It may still be passing."""


class Defect(Sighting, tag="defect", kw_only=True):
    """A defect has ended."""

    merged_ids: Annotated[list[str], Meta(description="Alarms that proved to be parts of this defect.")] = []
    interrupted: Annotated[bool, Meta(description="The run died first, so this is its extent at the alarm.")] = False


class GapEvent(Placed, tag="gap", kw_only=True):
    """Rows that were not inspected."""

    cause: GapCause
    open: Annotated[bool, Meta(description="Still growing; it is published again when it ends.")] = False
    detail: str = ""


class Periodic(Placed, tag="periodic", kw_only=True):
    """Defects repeat at one place across the strip. It is published again only if the period proves to be half."""

    period_rows: float
    repeats: Annotated[int, Meta(description="How many have been seen.")]
    period_mm: float | None = None
    diameter_mm: Annotated[float | None, Meta(description="Of the roll that fits the period.")] = None
    roll: Annotated[str | None, Meta(description="The configured rolls that fit, best first, joined by `or`.")] = None


class RollMark(Struct, kw_only=True):
    """A `periodic` event, brought up to its last repeat."""

    id: str
    rows: Range
    cols: Range
    period_rows: float
    repeats: int
    period_mm: float | None = None
    diameter_mm: float | None = None
    roll: str | None = None


class CoilStarted(Event, tag="coil_start", kw_only=True):
    """A coil begins."""

    recipe: Recipe
    rows_expected: int | None = None
    faults: Annotated[list[str], Meta(description="`start_unseen` or `recipe_refused`; either holds the coil.")] = []


class CoilEnded(Event, tag="coil_end", kw_only=True):
    """A coil has ended."""

    rows_total: int = 0
    rows_inspected: int = 0
    rows_uninspected: int = 0
    rows_degraded: int = 0
    tiles: int = 0
    tiles_analysed: int = 0
    defects: int = 0
    gaps: int = 0
    coverage: Annotated[float, Meta(description="Inspected rows over all rows.")] = 0
    interrupted: Annotated[bool, Meta(description="It ended early; the rest of the coil was not seen.")] = False
    image_width_px: int = 0
    length_mm: float | None = None
    strip_width_px: Annotated[float | None, Meta(description="Mean, where both edges were in view.")] = None
    strip_width_mm: float | None = None
    min_contrast: Annotated[
        float | None, Meta(description="The smallest detectable contrast, where it was worst for a stretch.")
    ] = None
    faults: Annotated[list[str], Meta(description="Those of its start, and every one that the picture gave.")] = []
    events_not_stored: int = 0
    roll_marks: Annotated[list[RollMark], Meta(description="The 32 that were seen last.")] = []
    grade: Grade = "hold"
    reasons: Annotated[list[str], Meta(description="Why it is not `pass`, for people to read.")] = []

    def withhold(self, reason: str) -> None:
        """Keep the coil from passing."""
        self.grade = "reject" if self.grade == "reject" else "hold"
        if reason not in self.reasons:
            self.reasons = [*self.reasons, reason]

    def interrupt(self) -> None:
        self.interrupted = True
        self.withhold("the inspection was interrupted")


class Heartbeat(Event, tag="heartbeat", kw_only=True):
    """Every second, and on each new subscription. Its `seq` is the last one published."""

    healthy: bool
    faults: list[str]
    stream: Annotated[str, Meta(description="Names the store; `seq` counts within it.")]
    control: Annotated[str, Meta(description="The endpoint for catching up and for commands.")]
    coil_seq: Annotated[int, Meta(description="The `seq` just before the latest coil began.")]
    rows_total: int = 0
    defects: int = 0
    grade: Annotated[Grade | None, Meta(description="Of the open coil so far; null between coils.")] = None
    stages: dict[str, dict[str, float]] = {}

    def tell_of(self, coil: CoilEnded | None) -> None:
        if coil:
            self.coil, self.inspection = coil.coil, coil.inspection
            self.rows_total, self.defects, self.grade = coil.rows_total, coil.defects, coil.grade


StoredEvent = Alarm | Defect | GapEvent | Periodic | CoilStarted | CoilEnded
AnyEvent = StoredEvent | Heartbeat
_decode = json.Decoder(StoredEvent).decode


class Report(Message, kw_only=True):
    """What one span brought about."""

    events: list[StoredEvent]
    pictures: list[tuple[str, Picture]]  # by defect id
    so_far: CoilEnded | None  # the open coil, as it would be closed now
    faults: list[str]


class Published(Message, kw_only=True, dict=True):
    """A Report once it is stored, with each event as its type and JSON."""

    events: list[tuple[str, bytes]]
    seq: int
    so_far: CoilEnded | None
    faults: list[str]

    @cached_property
    def decoded(self) -> list[StoredEvent]:
        """The events as objects, which all their readers share."""
        return [_decode(body) for _, body in self.events]
