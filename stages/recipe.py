"""What counts as a defect on one product. A recipe can change between coils, so every band carries its own."""

from typing import Annotated, Literal

from msgspec import Meta

from stripscan.stages.settings import Settings

Severity = Literal["minor", "major", "critical"]
SEVERITIES: tuple[Severity, ...] = ("minor", "major", "critical")
Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]


class SeverityRule(Settings):
    """A defect that meets every condition of a rule has at least the rule's severity."""

    severity: Annotated[Severity, Meta(description="The severity that the rule gives.")] = "major"
    classes: Annotated[tuple[str, ...], Meta(description="Classes it applies to; empty means all.")] = ()
    min_area_px: Annotated[NonNegative, Meta(description="Least area in pixels.")] = 0
    min_area_mm2: Annotated[NonNegative, Meta(description="Least area; needs the scale.")] = 0
    min_length_mm: Annotated[NonNegative, Meta(description="Least extent along the strip; needs the scale.")] = 0
    min_width_mm: Annotated[NonNegative, Meta(description="Least extent across the strip; needs the scale.")] = 0
    min_contrast: Annotated[NonNegative, Meta(description="Least contrast, dark or bright; 0.2 is 20%.")] = 0


class IgnoreZone(Settings):
    """A lane in which nothing alarms, such as an edge that will be trimmed."""

    origin: Annotated[
        Literal["left_edge", "right_edge", "image"],
        Meta(description="Measure inwards from a strip edge, or from the image's first column."),
    ] = "left_edge"
    start: Annotated[NonNegative, Meta(description="Where the lane starts.")] = 0
    end: Annotated[NonNegative, Meta(description="Where the lane ends.")] = 0
    unit: Annotated[Literal["mm", "px"], Meta(description="Unit of `start` and `end`; mm needs the scale.")] = "mm"


class Recipe(Settings):
    """The product: scale, sensitivity, sizes and severity."""

    name: Annotated[str, Meta(description="Recorded with each coil.")] = "default"
    mm_per_col: Annotated[Positive | None, Meta(description="Pixel size across the strip.")] = None
    mm_per_row: Annotated[Positive | None, Meta(description="Pixel size along the strip.")] = None
    sensitivity: Annotated[
        float, Meta(ge=0.1, le=4, description="Divides every contrast threshold; above 1 risks false alarms.")
    ] = 1.0
    min_area_px: Annotated[NonNegative, Meta(description="Smaller defects are not reported.")] = 0
    min_area_mm2: Annotated[NonNegative, Meta(description="The same in mm²; needs the scale.")] = 0
    join_px: Annotated[int, Meta(ge=1, le=100, description="Pieces this close are one defect.")] = 24
    contrast_limit: Annotated[
        Positive, Meta(description="A health fault is raised when the smallest detectable contrast exceeds this.")
    ] = 0.3
    ignore: Annotated[tuple[IgnoreZone, ...], Meta(description="Lanes in which nothing alarms.")] = ()
    severity: Annotated[tuple[SeverityRule, ...], Meta(description="The highest match wins; none is `minor`.")] = (
        SeverityRule(severity="major", min_area_px=2000),
        SeverityRule(severity="major", min_area_px=50, min_contrast=0.4),
        SeverityRule(severity="critical", min_area_px=40000),
        SeverityRule(severity="critical", min_area_px=1000, min_contrast=0.6),
    )

    def __post_init__(self) -> None:
        sizes = [self.min_area_mm2, *(zone.unit == "mm" for zone in self.ignore)]
        sizes += [rule.min_area_mm2 or rule.min_length_mm or rule.min_width_mm for rule in self.severity]
        if any(sizes) and not (self.mm_per_col and self.mm_per_row):
            raise ValueError("sizes in millimetres need the scale; set mm_per_col and mm_per_row")
        if any(zone.end <= zone.start for zone in self.ignore):
            raise ValueError("an ignore zone must end after it starts")

    @property
    def least_area_px(self) -> float:
        """The smallest defect that is reported, by whichever limit is the stricter."""
        if self.mm_per_col and self.mm_per_row:
            return max(self.min_area_px, self.min_area_mm2 / (self.mm_per_col * self.mm_per_row))
        return self.min_area_px
