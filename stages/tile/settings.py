"""Settings of the screen."""

from typing import Annotated

from msgspec import Meta

from stripscan.stages.settings import Settings


class ScreenSettings(Settings, frozen=True):
    """The screen, which picks the tiles for the detector."""

    enabled: Annotated[bool, Meta(description="Off, the detector sees every tile.")] = True
    degrade_after_s: Annotated[
        float, Meta(gt=0, description="A live band that has waited this long skips the detector.")
    ] = 0.3
