"""Settings of the DLRSD detector."""

from stripscan.stages.settings import Settings


class DlrsdSettings(Settings):
    """The DLRSD detector."""
