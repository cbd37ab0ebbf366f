"""Settings of the strip tracker."""

from typing import Annotated, Literal

from msgspec import Meta

from stripscan.stages.settings import Settings

CALIBRATION_VERSION = 1
Share = Annotated[float, Meta(gt=0, lt=1)]
Learnt = Annotated[float, Meta(gt=0, le=100)]


class TrackSettings(Settings, frozen=True):
    """Strip edges and lighting."""

    background: Annotated[
        Literal["auto", "dark", "bright", "none"],
        Meta(description="What is seen beside the strip; `none` means that the strip fills the picture."),
    ] = "auto"
    min_level: Annotated[Share, Meta(description="Rows darker than this share of white are a gap.")] = 0.11
    blocked_px: Annotated[
        int, Meta(ge=32, description="An unlit or saturated stretch this wide makes its rows a gap, not a defect.")
    ] = 320


class Calibration(Settings, frozen=True):
    """What `stripscan calibrate` learnt of the line."""

    version: Annotated[int, Meta(description="The format of this section.")] = CALIBRATION_VERSION
    noise: Annotated[tuple[Learnt, ...], Meta(description="Clean strip's noise in each window of the screen.")] = ()
    thresholds: Annotated[tuple[Learnt, ...], Meta(description="The contrast that alarms in each window.")] = ()
    flat: Annotated[tuple[Learnt, ...], Meta(description="Each column's response to clean strip.")] = ()

    def __post_init__(self) -> None:
        if self.version != CALIBRATION_VERSION:
            raise ValueError(f"calibration format {self.version} is not known; run `stripscan calibrate` again")
        if len(self.noise) != len(self.thresholds):
            raise ValueError("noise and thresholds differ in length; run `stripscan calibrate` again")
