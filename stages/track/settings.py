"""Settings of the strip tracker."""

from stripscan.stages.settings import Settings


class TrackSettings(Settings):
    """Strip edges and lighting."""


class Calibration(Settings):
    """What `stripscan calibrate` learnt of the line."""
