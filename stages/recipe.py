"""What counts as a defect on one product. A recipe can change between coils, so every band carries its own."""

from math import pi
from typing import Annotated, Literal

from msgspec import Meta

from stripscan.stages.settings import Positive, Settings

Severity = Literal["minor", "major", "critical"]
SEVERITIES: tuple[Severity, ...] = ("minor", "major", "critical")
Grade = Literal["pass", "hold", "reject"]
NonNegative = Annotated[float, Meta(ge=0)]


class SeverityRule(Settings, frozen=True):
    """A defect that meets every condition of a rule has at least the rule's severity."""

    severity: Annotated[Severity, Meta(description="The severity that the rule gives.")] = "major"
    classes: Annotated[tuple[str, ...], Meta(description="Classes it applies to; empty means all.")] = ()
    min_area_px: Annotated[NonNegative, Meta(description="Least area in pixels.")] = 0
    min_area_mm2: Annotated[NonNegative, Meta(description="Least area; needs the scale.")] = 0
    min_length_mm: Annotated[NonNegative, Meta(description="Least extent along the strip; needs the scale.")] = 0
    min_width_mm: Annotated[NonNegative, Meta(description="Least extent across the strip; needs the scale.")] = 0
    min_contrast: Annotated[NonNegative, Meta(description="Least contrast, dark or bright; 0.2 is 20%.")] = 0


_STANDARD_SEVERITY = (
    SeverityRule(severity="major", min_area_px=2000),
    SeverityRule(severity="major", min_area_px=50, min_contrast=0.4),
    SeverityRule(severity="critical", min_area_px=40000),
    SeverityRule(severity="critical", min_area_px=1000, min_contrast=0.6),
)


class IgnoreZone(Settings, frozen=True):
    """A lane in which nothing alarms, such as an edge that will be trimmed."""

    origin: Annotated[
        Literal["left_edge", "right_edge", "image"],
        Meta(description="Measure inwards from a strip edge, or from the image's first column."),
    ] = "left_edge"
    start: Annotated[NonNegative, Meta(description="Where the lane starts.")] = 0
    end: Annotated[NonNegative, Meta(description="Where the lane ends.")] = 0
    unit: Annotated[Literal["mm", "px"], Meta(description="Unit of `start` and `end`; mm needs the scale.")] = "mm"


class GradeRule(Settings, frozen=True):
    """A coil with more than `max_count` such defects gets the rule's grade."""

    grade: Annotated[Literal["hold", "reject"], Meta(description="The grade that the rule gives.")] = "hold"
    severity: Annotated[Severity, Meta(description="Defects of this severity or worse count.")] = "minor"
    classes: Annotated[tuple[str, ...], Meta(description="Classes that count; empty means all.")] = ()
    max_count: Annotated[int, Meta(ge=0, description="This many are allowed.")] = 0
    within_m: Annotated[
        Positive | None, Meta(description="Count in any stretch this long, not in the whole coil; needs the scale.")
    ] = None

    def __post_init__(self) -> None:
        if self.within_m and self.max_count > 500:
            raise ValueError("with within_m, max_count is at most 500; count in a shorter stretch")


_STANDARD_GRADING = (
    GradeRule(grade="reject", severity="critical"),
    GradeRule(grade="hold", severity="major"),
    GradeRule(grade="hold", max_count=100),
)


class Grading(Settings, frozen=True):
    """When a coil is held or rejected."""

    max_uninspected: Annotated[
        float, Meta(ge=0, le=0.5, description="A coil with a greater share of its length in gaps is held.")
    ] = 0.0
    max_degraded: Annotated[
        float, Meta(ge=0, le=0.5, description="A coil with a greater share of its length degraded is held.")
    ] = 0.05
    roll_mark: Annotated[Grade, Meta(description="The best grade of a coil with a roll mark.")] = "hold"
    rules: Annotated[tuple[GradeRule, ...], Meta(description="Your rules. The worst grade wins; none is `pass`.")] = ()
    standard_rules: Annotated[
        bool, Meta(description="Also reject for a critical defect, and hold for a major one or for more than 100.")
    ] = True

    @property
    def all_rules(self) -> tuple[GradeRule, ...]:
        return _STANDARD_GRADING * self.standard_rules + self.rules


class Roll(Settings, frozen=True):
    """A roll of the line, so that its marks can be named."""

    name: Annotated[str, Meta(min_length=1, max_length=100, description="As the mill calls it.")]
    diameter_mm: Annotated[Positive, Meta(description="Its diameter.")]
    elongation: Annotated[Positive, Meta(description="How many times longer the strip is at the camera.")] = 1.0
    tolerance: Annotated[float, Meta(gt=0, le=0.5, description="How far a period may be off; 0.03 is 3%.")] = 0.03

    @property
    def period_mm(self) -> float:
        return pi * self.diameter_mm * self.elongation


class Recipe(Settings, frozen=True):
    """The product: scale, sensitivity, sizes and severity."""

    name: Annotated[str, Meta(description="Recorded with each coil.")] = "default"
    mm_per_col: Annotated[Positive | None, Meta(description="Pixel size across the strip.")] = None
    mm_per_row: Annotated[Positive | None, Meta(description="Pixel size along the strip.")] = None
    sensitivity: Annotated[
        float, Meta(ge=0.1, le=4, description="Divides every contrast threshold; above 1 risks false alarms.")
    ] = 1.0
    min_area_px: Annotated[NonNegative, Meta(description="Smaller defects are not reported.")] = 0
    min_area_mm2: Annotated[NonNegative, Meta(description="The same in mm²; needs the scale.")] = 0
    min_strip_px: Annotated[
        NonNegative, Meta(description="Rows with less strip in view are a gap, as part of the lens may be blocked.")
    ] = 0
    join_px: Annotated[int, Meta(ge=1, le=100, description="Pieces this close are one defect.")] = 24
    contrast_limit: Annotated[
        Positive, Meta(description="A health fault is raised when the smallest detectable contrast exceeds this.")
    ] = 0.3
    ignore: Annotated[tuple[IgnoreZone, ...], Meta(description="Lanes in which nothing alarms.")] = ()
    severity: Annotated[tuple[SeverityRule, ...], Meta(description="Your rules. The highest match wins.")] = ()
    standard_severity: Annotated[
        bool, Meta(description="Also apply the [standard rules](calibration.md#severity), by size and contrast.")
    ] = True
    grading: Grading = Grading()
    rolls: Annotated[tuple[Roll, ...], Meta(description="Rolls that may mark the strip; needs the scale.")] = ()

    def __post_init__(self) -> None:
        sizes = [self.min_area_mm2, *(zone.unit == "mm" for zone in self.ignore)]
        sizes += [rule.min_area_mm2 or rule.min_length_mm or rule.min_width_mm for rule in self.severity]
        sizes += [len(self.rolls), *(rule.within_m or 0 for rule in self.grading.rules)]
        if any(sizes) and not (self.mm_per_col and self.mm_per_row):
            raise ValueError("sizes in millimetres need the scale; set mm_per_col and mm_per_row")
        if any(zone.end <= zone.start for zone in self.ignore):
            raise ValueError("an ignore zone must end after it starts")

    @property
    def severity_rules(self) -> tuple[SeverityRule, ...]:
        return _STANDARD_SEVERITY * self.standard_severity + self.severity

    @property
    def least_area_px(self) -> float:
        """The smallest defect that is reported, by whichever limit is the stricter."""
        if self.mm_per_col and self.mm_per_row:
            return max(self.min_area_px, self.min_area_mm2 / (self.mm_per_col * self.mm_per_row))
        return self.min_area_px
