"""Which detector runs."""

from typing import Annotated, Literal

from msgspec import Meta

from stripscan.stages.detect.dlrsd.settings import DlrsdSettings
from stripscan.stages.settings import Settings


class DetectorSettings(Settings, frozen=True):
    """The detector."""

    name: Annotated[Literal["dlrsd", "sun", "net"], Meta(description="`sun` and `net` need a model.")] = "dlrsd"
    model: Annotated[str | None, Meta(description="A file from `stripscan train`.")] = None
    dlrsd: DlrsdSettings = DlrsdSettings()

    @property
    def wants_colour(self) -> bool:
        return self.name == "sun"
